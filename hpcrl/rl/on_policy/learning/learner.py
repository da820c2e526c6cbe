"""Turning rollouts into gradients, by the method that `learning.method` names.

PPO (Schulman et al. 2017, arXiv:1707.06347) clips around the policy as it is when a batch arrives, and weighs
advantages by that policy's probability over the actor's (Hilton et al. 2022, arXiv:2110.00641). With no lag
that is plain PPO.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, SupportsFloat

import numpy as np
from gymnasium.spaces import Discrete
from numpy.typing import NDArray

from hpcrl.envs.spaces import Spaces
from hpcrl.nn.arrays import Floats
from hpcrl.rl.learning.normaliser import REWARD_SCALE
from hpcrl.rl.lookup import look_up
from hpcrl.rl.model import Model
from hpcrl.rl.on_policy.learning import returns
from hpcrl.rl.on_policy.learning.magnet import Magnet
from hpcrl.rl.on_policy.learning.objective import (
    ADVANTAGE,
    Q_TERMS,
    TERMS,
    WEIGHT,
    Experience,
    Objective,
    Optimised,
)
from hpcrl.rl.on_policy.rollouts import Rollout
from hpcrl.rl.on_policy.settings import LearningSettings
from hpcrl.runtime.errors import UsageError

Statistics = Mapping[str, SupportsFloat]

METHODS = "ppo", "pqn", "vtrace", "capped"
LARGEST_WEIGHT = 2.0  # Of PPO's importance ratios.
LARGEST_LOG_RATIO = 20.0  # Every cap lies far below it, and float32 overflows not far above.


class Learner:
    """`training` holds the network, and takes the optimiser's steps.

    device, threads: where it runs. A `compiled` one needs a model that `networks.compiled.suits`.
    by_minibatch: PPO standardises advantages within each minibatch, and not within the batch.
    """

    def __init__(
        self,
        model: Model,
        settings: LearningSettings,
        *,
        compiled: bool,
        device: str = "cpu",
        threads: int = 1,
        by_minibatch: bool = False,
    ) -> None:
        self._settings, self._by_minibatch, self._spaces = settings, by_minibatch, model.spaces
        self._own_method, self._q_training, is_one_step = None, None, not settings.has_minibatches
        if not settings.has_own_method:
            look_up("learning.method", settings.method, dict.fromkeys(METHODS))
        if settings.method == "pqn":
            require_one_choice(model.spaces)
        objective = Objective(settings.clip, settings.entropy_weight, settings.value_weight, is_one_step)
        self.magnet: Magnet | None = None  # With one, PPO's loss has the divergence from its policy.
        self.training: Optimised
        if compiled:
            from hpcrl.rl.on_policy.learning.compiled import CompiledTraining

            self.training = CompiledTraining(model, objective, settings.adam_epsilon)
        else:
            from hpcrl.nn.optim import torch_device
            from hpcrl.rl.on_policy.learning.own_method import OwnMethod
            from hpcrl.rl.on_policy.learning.plain import TorchTraining
            from hpcrl.rl.on_policy.learning.pqn import QTraining

            kind = QTraining if settings.method == "pqn" else TorchTraining
            self.training = kind(model, objective, settings.adam_epsilon, torch_device(device, threads))
            self._own_method = OwnMethod(self.training, settings) if settings.has_own_method else None
            self._q_training = self.training if isinstance(self.training, QTraining) else None

    def gradients(
        self,
        rollouts: Sequence[Rollout],
        share: float,
        minibatches: int,
        make_rng: Callable[[], np.random.Generator],
    ) -> Iterator[Statistics]:
        """Add `share` of each gradient that the method takes from a batch, and yield its statistics.

        Call `step` after each. Their number depends on the settings alone, so trainers stay together.
        """
        settings, experience = self._settings, self._experience(rollouts)
        reward_scale = np.float32(settings.reward_scale) * self.training.normalisation[REWARD_SCALE]
        rewards, behaviour = _joined(rollouts, "rewards") * reward_scale, _joined(rollouts, "log_probs")
        discounts, valid = ~_joined(rollouts, "terminated") * np.float32(settings.discount), experience.valid
        if self._own_method:
            yield self._own_method.add_gradient(experience, behaviour, rewards, discounts, share)
            return
        if self._q_training:
            self._q_training.hold(experience)
            targets = np.array([rewards, discounts, discounts * settings.gae_lambda, valid], np.float32)
            yield from self._minibatch_gradients(targets, True, share, minibatches, make_rng())
            return
        log_probs, values = self.training.evaluate(experience, for_one_step=not settings.has_minibatches)
        steps = returns.Trajectories(rewards, discounts, values, valid)
        ratios = np.exp(np.minimum(log_probs - behaviour, LARGEST_LOG_RATIO))
        if settings.has_minibatches:
            value_targets, advantages = returns.gae(steps, settings.gae_lambda)
            if not self._by_minibatch:
                advantages[valid] = standardised(advantages[valid])
            if self.magnet and settings.magnet_weight:
                advantages += settings.magnet_weight * (self.magnet.log_probs(experience) - log_probs)
            advantages *= np.minimum(ratios, LARGEST_WEIGHT)
            targets = np.stack([log_probs, advantages, value_targets, valid], dtype=np.float32)
            is_recurrent = experience.memory is not None
            yield from self._minibatch_gradients(targets, is_recurrent, share, minibatches, make_rng())
            return
        if settings.method == "vtrace":
            value_targets, advantages = returns.vtrace(steps, ratios, settings.rho_cap, settings.trace_cap)
        else:
            value_targets, advantages = returns.capped(steps, ratios, settings.ratio_cap)
        targets = np.array([log_probs, advantages, value_targets, valid], np.float32).reshape(4, -1)
        # These methods' papers sum over a rollout's steps.
        yield self._add_gradient(None, targets, share, divisor=valid.shape[1], terms=TERMS[:3])

    def follow_schedule(self, progress: float) -> None:
        """Set the entropy's weight for this fraction of the run's budget. It falls geometrically."""
        settings = self._settings
        self.training.set_entropy_weight(settings.entropy_weight * settings.final_entropy_share**progress)

    def step(self, progress: float) -> dict[str, float]:
        """Apply the gradient, at the learning rate for this fraction of the run's budget."""
        settings = self._settings
        rate = settings.rate * (1 - (1 - settings.final_rate_share) * progress)
        return {"gradient_norm": self.training.step(rate, settings.max_gradient_norm), "learning_rate": rate}

    def _minibatch_gradients(
        self, targets: Floats, by_rollout: bool, share: float, minibatches: int, rng: np.random.Generator
    ) -> Iterator[Statistics]:
        """Go through each epoch in a new order. `by_rollout`, a minibatch has whole rollouts."""
        targets = targets if by_rollout else targets.reshape(4, -1)
        terms = Q_TERMS if self._settings.method == "pqn" else TERMS
        for _ in range(self._settings.epochs):
            for chosen in np.array_split(rng.permutation(targets.shape[-1]), minibatches):
                own = targets.take(chosen, -1).reshape(4, -1)
                if self._by_minibatch:
                    valid = own[WEIGHT] > 0
                    own[ADVANTAGE, valid] = standardised(own[ADVANTAGE, valid])
                yield self._add_gradient(chosen, own, share, terms=terms) if len(chosen) else {}

    def _add_gradient(
        self,
        chosen: NDArray[np.int64] | None,
        targets: Floats,
        share: float,
        divisor: int | None = None,
        terms: Sequence[str] = TERMS,
    ) -> Statistics:
        """Add `share` of the valid steps' summed loss over `divisor`, or else of their mean loss."""
        count = max(1, int(np.count_nonzero(targets[WEIGHT])))
        targets[WEIGHT] *= share / (divisor or count)
        return dict(zip(terms, self.training.add_gradient(chosen, targets), strict=False))

    def _experience(self, rollouts: Sequence[Rollout]) -> Experience:
        masks = None
        if any(rollout.masks is not None for rollout in rollouts):
            free = np.ones((*rollouts[0].valid.shape, self._spaces.layout.mask_size), np.bool_)
            masks = np.concatenate([free if one.masks is None else one.masks for one in rollouts], 1)
        observations, frames = self._observations(rollouts)
        actions, valid = _joined(rollouts, "actions"), _joined(rollouts, "valid")
        return Experience(observations, actions, valid, masks, _joined(rollouts, "memory", axis=0), frames)

    def _observations(self, rollouts: Sequence[Rollout]) -> tuple[NDArray[Any], NDArray[Any] | None]:
        """Return the batch's `observations` and `frames`, which stay apart only for minibatches."""
        sizes = [len(rollout.frames) for rollout in rollouts if rollout.frames is not None]
        if not sizes:
            return _joined(rollouts, "observations"), None
        if not self._settings.has_minibatches or len(sizes) < len(rollouts):
            return np.concatenate([one.observed(slice(None), self._spaces) for one in rollouts], 1), None
        firsts = np.cumsum(sizes) - sizes
        numbers = [one.observations + first for one, first in zip(rollouts, firsts, strict=True)]
        return np.concatenate(numbers, 1), _joined(rollouts, "frames", axis=0)


def require_one_choice(spaces: Spaces) -> None:
    if not isinstance(spaces.action, Discrete):
        raise UsageError(
            f"learning.method=pqn needs Discrete actions, and these are {spaces.action}. Use ppo."
        )


def standardised(advantages: Floats) -> Floats:
    """Return advantages [N] with mean 0 and deviation 1. Fewer than two stay as they are."""
    count = len(advantages)
    if count < 2:
        return advantages
    centred = advantages - advantages.sum() / count
    return centred / (np.sqrt((centred * centred).sum() / (count - 1)) + 1e-8)


def _joined(rollouts: Sequence[Rollout], field: str, axis: int = 1) -> Any:
    parts = [getattr(rollout, field) for rollout in rollouts]
    return np.concatenate(parts, axis) if len(parts) > 1 and parts[0] is not None else parts[0]
