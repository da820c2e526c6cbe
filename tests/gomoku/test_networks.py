"""Each way of running a network, against torch's own layers in double precision."""

import numpy as np
import pytest
import torch

from hpcrl.gomoku.board import lines
from hpcrl.gomoku.board.game import Game
from hpcrl.gomoku.board.rules import Rules
from hpcrl.gomoku.board.shapes import layout_of
from hpcrl.gomoku.config import Network
from hpcrl.gomoku.network.inference import OnnxInference, inference_for
from hpcrl.gomoku.network.linenet.backward import Targets
from hpcrl.gomoku.network.linenet.compiled import LineInference
from hpcrl.gomoku.network.linenet.int8 import HAS_VNNI
from hpcrl.gomoku.network.linenet.module import SHORTEST_LIST
from hpcrl.gomoku.network.model import HalfInference, torch_network
from hpcrl.gomoku.network.onnx_model import to_onnx
from hpcrl.gomoku.network.planes import encode_batch, symmetries
from hpcrl.gomoku.network.weights import architecture_of, input_planes
from hpcrl.nn.graphs import padded_size
from hpcrl.nn.onnx_graph import cpu_session
from hpcrl.runtime.store.models import read_model
from tests.devices.stand_ins import Recording
from tests.gomoku.networks import NETWORK, crowded_planes, lively_weights

OBLONG = Rules(7, 9)
LINES = [
    NETWORK,
    Network(blocks=3, channels=41),
    Network(blocks=1, channels=16, points=100, shapes=False),
    Network(blocks=2, channels=24, points=0),
]
CONVOLUTIONS = [Network(lines=False, blocks=2, channels=8, history=2, dilated=wide) for wide in (True, False)]
ON_A_GPU = pytest.param("cuda:0", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))


@pytest.mark.parametrize("device", ["cpu", ON_A_GPU])
@pytest.mark.parametrize("network", LINES + CONVOLUTIONS)
def test_kernels_onnx_and_half_precision_agree_with_torch(network, device):
    weights, planes = lively_weights(network), crowded_planes(OBLONG, network)
    assert input_planes(architecture_of(weights)) == input_planes(network)
    with torch.no_grad():
        expected = [out.numpy() for out in torch_network(weights).double()(torch.from_numpy(planes).double())]
    assert expected[1].std() > 1e-3
    for runner, tolerance in (
        (LineInference(weights, exact=True) if network.lines else inference_for(weights), 3e-5),
        (inference_for(weights), 0.1),
        (OnnxInference(weights, 1), 3e-5),
        (HalfInference(weights, device, 1), 3e-2),
    ):
        for ours, theirs in zip(runner.submit(planes).result(), expected, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=tolerance)


@pytest.mark.skipif(not HAS_VNNI, reason="this CPU plays in float32")
def test_a_trained_network_in_8_bits_is_close_to_itself_in_floats(small_run):
    weights = read_model(small_run).model["weights"]
    planes = crowded_planes(Rules(6, 6, 4), architecture_of(weights), 200)
    rounded, exact = (LineInference(weights, exact=exact).submit(planes).result() for exact in (False, True))
    for ours, theirs in zip(rounded, exact, strict=True):
        assert 0 < (ours - theirs).std() < 0.02 * theirs.std()


@pytest.mark.parametrize("network", LINES)
def test_the_list_of_chosen_points_gives_the_whole_boards_outputs_and_gradient(network):
    module, planes = torch_network(lively_weights(network)).double(), crowded_planes(OBLONG, network, 50)
    planes[0] = 0  # As in a batch's padding.
    planes, found = torch.from_numpy(planes), []
    points = min(network.points or 48, OBLONG.area)
    strengths = planes[:, -1].flatten(1).sort(descending=True).values
    needed = int((strengths >= strengths[:, points - 1, None].clamp(min=1)).sum())
    if network.points == 0:
        needed = strengths.numel()
    assert module.static_sizes(planes) == (padded_size(needed, SHORTEST_LIST),)
    for room in (0, needed, needed + 100, needed - 1):
        logits, values = module(planes, room)
        gradients = torch.autograd.grad(logits.sin().sum() + values.sum(), list(module.parameters()))
        found.append((logits, values, *gradients))
    torch.testing.assert_close(found[1:3], [found[0]] * 2)
    assert not torch.allclose(found[3][0], found[0][0])


def test_the_lists_gradient_never_sorts_the_absent_neighbours():
    network = LINES[0]
    module, planes = torch_network(lively_weights(network)), torch.from_numpy(crowded_planes(OBLONG, network))
    logits, _ = module(planes, *module.static_sizes(planes))
    with Recording() as recording:
        logits.sum().backward()
    names = {str(operation) for operation, _, _ in recording.calls if "embedding_bag" in str(operation)}
    assert names and not any("backward" in name for name in names)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("network", LINES)
