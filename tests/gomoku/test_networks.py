"""Each way of running a network, against torch's own layers in double precision."""

import numpy as np
import pytest
import torch

from hpcrl.gomoku.board.rules import Rules
from hpcrl.gomoku.board.shapes import layout_of
from hpcrl.gomoku.config import Network
from hpcrl.gomoku.network.inference import HalfInference, OnnxInference, inference_for
from hpcrl.gomoku.network.linenet.compiled import Trunk
from hpcrl.gomoku.network.model import torch_network
from hpcrl.gomoku.network.planes import encode_batch, symmetries
from hpcrl.gomoku.network.weights import architecture_of, input_planes, to_onnx
from hpcrl.nn.onnx_graph import cpu_session
from tests.gomoku.networks import NETWORK, lively_weights

OBLONG = Rules(7, 9)
LINES = [NETWORK, Network(blocks=3, channels=41), Network(blocks=1, channels=16, shapes=False)]
CONVOLUTIONS = [Network(lines=False, blocks=2, channels=8, history=2, dilated=wide) for wide in (True, False)]
ON_A_GPU = pytest.param("cuda:0", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))


def crowded_planes(rules, network, count=5):
    """Return positions with long rows of stones, and a few blocked points."""
    rng = np.random.default_rng(0)
    stones = rng.choice([0, 1, 2, -1], (count, rules.area), p=[0.45, 0.4, 0.13, 0.02]).astype(np.int16)
    planes = np.empty((count, input_planes(network), rules.area), np.float32)
    upright = np.tile(np.arange(rules.area), (count, 1))
    encode_batch(layout_of(rules), stones, 2 + np.arange(count, dtype=np.int16) % 2, upright, planes)
    return planes.reshape(count, -1, rules.height, rules.width)


@pytest.mark.parametrize("device", ["cpu", ON_A_GPU])
@pytest.mark.parametrize("network", LINES + CONVOLUTIONS)
def test_kernels_onnx_and_half_precision_agree_with_torch(network, device):
    weights, planes = lively_weights(network), crowded_planes(OBLONG, network)
    assert input_planes(architecture_of(weights)) == input_planes(network)
    with torch.no_grad():
        expected = [out.numpy() for out in torch_network(weights).double()(torch.from_numpy(planes).double())]
    assert expected[1].std() > 1e-3
    for runner, tolerance in (
        (inference_for(weights), 3e-5),
        (OnnxInference(weights, 1), 3e-5),
        (HalfInference(weights, device, 1), 3e-2),
    ):
        for ours, theirs in zip(runner.submit(planes).result(), expected, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=tolerance)


@pytest.mark.parametrize("network", LINES)
def test_the_kernels_gradient_is_autograds(network):
    weights, planes = lively_weights(network), torch.from_numpy(crowded_planes(OBLONG, network))
    emphasis = torch.randn(len(planes), OBLONG.area + 1, generator=torch.Generator().manual_seed(0))

    def gradients(dtype):
        module = torch_network(weights).to(dtype)
        (torch.column_stack(module(planes.to(dtype))) * emphasis).sum().backward()
        return {name: weight.grad.double() for name, weight in module.named_parameters()}

    ours = gradients(torch.float32)
    for name, expected in gradients(torch.float64).items():
        assert (ours[name] - expected).norm() < 1e-3 * expected.norm(), name


def test_threads_change_neither_answers_nor_gradients():
    weights, planes = lively_weights(), crowded_planes(OBLONG, NETWORK, 50)
    of_pooled = np.random.default_rng(0).random((50, 2, NETWORK.channels), np.float32)

    def results(threads):
        trunk = Trunk(weights, threads)
        logits, pooled = trunk.evaluate(planes)
        return logits, pooled, *trunk.gradients(planes, pooled, logits, of_pooled)

    for shared, alone in zip(results(3), results(1), strict=True):
        assert np.linalg.norm(shared - alone) < 1e-4 * np.linalg.norm(alone)


@pytest.mark.parametrize("size", [5, 22])
def test_a_turned_board_gets_the_same_answer_from_the_line_network_alone(size):
    planes, turns = crowded_planes(Rules(size, size), NETWORK, 1), symmetries(size, size)
    turned = planes.reshape(-1, size**2)[:, turns].swapaxes(0, 1).reshape(8, -1, size, size).copy()
    for network, is_symmetric in (NETWORK, True), (CONVOLUTIONS[0], False):
        logits, values = inference_for(lively_weights(network)).submit(turned).result()
        assert np.allclose(logits, logits[0][turns], atol=1e-4) == is_symmetric
        assert np.allclose(values, values[0], atol=1e-5) == is_symmetric


def test_the_kernels_refuse_other_planes_and_pass_a_nan_on():
    weights, planes = lively_weights(), crowded_planes(OBLONG, NETWORK)
    sound = inference_for(weights)
    before = sound.submit(planes).result()
    with pytest.raises(ValueError, match="takes 26 planes, not 6"):
        sound.submit(planes[:, :6])
    weights["lines.send"][0, 0, 0] = np.nan
    assert all(np.isnan(output).all() for output in inference_for(weights).submit(planes).result())
    np.testing.assert_equal(sound.submit(planes).result(), before)  # The two shared a workspace.


@pytest.mark.parametrize("rule", [0, 1, 4])
def test_the_exported_graph_finds_the_shapes_as_the_kernel_does(rule):
    rules, weights = Rules(9, 9, 5, rule), lively_weights()
    planes = crowded_planes(rules, NETWORK, 40)
    exported = cpu_session(to_onnx(weights, rules), 1).run(None, {"planes": planes[:, :6].copy()})
    assert planes[:, 6:16].any((0, 2, 3)).all()
    for ours, theirs in zip(inference_for(weights).submit(planes).result(), exported, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
