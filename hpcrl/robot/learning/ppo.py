"""Proximal policy optimisation (Schulman et al. 2017, arXiv:1707.06347), as Stable-Baselines3 does it."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hpcrl.nn.adam import Adam
from hpcrl.rl.learning.ppo import clipped_objective, standardised
from hpcrl.robot.config import PpoSettings
from hpcrl.robot.learning.networks import Array, Backend, Floats, Mlp, Parameters, Weights, with_prefix
from hpcrl.runtime.store.storage import Tree

ADAM_EPSILON = 1e-5


class Batch(NamedTuple):
    observations: Array  # [inputs, B]
    actions: Array  # [actions, B], as they were drawn: not clipped
    log_probs: Array  # [B], under the policy that drew them
    advantages: Array  # [B]
    returns: Array  # [B]


def initial_weights(inputs: int, actions: int, hidden: Sequence[int], rng: np.random.Generator) -> Weights:
    """Return a policy and a value network with orthogonal layers and zero biases."""
    weights = {"log_std": np.zeros((actions, 1), np.float32)}
    for name, outputs, last_gain in (("policy", actions, 0.01), ("value", 1, 1.0)):
        for index, (fan_in, fan_out) in enumerate(itertools.pairwise([inputs, *hidden, outputs])):
            gain = math.sqrt(2) if index < len(hidden) else last_gain
            layer = weights[f"{name}.{index}"] = np.zeros((1, fan_out, fan_in + 1), np.float32)
            layer[0, :, :-1] = _orthogonal(fan_out, fan_in, rng) * gain
    return weights


def minibatches(batch: Batch, settings: PpoSettings, rng: np.random.Generator) -> Iterator[Batch]:
    """Yield the minibatches of every epoch, each epoch in a new random order."""
    for _ in range(settings.epochs):
        order = rng.permutation(len(batch.returns))
        for first in range(0, len(order), settings.batch):
            chosen = order[first : first + settings.batch]
            yield Batch(*(field[..., chosen] for field in batch))


class Ppo:
    """A Gaussian policy and a value network, with one optimiser for both."""

    def __init__(self, weights: Weights, settings: PpoSettings, backend: Backend) -> None:
        self._settings, self._backend, self._xp = settings, backend, backend.xp
        self._parameters = Parameters(backend, with_prefix(weights, "policy.", "value.", "log_std"))
        self._optimiser = Adam(self._parameters.vector, epsilon=ADAM_EPSILON, xp=backend.xp)
        self._policy = Mlp(self._parameters, "policy", "tanh")
        self._value = Mlp(self._parameters, "value", "tanh")
        self._log_std = self._parameters.values["log_std"]

    def values(self, observations: Floats) -> Floats:
        return self._backend.to_numpy(self._value.forward(self._backend.array(observations))[0, 0])

    def log_probs(self, observations: Floats, actions: Floats) -> Floats:
        log_probs, _ = self._evaluate_actions(self._backend.array(observations), self._backend.array(actions))
        return self._backend.to_numpy(log_probs)

    def update(self, batch: Batch) -> dict[str, float]:
        """Take one step on the clipped objective and the value loss, and return its metrics."""
        xp, settings = self._xp, self._settings
        batch = Batch(*map(self._backend.array, batch))
        count = len(batch.advantages)
        log_probs, z_scores = self._evaluate_actions(batch.observations, batch.actions)
        advantages = standardised(xp, batch.advantages)
        objective = clipped_objective(xp, log_probs - batch.log_probs, advantages, settings.clip)
        log_prob_grad = objective.gradients / -count
        self._policy.backward((log_prob_grad * z_scores / xp.exp(self._log_std))[None])
        log_std_grad = (log_prob_grad * (z_scores * z_scores - 1)).sum(1) - settings.entropy_weight
        self._parameters.gradients["log_std"][:, 0] = log_std_grad
        errors = self._value.forward(batch.observations) - batch.returns
        self._value.backward(errors * (2 * settings.value_weight / count))

        gradient = self._parameters.gradient
        norm = math.sqrt(float(gradient @ gradient))
        gradient *= min(1.0, settings.max_gradient_norm / (norm + 1e-6))
        self._optimiser.step(gradient, settings.rate)
        return {
            "policy_loss": -float(objective.values.sum()) / count,
            "value_loss": float((errors * errors).sum()) / count,
            "clipped_share": float(objective.is_clipped.sum()) / count,
            "entropy": float(self._log_std.sum()) + 0.5 * len(self._log_std) * math.log(2 * math.pi * math.e),
            "gradient_norm": norm,
        }

    def policy_weights(self) -> Weights:
        return with_prefix(self.weights(), "policy.", "log_std")

    def weights(self) -> Weights:
        return self._parameters.weights()

    def state(self) -> Tree:
        return {"optimiser": self._optimiser.state()}

    def restore(self, state: Tree) -> None:
        self._optimiser.restore(state["optimiser"])

    def _evaluate_actions(self, observations: Array, actions: Array) -> tuple[Array, Array]:
        """Return log probabilities [B], and the actions' distances from the mean in deviations."""
        z_scores = (actions - self._policy.forward(observations)[0]) / self._xp.exp(self._log_std)
        constant = -0.5 * len(actions) * math.log(2 * math.pi)
        return constant - (0.5 * z_scores * z_scores + self._log_std).sum(0), z_scores


def _orthogonal(rows: int, columns: int, rng: np.random.Generator) -> NDArray[Any]:
    basis, triangle = np.linalg.qr(rng.standard_normal((max(rows, columns), min(rows, columns))))
    basis *= np.sign(np.diag(triangle))
    return basis if rows >= columns else basis.T