def test_the_kernels_gradient_is_autograds(network, threads):
    weights, planes = lively_weights(network), torch.from_numpy(crowded_planes(OBLONG, network, 50))
    generator = torch.Generator().manual_seed(0)
    illegal = (planes[:, 0] + planes[:, network.history]).flatten(1).float()
    policies = (torch.randn(illegal.shape, generator=generator) - 1e4 * illegal).softmax(1)
    results = torch.randn(50, generator=generator)

    module = torch_network(weights).double()
    logits, values = module(planes)
    entropy = torch.nn.functional.cross_entropy(logits - 1e4 * illegal, policies.double(), reduction="sum")
    (0.3 * entropy + 2 * (values - results).square().sum()).backward()

    ours = {name: np.zeros_like(array) for name, array in weights.items()}
    targets = Targets(policies.numpy(), illegal.numpy(), results.numpy(), 0.3, 2.0)
    LineInference(weights, threads, exact=True).add_gradients(planes.numpy(), targets, ours)
    for name, weight in module.named_parameters():
        assert np.linalg.norm(ours[name] - weight.grad.numpy()) < 1e-3 * weight.grad.norm() + 1e-9, name


def test_only_the_strongest_points_are_worked_on():
    weights, planes = lively_weights(), crowded_planes(Rules(15, 15), NETWORK)
    logits, _ = LineInference(weights, exact=True).submit(planes).result()
    strengths = planes[:, -1].reshape(len(planes), -1)
    level, slope = weights["other_points"]
    is_plain = np.isclose(logits, weights["policy.bias"] + level + slope * strengths / 16, atol=1e-5)
    assert (is_plain == (strengths < np.sort(strengths)[:, -NETWORK.points, None])).all()


@pytest.mark.parametrize(("rule", "shape"), [(0, lines.FIVE), (1, lines.DEAD), (4, lines.DEAD)])
def test_the_patterns_are_those_of_the_rule(rule, shape):
    game = Game(Rules(9, 9, 5, rule), [0, 80, 1, 78, 2, 76, 4, 62, 5, 60])  # Point 3 would give black six.
    planes = np.empty((1, input_planes(NETWORK), 81), np.uint8)
    encode_batch(layout_of(game.rules), game.stones[None], np.int16([10]), np.arange(81)[None], planes)
    assert planes[0, -5, 3] // lines.SHAPES == shape


@pytest.mark.parametrize("size", [5, 22])
def test_a_turned_board_gets_the_same_answer_from_the_line_network_alone(size):
    layout, turns = layout_of(Rules(size, size)), symmetries(size, size)
    stones = np.random.default_rng(0).choice(3, size**2, p=[0.6, 0.2, 0.2]).astype(np.int16)
    for network, is_symmetric in (NETWORK, True), (CONVOLUTIONS[0], False):
        planes = np.empty((2, 8, input_planes(network), size**2), np.uint8)
        plies = np.full(8, 2, np.int16)
        encode_batch(layout, np.tile(stones, (8, 1)), plies, turns, planes[0])
        encode_batch(layout, stones[turns], plies, np.tile(turns[0], (8, 1)), planes[1])
        np.testing.assert_array_equal(*planes)
        runner = OnnxInference(lively_weights(network), 1)
        logits, values = runner.submit(planes[0].reshape(8, -1, size, size)).result()
        assert np.allclose(logits, logits[0][turns], atol=1e-4) == is_symmetric
        assert np.allclose(values, values[0], atol=1e-5) == is_symmetric


def test_the_kernels_refuse_other_planes_and_pass_a_nan_on():
    weights, planes = lively_weights(), crowded_planes(OBLONG, NETWORK)
    sound = inference_for(weights)
    before = sound.submit(planes).result()
    with pytest.raises(ValueError, match="takes 31 planes, not 6"):
        sound.submit(planes[:, :6])
    weights["lines.send"][0, 0, 0] = np.nan
    logits, values = inference_for(weights).submit(planes).result()
    assert np.isnan(logits).any(1).all() and np.isnan(values).all()
    np.testing.assert_equal(sound.submit(planes).result(), before)  # The two shared a workspace.


@pytest.mark.parametrize("rule", [0, 1, 4])
def test_the_exported_graph_finds_the_shapes_as_the_kernel_does(rule):
    rules, weights = Rules(9, 9, 5, rule), lively_weights()
    planes = crowded_planes(rules, NETWORK, 40)
    exported = cpu_session(to_onnx(weights, rules), 1).run(None, {"planes": planes[:, :6].astype(np.float32)})
    assert planes[:, 6:16].any((0, 2, 3)).all()
    logits, values = LineInference(weights, exact=True).submit(planes).result()
    is_taken = (planes[:, 0] + planes[:, NETWORK.history]).reshape(logits.shape) > 0
    np.testing.assert_allclose(exported[0], np.where(is_taken, np.finfo(np.float32).min, logits), atol=1e-5)
    np.testing.assert_allclose(exported[1], values, atol=1e-5)
