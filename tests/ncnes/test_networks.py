from dataclasses import replace

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from torch.nn import functional

from hpcrl.envs import spaces
from hpcrl.ncnes.export import to_onnx
from hpcrl.ncnes.networks.architecture import Architecture, Individual
from hpcrl.ncnes.networks.atari import AtariPolicy, fold
from hpcrl.ncnes.networks.mlp import MlpPolicy
from hpcrl.nn.onnx_graph import cpu_session


def architecture_for(observations, actions, *, atari=False, hidden=(), normalised=False):
    return Architecture(
        spaces.Spaces(observations, actions, flatten=not atari), atari, list(hidden), normalised
    )


ATARI = architecture_for(Box(0, 255, (4, 84, 84), np.uint8), Discrete(6), atari=True)


@pytest.fixture(scope="module", params=[32, 3])
def atari_case(request):
    """An architecture, a policy, some observations, and torch's scores with explicit batch normalisation."""
    rng, atari = np.random.default_rng(0), replace(ATARI, channels=request.param)
    batch, observations = np.split(rng.integers(256, size=(19, 4, 84, 84), dtype=np.uint8), [16])
    observations[1:] = observations[0]  # As on a screen, little changes. First one patch, then nothing.
    observations[1:, 2:, 30:45, 60:] = 255
    policy = Individual(rng.uniform(-10, 10, atari.size).astype(np.float32), batch)
    *body, head = [[torch.tensor(a).double() for a in layer] for layer in atari.layers(policy.weights)]
    signal = torch.tensor(np.concatenate([batch, observations])).double() / 255
    for stride, (weights, bias, scale, shift) in zip((4, 2, 1, None), body, strict=True):
        if stride:
            signal = functional.conv2d(signal, weights, bias, stride)
        else:
            signal = functional.linear(signal.flatten(1), weights, bias)
        variance, mean = torch.var_mean(signal[:16].transpose(0, 1).flatten(1), dim=1, correction=0)
        signal = functional.batch_norm(signal, mean, variance, scale, shift, eps=1e-5).relu()
    return atari, policy, observations, functional.linear(signal[16:], *head).numpy()


def test_the_atari_network_has_the_papers_size():
    assert ATARI.size == 1_685_472 + 513 * 6


def test_folding_in_the_worked_example():
    weight, bias, scale, shift = np.array([[2.0], [1.0], [3.0], [0.5]])
    folded = fold(weight, bias, scale, shift, weight * np.array([[0.0], [2.0]]) + bias, epsilon=0)
    np.testing.assert_allclose(np.ravel(folded), [3, -2.5])


def test_folded_and_unfolded_batch_normalisation_agree(atari_case):
    atari, policy, observations, expected = atari_case
    network, state, outputs = AtariPolicy(atari, policy), None, []
    for observation in observations:
        scores, _, state = network.act(observation[None], state, None)
        outputs.append(scores[0].copy())
    np.testing.assert_allclose(outputs, expected, atol=1e-4 * np.abs(expected).max())


def test_an_exported_atari_policy_carries_its_batch_normalisation(atari_case):
    atari, policy, observations, expected = atari_case
    (scores,) = cpu_session(to_onnx(atari, policy), 1).run(["scores"], {"observation": observations})
    np.testing.assert_allclose(scores, expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize("hidden", [(), (7, 5)])
def test_a_dense_policy_and_its_export_standardise_and_scale(hidden):
    rng, actions = np.random.default_rng(0), Box(np.float32([0, -np.inf]), np.float32([8, np.inf]))
    architecture = architecture_for(Box(-9, 9, (3,)), actions, hidden=hidden, normalised=True)
    seen = rng.normal([0, 5, -2], [1, 0.1, 4], (20, 3)).astype(np.float32)
    moments = np.stack([np.power(seen, power, dtype=float).sum(axis=0) for power in range(3)])
    policy = Individual(rng.normal(size=architecture.size).astype(np.float32), moments)
    signal = (seen - seen.mean(axis=0)) / seen.std(axis=0)
    for depth, (weights, bias) in enumerate(architecture.layers(policy.weights)):
        signal = (np.tanh(signal) if depth else signal) @ weights.T + bias
    expected = np.stack([np.clip(4 + 4 * signal[:, 0], 0, 8), signal[:, 1]], axis=1)

    played = spaces.decoder(actions)(MlpPolicy(architecture, [policy]).act(seen, None, None).actions)
    (exported,) = cpu_session(to_onnx(architecture, policy), 1).run(["action"], {"observation": seen})

    np.testing.assert_allclose(played, expected, atol=1e-3)
    np.testing.assert_allclose(exported, expected, atol=1e-3)


def test_an_individuals_outputs_do_not_depend_on_its_batch():
    rng, architecture = (
        np.random.default_rng(0),
        architecture_for(Box(-1, 1, (17,)), Discrete(3), hidden=[33]),
    )
    policies = [
        Individual(row, np.zeros((3, 0))) for row in rng.normal(size=(9, architecture.size)).astype("f")
    ]
    inputs = rng.normal(size=(9, 17)).astype(np.float32)
    singles = [MlpPolicy(architecture, [policies[i]]).act(inputs[[i]], None, None) for i in range(9)]
    alone = np.concatenate([single.actions for single in singles])
    networks = MlpPolicy(architecture, policies)
    outputs, _, state = networks.act(inputs, None, None)
    np.testing.assert_array_equal(outputs, alone)
    rows = np.array([2, 7])
    np.testing.assert_array_equal(networks.act(inputs[rows], state[rows], None).actions, alone[rows])
