"""Proximal policy optimisation (Schulman et al. 2017, arXiv:1707.06347), as Stable-Baselines3 does it."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hpcrl.robot.config import PpoSettings
from hpcrl.robot.networks import Adam, Array, Backend, Dense, Parameters, Weights, named
from hpcrl.runtime.store.storage import Tree

Floats = NDArray[np.floating]

ADAM_EPSILON = 1e-5


class Batch(NamedTuple):
    observations: Array  # [inputs, B]
    actions: Array  # [actions, B], as they were drawn: not clipped.
    log_probabilities: Array  # [B], under the policy that drew them.
    advantages: Array
    returns: Array


def initial_weights(inputs: int, actions: int, hidden: Sequence[int], rng: np.random.Generator) -> Weights:
    weights = {"log_std": np.zeros((actions, 1), np.float32)}
    for name, outputs, last_gain in (("policy", actions, 0.01), ("value", 1, 1.0)):
        for index, (fan_in, out) in enumerate(itertools.pairwise([inputs, *hidden, outputs])):
            layer = weights[f"{name}.{index}"] = np.zeros((1, out, fan_in + 1), np.float32)
            layer[0, :, :-1] = _orthogonal(out, fan_in, rng) * (
                math.sqrt(2) if index < len(hidden) else last_gain
            )
    return weights


def advantages(
    rewards: Floats,
    values: Floats,
    next_values: Floats,
    terminated: NDArray[np.bool_],
    truncated: NDArray[np.bool_],
    *,
    discount: float,
    lam: float,
) -> Floats:
    """Generalised advantage estimates (Schulman et al. 2016, arXiv:1506.02438). All arrays are [T, B].

    `next_values` are of the true next observations, so a time limit bootstraps from its final one.
    """
    estimates = rewards + discount * next_values * ~terminated - values
    carried = discount * lam * ~(terminated | truncated)
    for t in reversed(range(len(rewards) - 1)):
        estimates[t] += carried[t] * estimates[t + 1]
    return estimates


class Ppo:
    def __init__(self, weights: Weights, settings: PpoSettings, backend: Backend) -> None:
        self._settings, self._backend, self._xp = settings, backend, backend.xp
        self._parameters = Parameters(backend, named(weights, "policy.", "value.", "log_std"))
        self._optimiser = Adam(self._parameters, ADAM_EPSILON)
        self._policy = Dense(self._parameters, "policy", "tanh")
        self._value = Dense(self._parameters, "value", "tanh")
        self._log_std = self._parameters.values["log_std"]

    def values(self, observations: Floats) -> Floats:
        return self._backend.to_numpy(self._value.forward(self._backend.array(observations))[0, 0])

    def log_probabilities(self, observations: Floats, actions: Floats) -> Floats:
        array = self._backend.array
        return self._backend.to_numpy(self._score(array(observations), array(actions))[0])

    def update(self, batch: Batch) -> dict[str, float]:
        xp, settings, batch = self._xp, self._settings, Batch(*map(self._backend.array, batch))
        gains, count = batch.advantages, len(batch.advantages)
        if count > 1:
            gains = gains - gains.sum() / count
            gains = gains / (xp.sqrt((gains * gains).sum() / (count - 1)) + 1e-8)
        log_probabilities, deviations = self._score(batch.observations, batch.actions)
        ratios = xp.exp(log_probabilities - batch.log_probabilities)
        plain, clipped = gains * ratios, gains * ratios.clip(1 - settings.clip, 1 + settings.clip)
        slopes = plain * (plain <= clipped) / -count  # Of the loss, at each log probability.
        self._policy.backward((slopes * deviations / xp.exp(self._log_std))[None])
        std_slopes = (slopes * (deviations * deviations - 1)).sum(1) - settings.entropy_weight
        self._parameters.gradients["log_std"][:, 0] = std_slopes
        errors = self._value.forward(batch.observations) - batch.returns
        self._value.backward(errors * (2 * settings.value_weight / count))

        gradient = self._parameters.gradient
        norm = math.sqrt(float(gradient @ gradient))
        gradient *= min(1.0, settings.max_gradient_norm / (norm + 1e-6))
        self._optimiser.step(settings.rate)
        return {
            "policy_loss": -float(xp.minimum(plain, clipped).sum()) / count,
            "value_loss": float((errors * errors).sum()) / count,
            "clipped_share": float((plain > clipped).sum()) / count,
            "entropy": float(self._log_std.sum()) + 0.5 * len(self._log_std) * math.log(2 * math.pi * math.e),
            "gradient_norm": norm,
        }

    def policy_weights(self) -> Weights:
        return named(self.weights(), "policy.", "log_std")

    def weights(self) -> Weights:
        return self._parameters.weights()

    def state(self) -> Tree:
        return {"optimiser": self._optimiser.state()}

    def restore(self, state: Tree) -> None:
        self._optimiser.restore(state["optimiser"])

    def _score(self, observations: Array, actions: Array) -> tuple[Array, Array]:
        """Return log probabilities [B], and how many deviations each action is from its mean."""
        deviations = (actions - self._policy.forward(observations)[0]) / self._xp.exp(self._log_std)
        surprise = (0.5 * deviations * deviations + self._log_std).sum(0)
        return -0.5 * len(actions) * math.log(2 * math.pi) - surprise, deviations


def _orthogonal(rows: int, columns: int, rng: np.random.Generator) -> NDArray[Any]:
    basis, triangle = np.linalg.qr(rng.standard_normal((max(rows, columns), min(rows, columns))))
    basis *= np.sign(np.diag(triangle))
    return basis if rows >= columns else basis.T
