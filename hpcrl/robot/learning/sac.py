"""Soft actor-critic (Haarnoja et al. 2018, arXiv:1812.05905)."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hpcrl.nn.adam import Adam
from hpcrl.robot.config import SacSettings
from hpcrl.robot.learning.networks import (
    Array,
    Backend,
    Floats,
    Mlp,
    Parameters,
    ResidualMlp,
    Weights,
    with_prefix,
)
from hpcrl.runtime.store.storage import Tree

MIN_LOG_STD, MAX_LOG_STD = -20.0, 2.0
SQUASH_EPSILON = 1e-6
METRICS = "critic_loss", "policy_loss", "alpha", "entropy"


class Batch(NamedTuple):
    observations: Array  # [inputs, B]
    actions: Array  # [actions, B], from -1 to 1
    rewards: Array  # [B]
    next_observations: Array  # [inputs, B]
    terminated: Array  # [B]
    privileged: Array | None = None  # [2, n, B]: what only the critics see, before the step and after it.

    def critic_inputs(self, *, after: bool = False) -> tuple[Array, ...]:
        seen = self.next_observations if after else self.observations
        return (seen,) if self.privileged is None else (seen, self.privileged[int(after)])


class Sample(NamedTuple):
    actions: Array  # [actions, B]
    log_probs: Array  # [B]
    scaled_noise: Array  # [actions, B]: the standard deviation times the noise


def initial_weights(
    inputs: int,
    actions: int,
    hidden: Sequence[int],
    rng: np.random.Generator,
    residual_width: int = 0,
    privileged: int = 0,
) -> Weights:
    """Return a policy and two critics, uniform within 1 / sqrt(fan-in) like torch's linear layers."""
    critic = [residual_width, 2 * residual_width, residual_width] if residual_width else hidden
    networks = {
        "policy": (1, [inputs, *hidden, 2 * actions]),
        "critics": (2, [inputs + privileged + actions, *critic, 1]),
    }
    weights = {}
    for name, (members, sizes) in networks.items():
        for index, (fan_in, fan_out) in enumerate(itertools.pairwise(sizes)):
            layer = rng.uniform(-1, 1, (members, fan_out, fan_in + 1)) / math.sqrt(fan_in)
            weights[f"{name}.{index}"] = layer.astype(np.float32)
    return weights


def squashed_sample(xp: Any, outputs: Array, noise: Array) -> Sample:
    """Draw tanh-squashed actions from the policy's outputs [2 * actions, B]: means, then log deviations."""
    size = len(noise)
    log_std = outputs[size:].clip(MIN_LOG_STD, MAX_LOG_STD)
    scaled_noise = xp.exp(log_std) * noise
    actions = xp.tanh(outputs[:size] + scaled_noise)
    terms = 0.5 * noise * noise + log_std + xp.log(1 - actions * actions + SQUASH_EPSILON)
    return Sample(actions, -0.5 * size * math.log(2 * math.pi) - terms.sum(0), scaled_noise)


def soft_targets(
    rewards: Array, terminated: Array, values: Array, log_probs: Array, *, alpha: Array, discount: float
) -> Array:
    """Return the critics' targets [B]. `values` and `log_probs` are of actions at the next observations."""
    return rewards + discount * (1 - terminated) * (values - alpha * log_probs)


