"""Each way of running a network, against torch's own layers in double precision."""

import numpy as np
import pytest
import torch

from hpcrl.alphazero.snapshot import Snapshot
from hpcrl.gomoku.board import lines
from hpcrl.gomoku.board.game import Game
from hpcrl.gomoku.board.rules import Rules
from hpcrl.gomoku.config import Network
from hpcrl.gomoku.networks.architecture import Architecture
from hpcrl.gomoku.networks.inference import OnnxInference, inference_for
from hpcrl.gomoku.networks.linenet.backward import Targets
from hpcrl.gomoku.networks.linenet.compiled import LineGradients, LineInference
from hpcrl.gomoku.networks.linenet.int8 import HAS_VNNI
from hpcrl.gomoku.networks.linenet.module import SHORTEST_LIST
from hpcrl.gomoku.networks.modules import HalfInference, torch_network
from hpcrl.gomoku.networks.onnx_model import to_onnx
from hpcrl.gomoku.networks.planes import encode_batch, symmetries
from hpcrl.nn.graphs import padded_size
from hpcrl.nn.onnx_graph import cpu_session
from hpcrl.runtime.errors import UsageError
from tests.devices.stand_ins import Recording
from tests.gomoku.networks import NETWORK, crowded_planes, lively, snapshot_in

OBLONG = Rules(7, 9)
ALL_POINTS = Network(blocks=2, channels=24, points=0, history=2)
LINES = [
    NETWORK,
    Network(blocks=3, channels=41),
    Network(blocks=1, channels=16, points=100, shapes=False),
    ALL_POINTS,
]
CONVOLUTIONS = [Network(lines=False, blocks=2, channels=8, history=2, dilated=wide) for wide in (True, False)]
ON_A_GPU = pytest.param("cuda:0", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))


@pytest.mark.parametrize("device", ["cpu", ON_A_GPU])
@pytest.mark.parametrize("network", LINES + CONVOLUTIONS)
def test_kernels_onnx_and_half_precision_agree_with_torch(network, device):
    snapshot, planes = lively(network), crowded_planes(OBLONG, network)
    with torch.no_grad():
        expected = [
            out.numpy() for out in torch_network(snapshot).double()(torch.from_numpy(planes).double())
        ]
    assert expected[1].std() > 1e-3
    for runner, tolerance in (
        (LineInference(snapshot, exact=True) if network.lines else inference_for(snapshot), 3e-5),
        (inference_for(snapshot), 0.1),
        (OnnxInference(snapshot, 1), 3e-5),
        (HalfInference(snapshot, device, 1), 3e-2),
    ):
        for ours, theirs in zip(runner.submit(planes).result(), expected, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=tolerance)


@pytest.mark.skipif(not HAS_VNNI, reason="this CPU plays in float32")
def test_a_trained_network_in_8_bits_is_close_to_itself_in_floats(small_run):
    snapshot = snapshot_in(small_run)
    planes = crowded_planes(Rules(6, 6, 4), Network(**snapshot.architecture), 200)
    rounded, exact = (LineInference(snapshot, exact=exact).submit(planes).result() for exact in (False, True))
    for ours, theirs in zip(rounded, exact, strict=True):
        assert 0 < (ours - theirs).std() < 0.02 * theirs.std()


@pytest.mark.parametrize("network", LINES)
def test_the_list_of_chosen_points_gives_the_whole_boards_outputs_and_gradient(network):
    module, planes = torch_network(lively(network)).double(), crowded_planes(OBLONG, network, 50)
    planes[0] = 0  # As in a batch's padding.
    planes, found = torch.from_numpy(planes), []
    points = min(network.points or 48, OBLONG.area)
    strengths = planes[:, -1].flatten(1).sort(descending=True).values
    needed = int((strengths >= strengths[:, points - 1, None].clamp(min=1)).sum())
    assert network.points != 0 or needed == strengths[1:].numel()
    assert module.static_sizes(planes) == (padded_size(needed, SHORTEST_LIST),)
    for room in (0, needed, needed + 100, needed - 1):
        logits, values = module(planes, room)
        gradients = torch.autograd.grad(logits.sin().sum() + values.sum(), list(module.parameters()))
        found.append((logits, values, *gradients))
    torch.testing.assert_close(found[1:3], [found[0]] * 2)
    assert not torch.allclose(found[3][0], found[0][0])


def test_the_lists_gradient_never_sorts_the_absent_neighbours():
    network = LINES[0]
    module, planes = torch_network(lively(network)), torch.from_numpy(crowded_planes(OBLONG, network))
    logits, _ = module(planes, *module.static_sizes(planes))
    with Recording() as recording:
        logits.sum().backward()
    names = {str(operation) for operation, _, _ in recording.calls if "embedding_bag" in str(operation)}
    assert names and not any("backward" in name for name in names)


