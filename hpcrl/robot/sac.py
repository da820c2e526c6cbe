"""Soft actor-critic (Haarnoja et al. 2018, arXiv:1812.05905), in Stable-Baselines3's order of steps."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hpcrl.robot.config import SacSettings
from hpcrl.robot.networks import Adam, Array, Backend, Dense, Parameters, Weights, named
from hpcrl.runtime.store.storage import Tree

LOG_STD_LIMITS = -20.0, 2.0
SQUASH_EPSILON = 1e-6


class Batch(NamedTuple):
    observations: Array  # [inputs, B]
    actions: Array  # [actions, B], from -1 to 1.
    rewards: Array  # [B]
    next_observations: Array
    terminated: Array


class Sample(NamedTuple):
    actions: Array  # [actions, B]
    log_probabilities: Array  # [B]
    spread: Array  # The standard deviation times the noise.


def initial_weights(inputs: int, actions: int, hidden: Sequence[int], rng: np.random.Generator) -> Weights:
    """Uniform within one over the root of the fan-in, like torch's linear layers."""
    networks = {"policy": (1, [inputs, *hidden, 2 * actions]), "critics": (2, [inputs + actions, *hidden, 1])}
    return {
        f"{name}.{index}": (rng.uniform(-1, 1, (members, out, fan_in + 1)) / math.sqrt(fan_in)).astype(
            np.float32
        )
        for name, (members, sizes) in networks.items()
        for index, (fan_in, out) in enumerate(itertools.pairwise(sizes))
    }


def squashed_sample(xp: Any, outputs: Array, noise: Array) -> Sample:
    """Draw from the policy's outputs [2 * actions, B], which are means and then log deviations."""
    size = len(noise)
    log_std = outputs[size:].clip(*LOG_STD_LIMITS)
    spread = xp.exp(log_std) * noise
    actions = xp.tanh(outputs[:size] + spread)
    surprise = 0.5 * noise * noise + log_std + xp.log(1 - actions * actions + SQUASH_EPSILON)
    return Sample(actions, -0.5 * size * math.log(2 * math.pi) - surprise.sum(0), spread)


def soft_targets(
    rewards: Array,
    terminated: Array,
    values: Array,
    log_probabilities: Array,
    *,
    alpha: float,
    discount: float,
) -> Array:
    return rewards + discount * (1 - terminated) * (values - alpha * log_probabilities)


class Sac:
    def __init__(self, weights: Weights, settings: SacSettings, backend: Backend) -> None:
        assert settings.rate is not None and settings.discount is not None and settings.alpha
        self._settings, self._rate, self._discount = settings, settings.rate, settings.discount
        self._backend, self._xp = backend, backend.xp
        self._parameters = {
            "policy": Parameters(backend, named(weights, "policy.")),
            "critics": Parameters(backend, named(weights, "critics.")),
            "alpha": Parameters(Backend(), {"log_alpha": weights.get("log_alpha", np.log([settings.alpha]))}),
        }
        self._optimisers = {name: Adam(parameters) for name, parameters in self._parameters.items()}
        self._target_parameters = Parameters(backend, named(weights, "critics."))
        self._policy = Dense(self._parameters["policy"], "policy", "relu")
        self._critics = Dense(self._parameters["critics"], "critics", "relu")
        self._targets = Dense(self._target_parameters, "critics", "relu")

    def update(self, batch: Batch, noise: NDArray[np.float32]) -> dict[str, float]:
        """`noise` [2, actions, B] is standard normal: for the observations, and for the next ones."""
        xp, batch, noise = self._xp, Batch(*map(self._backend.array, batch)), self._backend.array(noise)
        following = squashed_sample(xp, self._policy.forward(batch.next_observations)[0], noise[1])
        outputs = self._policy.forward(batch.observations)[0]
        sample = squashed_sample(xp, outputs, noise[0])
        entropy = -float(sample.log_probabilities.sum()) / len(batch.rewards)
        alpha = self._step_alpha(entropy, len(sample.actions))
        critic_loss = self._step_critics(batch, following, alpha)
        value = self._step_policy(batch, outputs, sample, alpha)
        targets, tau = self._target_parameters.vector, self._settings.tau
        targets *= 1 - tau
        targets += tau * self._parameters["critics"].vector
        return {
            "critic_loss": critic_loss,
            "policy_loss": -alpha * entropy - value,
            "alpha": alpha,
            "entropy": entropy,
        }

    def policy_weights(self) -> Weights:
        return self._parameters["policy"].weights()

    def weights(self) -> Weights:
        return {name: array for part in self._parameters.values() for name, array in part.weights().items()}

    def state(self) -> Tree:
        optimisers = {name: optimiser.state() for name, optimiser in self._optimisers.items()}
        return {"targets": self._target_parameters.weights(), "optimisers": optimisers}

    def restore(self, state: Tree) -> None:
        for name, values in self._target_parameters.values.items():
            values[...] = self._backend.array(state["targets"][name])
        for name, optimiser in self._optimisers.items():
            optimiser.restore(state["optimisers"][name])

    def _step_alpha(self, entropy: float, actions: int) -> float:
        """Return alpha as it was before the step."""
        log_alpha, wanted = self._parameters["alpha"], self._settings.target_entropy
        alpha = float(np.exp(log_alpha.vector[0]))
        log_alpha.gradient[0] = entropy - (-actions if wanted is None else wanted)
        self._optimisers["alpha"].step(self._rate)
        return alpha

    def _step_critics(self, batch: Batch, following: Sample, alpha: float) -> float:
        values = self._xp.minimum(*self._targets.forward(batch.next_observations, following.actions))
        targets = soft_targets(
            batch.rewards,
            batch.terminated,
            values,
            following.log_probabilities,
            alpha=alpha,
            discount=self._discount,
        )
        errors = self._critics.forward(batch.observations, batch.actions) - targets
        slopes = errors / len(batch.rewards)
        self._critics.backward(slopes)
        self._optimisers["critics"].step(self._rate)
        return 0.5 * float((errors * slopes).sum())

    def _step_policy(self, batch: Batch, outputs: Array, sample: Sample, alpha: float) -> float:
        """Return the mean value of the sampled actions."""
        xp, (size, count) = self._xp, sample.actions.shape
        values = self._critics.forward(batch.observations, sample.actions)
        first_is_lower = values[0] <= values[1]
        lower = xp.stack([first_is_lower, ~first_is_lower]) * xp.ones_like(values)
        value_slopes = self._critics.input_slopes(lower, size)
        steepness = 1 - sample.actions * sample.actions
        mean_slopes = (2 * alpha * sample.actions / (steepness + SQUASH_EPSILON) - value_slopes) * steepness
        unclamped = (outputs[size:] >= LOG_STD_LIMITS[0]) & (outputs[size:] <= LOG_STD_LIMITS[1])
        std_slopes = (mean_slopes * sample.spread - alpha) * unclamped
        self._policy.backward(xp.concatenate([mean_slopes, std_slopes])[None] / count)
        self._optimisers["policy"].step(self._rate)
        return float((values * lower).sum()) / count
