"""The compiled dense networks and their Adam, against torch."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from hpcrl.nn import dense
from hpcrl.nn.arrays import Parameters
from hpcrl.nn.dense import Layer, kernels
from hpcrl.nn.dense.adam import Adam
from hpcrl.runtime.errors import Fault

NORM = Layer("rms_norm")
ACTIVATIONS = {"linear": lambda sums: sums, "relu": torch.relu, "tanh": torch.tanh}


def random_network(kind, inputs, width, outputs):
    """Return a network and its layers."""
    if kind == "residual":
        blocks = [NORM, Layer("relu", "b"), Layer("linear", "c", True), NORM, Layer("tanh", "d", True), NORM]
        layers = [Layer("linear", "a"), *blocks, Layer("linear", "e")]
        widths = [inputs, width, 2 * width + 1, width, width, outputs]
    else:
        layers = [Layer(kind, "a"), Layer(kind, "b"), Layer("linear", "c")]
        widths = [inputs, width, width + 1, outputs]
    rng, weights = np.random.default_rng(0), {}
    for name, before, after in zip("abcde", widths, widths[1:], strict=False):
        weights |= dense.initial_layer(name, before, after, 1.0, rng)
        weights[f"{name}.bias"] += rng.uniform(0, 0.5, after)
    return dense.Network(Parameters(weights), layers), layers


def in_torch(layers, weights, features):
    for kind, name, is_residual in layers:
        if kind == "rms_norm":
            before_norm, features = features, functional.rms_norm(features, features.shape[1:], eps=1e-6)
        else:
            sums = functional.linear(features, weights[f"{name}.weight"], weights[f"{name}.bias"])
            features = ACTIVATIONS[kind](sums + before_norm if is_residual else sums)
    return features


def as_variable(array):
    return torch.tensor(array, dtype=torch.float64, requires_grad=True)


@pytest.mark.parametrize("kind", ["relu", "tanh", "residual"])
@pytest.mark.parametrize(
    ("inputs", "width", "outputs", "count"),
    [(1, 2, 1, 1), (2, 5, 3, 15), (3, 12, 4, 16), (7, 17, 6, 17), (16, 64, 7, 64), (35, 43, 13, 101)],
)
def test_outputs_and_gradients_are_torchs(kind, inputs, width, outputs, count):
    """The kernels take 16 samples, 6 rows, or 3 inputs by 4 units at a time."""
    (network, layers), rng = random_network(kind, inputs, width, outputs), np.random.default_rng(1)
    parameters, last_inputs = network.parameters, (inputs + 1) // 2
    samples, upstream = (rng.standard_normal((count, size), np.float32) for size in (inputs, outputs))
    order, (values, grads) = rng.permutation(count), network.batch(count)
    values[:], grads[:], parameters.gradient[:] = 7, 7, 1  # What an earlier batch may have left.

    kernels.put_rows(samples, order, values, 0)
    kernels.forward(parameters.vector, network.layers, values)
    network(-samples)  # A call leaves the batch alone.
    kernels.put_rows(upstream, order, grads, network.output_row)
    kernels.backward(parameters.vector, network.layers, values, grads, last_inputs)
    kernels.add_weight_gradients(network.layers, values, grads, parameters.gradient)
    found, by_inputs = np.empty_like(upstream), np.empty((count, last_inputs), np.float32)
    kernels.take_rows(values, network.output_row, found)
    kernels.take_rows(grads, inputs - last_inputs, by_inputs)

    weights, features = {name: as_variable(a) for name, a in parameters.values.items()}, as_variable(samples)
    expected = in_torch(layers, weights, features)
    expected.backward(torch.tensor(upstream).double())
    np.testing.assert_allclose(found, expected.detach()[order], atol=1e-5)
    np.testing.assert_array_equal(found, network(samples)[order])
    np.testing.assert_allclose(by_inputs, features.grad[order, -last_inputs:], atol=1e-5, rtol=1e-4)
    for name, weight in weights.items():
        np.testing.assert_allclose(parameters.gradients[name], 1 + weight.grad, atol=1e-4, rtol=1e-4)


def test_tanh_is_precise_everywhere_and_a_nan_survives_each_activation():
    parameters = Parameters({"a.weight": np.ones((1, 1)), "a.bias": np.zeros(1)})
    inputs = np.float32([*np.linspace(-12, 12, 100_001), -np.inf, 1e30, np.nan])[:, None]
    np.testing.assert_allclose(
        dense.Network(parameters, [Layer("tanh", "a")])(inputs), np.tanh(inputs), atol=5e-7
    )
    np.testing.assert_array_equal(
        dense.Network(parameters, [Layer("relu", "a")])(inputs), np.maximum(inputs, 0)
    )


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_inputs_are_standardised_and_clipped(dtype):
    inputs = np.arange(0, 255, 17).reshape(5, 3).astype(dtype)
    shift, scale = np.float32([[100, 0, 200], [0.1, 0, 0.01]])
    found = kernels.standardised(inputs, shift, scale, np.float32([6]))
    np.testing.assert_allclose(found, ((inputs - shift) * scale).clip(-6, 6))


@pytest.mark.parametrize(("epsilon", "max_norm"), [(1e-8, None), (1e-2, 3.0)])
def test_adam_is_torchs_across_a_restore(epsilon, max_norm):
    rng = np.random.default_rng(0)
    parameters = Parameters({"b": rng.normal(size=(5, 7)), "a": rng.normal(size=2)})
    expected = as_variable(parameters.vector)
    ours, theirs = Adam(parameters, epsilon=epsilon), torch.optim.Adam([expected], eps=epsilon)
    for step in range(30):
        rate = theirs.param_groups[0]["lr"] = 0.1 / (1 + step)
        parameters.gradient += rng.normal(0, 10 ** rng.uniform(-3, 1), 37) * (np.arange(37) > 0)
        expected.grad = torch.tensor(parameters.gradient).double()
        norm = torch.nn.utils.clip_grad_norm_(expected, max_norm or np.inf)
        theirs.step()
        assert ours.step(rate, max_norm=max_norm) == pytest.approx(norm.item())
        if step == 10:
            state, ours = ours.state(), Adam(parameters, epsilon=epsilon)
            ours.restore(state)
    np.testing.assert_allclose(parameters.vector, expected.detach(), atol=1e-5)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_non_finite_gradient_changes_no_weight(bad):
    parameters = Parameters({"a": np.ones(40)})
    parameters.gradient[:], parameters.gradient[33] = 1, bad
    with pytest.raises(Fault, match="non-finite at update 1"):
        Adam(parameters).step(0.1, max_norm=1)
    assert (parameters.vector == 1).all()