@pytest.mark.parametrize("network", LINES)
def test_the_kernels_gradient_is_autograds(network):
    snapshot, planes = lively(network), torch.from_numpy(crowded_planes(OBLONG, network, 50))
    generator = torch.Generator().manual_seed(0)
    illegal = (planes[:, 0] + planes[:, network.history]).flatten(1).float()
    policies = (torch.randn(illegal.shape, generator=generator) - 1e4 * illegal).softmax(1)
    results = torch.randn(50, generator=generator)

    module = torch_network(snapshot).double()
    logits, values = module(planes)
    entropy = torch.nn.functional.cross_entropy(logits - 1e4 * illegal, policies.double(), reduction="sum")
    (0.3 * entropy + 2 * (values - results).square().sum()).backward()

    targets = Targets(policies.numpy(), illegal.numpy(), results.numpy(), 0.3, 2.0)
    for threads in 1, 3:
        ours = {name: np.zeros_like(array) for name, array in snapshot.weights.items()}
        LineGradients(snapshot, threads).add_gradients(planes.numpy(), targets, ours)
        for name, weight in module.named_parameters():
            assert np.linalg.norm(ours[name] - weight.grad.numpy()) < 1e-3 * weight.grad.norm() + 1e-9, name


def test_only_the_strongest_points_are_worked_on():
    snapshot, planes = lively(), crowded_planes(Rules(15, 15), NETWORK)
    logits, _ = LineInference(snapshot, exact=True).submit(planes).result()
    strengths = planes[:, -1].reshape(len(planes), -1)
    level, slope = snapshot.weights["other_points"]
    is_plain = np.isclose(logits, snapshot.weights["policy.bias"] + level + slope * strengths / 16, atol=1e-5)
    assert (is_plain == (strengths < np.sort(strengths)[:, -NETWORK.points, None])).all()


@pytest.mark.parametrize(("rule", "shape"), [(0, lines.FIVE), (1, lines.DEAD), (4, lines.DEAD)])
def test_the_patterns_are_those_of_the_rule(rule, shape):
    game = Game(Rules(9, 9, 5, rule), [0, 80, 1, 78, 2, 76, 4, 62, 5, 60])  # Point 3 would give black six.
    kinds = Architecture.first(NETWORK).planes
    planes = encode_batch(kinds, game.rules, game.stones[None], np.int16([10]), np.arange(81)[None])
    assert planes[0, -5, 0, 3] // lines.SHAPES == shape


@pytest.mark.parametrize("rules", [OBLONG, Rules(7, 9, 4), Rules(7, 9, 5, 4)])
def test_a_network_on_all_points_reads_the_patterns_of_freestyle_under_any_rule(rules):
    freestyle, planes = crowded_planes(OBLONG, NETWORK, 20), crowded_planes(rules, ALL_POINTS, 20)
    is_on_board = planes[:, [2 * ALL_POINTS.history + 1]]
    np.testing.assert_equal(planes[:, -5:-1] * is_on_board, freestyle[:, -5:-1] * is_on_board)
    assert (planes[:, -1] == 1).all() and not is_on_board.all()


@pytest.mark.parametrize("size", [5, 22])
def test_a_turned_board_gets_the_same_answer_from_the_line_network_alone(size):
    rules, turns = Rules(size, size), symmetries(size, size)
    stones = np.random.default_rng(0).choice(3, size**2, p=[0.6, 0.2, 0.2]).astype(np.int16)
    for network, is_symmetric in (NETWORK, True), (ALL_POINTS, True), (CONVOLUTIONS[0], False):
        kinds, plies = Architecture.first(network).planes, np.full(8, 2, np.int16)
        planes = encode_batch(kinds, rules, np.tile(stones, (8, 1)), plies, turns)
        of_turned_boards = encode_batch(kinds, rules, stones[turns], plies, np.tile(turns[0], (8, 1)))
        np.testing.assert_array_equal(planes, of_turned_boards)
        runner = OnnxInference(lively(network), 1)
        logits, values = runner.submit(planes).result()
        assert np.allclose(logits, logits[0][turns], atol=1e-4) == is_symmetric
        assert np.allclose(values, values[0], atol=1e-5) == is_symmetric


def test_the_kernels_refuse_other_planes_and_pass_a_nan_on():
    snapshot, planes = lively(), crowded_planes(OBLONG, NETWORK)
    sound = inference_for(snapshot)
    before = sound.submit(planes).result()
    with pytest.raises(ValueError, match="takes 31 planes, not 6"):
        sound.submit(planes[:, :6])
    with pytest.raises(UsageError, match="do not fit its architecture"):
        inference_for(Snapshot(snapshot.architecture | {"history": 8}, snapshot.weights))
    snapshot.weights["lines.send"][0, 0, 0] = np.nan
    logits, values = inference_for(snapshot).submit(planes).result()
    assert np.isnan(logits).any(1).all() and np.isnan(values).all()
    np.testing.assert_equal(sound.submit(planes).result(), before)  # The two shared a workspace.


@pytest.mark.parametrize(("rule", "network"), [(0, NETWORK), (1, NETWORK), (4, NETWORK), (4, ALL_POINTS)])
def test_the_exported_graph_finds_the_shapes_as_the_kernel_does(rule, network):
    rules, snapshot = Rules(9, 9, 5, rule), lively(network)
    planes = crowded_planes(rules, network, 40)
    exported = cpu_session(to_onnx(snapshot, rules), 1).run(
        None, {"planes": planes[:, :6].astype(np.float32)}
    )
    assert planes[:, 6:16].any((0, 2, 3)).all()
    logits, values = LineInference(snapshot, exact=True).submit(planes).result()
    is_taken = (planes[:, 0] + planes[:, NETWORK.history]).reshape(logits.shape) > 0
    np.testing.assert_allclose(exported[0], np.where(is_taken, np.finfo(np.float32).min, logits), atol=1e-5)
    np.testing.assert_allclose(exported[1], values, atol=1e-5)