class Sac:
    """A policy, twin critics with their targets, and the entropy's weight alpha."""

    def __init__(self, weights: Weights, settings: SacSettings, backend: Backend) -> None:
        assert settings.rate is not None and settings.discount is not None and settings.alpha
        assert settings.tau and settings.policy_every
        self._tau, self._policy_every = settings.tau, settings.policy_every
        self._settings, self._rate, self._discount = settings, settings.rate, settings.discount
        self._backend, self._xp = backend, backend.xp
        self._parameters = {
            "policy": Parameters(backend, with_prefix(weights, "policy.")),
            "critics": Parameters(backend, with_prefix(weights, "critics.")),
            "alpha": Parameters(backend, {"log_alpha": weights.get("log_alpha", np.log([settings.alpha]))}),
        }
        self._optimisers = {name: Adam(p.vector, xp=p.backend.xp) for name, p in self._parameters.items()}
        self._target_parameters = Parameters(backend, with_prefix(weights, "critics."))
        self._policy = Mlp(self._parameters["policy"], "policy", "relu")
        self._critics, self._targets = (
            ResidualMlp(own, "critics") if settings.residual_width else Mlp(own, "critics", "relu")
            for own in (self._parameters["critics"], self._target_parameters)
        )
        self._graphed = None
        if backend.device:
            from hpcrl.nn.graphs import Graphed

            self._graphed = Graphed(self._update_on_device, self._xp.device(backend.device), "the update")

    def update(self, batch: Batch, noise: Floats, number: int = 0) -> dict[str, Array]:
        """Step the critics and the targets, and in some updates the policy and alpha. Return the metrics.

        noise: [2, actions, B], standard normal, for the observations and for the next ones.
        number: the updates before this one.
        On a GPU the metrics are tensors, and reading one waits for the update.
        """
        steps_policy = number % self._policy_every == 0
        fields = [field for field in batch if field is not None]
        if self._graphed:
            metrics = self._graphed(steps_policy, noise, *fields)[0].clone().unbind()
        else:
            batch = Batch(*map(self._backend.array, fields))
            metrics = self._update(batch, self._backend.array(noise), steps_policy)
        return dict(zip(METRICS, metrics, strict=False))

    def _update_on_device(self, steps_policy: bool, noise: Array, *fields: Array) -> tuple[Array]:
        batch = Batch(*(field.float() for field in fields))
        return (self._xp.stack(self._update(batch, noise, steps_policy)),)

    def _update(self, batch: Batch, noise: Array, steps_policy: bool) -> tuple[Array, ...]:
        next_sample = squashed_sample(self._xp, self._policy.forward(batch.next_observations)[0], noise[1])
        alpha = self._backend.scalar(self._xp.exp(self._parameters["alpha"].vector[0]))
        critic_loss = self._step_critics(batch, next_sample, alpha)
        self._target_parameters.vector *= 1 - self._tau
        self._target_parameters.vector += self._tau * self._parameters["critics"].vector
        if not steps_policy:
            return (critic_loss,)
        outputs = self._policy.forward(batch.observations)[0]
        sample = squashed_sample(self._xp, outputs, noise[0])
        entropy = -self._backend.scalar(sample.log_probs.sum()) / len(batch.rewards)
        self._step_alpha(entropy, len(sample.actions))
        policy_loss = -alpha * entropy - self._step_policy(batch, outputs, sample, alpha)
        return critic_loss, policy_loss, alpha, entropy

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

    def _step_alpha(self, entropy: Array, actions: int) -> None:
        """Move alpha towards the target entropy."""
        log_alpha, target = self._parameters["alpha"], self._settings.target_entropy
        log_alpha.gradient[0] = entropy - (-actions if target is None else target)
        self._optimisers["alpha"].step(log_alpha.gradient, self._rate)

    def _step_critics(self, batch: Batch, next_sample: Sample, alpha: Array) -> Array:
        """Move both critics towards the soft targets, and return their loss."""
        values = self._xp.minimum(
            *self._targets.forward(*batch.critic_inputs(after=True), next_sample.actions)
        )
        targets = soft_targets(
            batch.rewards,
            batch.terminated,
            values,
            next_sample.log_probs,
            alpha=alpha,
            discount=self._discount,
        )
        errors = self._critics.forward(*batch.critic_inputs(), batch.actions) - targets
        grad = errors / len(batch.rewards)
        self._critics.backward(grad)
        self._optimisers["critics"].step(self._parameters["critics"].gradient, self._rate)
        return 0.5 * self._backend.scalar((errors * grad).sum())

    def _step_policy(self, batch: Batch, outputs: Array, sample: Sample, alpha: Array) -> Array:
        """Raise the lower critic's value and the entropy, and return the sampled actions' mean value."""
        xp = self._xp
        size, count = sample.actions.shape
        values = self._critics.forward(*batch.critic_inputs(), sample.actions)
        first_is_lower = values[0] <= values[1]
        minimum_grad = xp.where(xp.stack([first_is_lower, ~first_is_lower]), xp.ones_like(values), 0)
        value_grad = self._critics.input_grad(minimum_grad, size)
        tanh_grad = 1 - sample.actions * sample.actions
        mean_grad = (2 * alpha * sample.actions / (tanh_grad + SQUASH_EPSILON) - value_grad) * tanh_grad
        is_unclamped = (outputs[size:] >= MIN_LOG_STD) & (outputs[size:] <= MAX_LOG_STD)
        log_std_grad = xp.where(is_unclamped, mean_grad * sample.scaled_noise - alpha, 0)
        self._policy.backward(xp.concatenate([mean_grad, log_std_grad])[None] / count)
        self._optimisers["policy"].step(self._parameters["policy"].gradient, self._rate)
        return self._backend.scalar((values * minimum_grad).sum()) / count
