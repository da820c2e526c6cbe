"""Collecting rollouts: a few steps at a time of many environments, with one network call a step."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hpcrl.envs.atari import SEED_LIMIT
from hpcrl.envs.atari.lives import LostLives
from hpcrl.envs.batch import EnvBatch, VectorEnvs
from hpcrl.envs.masks import Masks
from hpcrl.envs.spaces import Spaces
from hpcrl.nn.arrays import Floats
from hpcrl.rl.episodes import Episode
from hpcrl.rl.info import InfoLog
from hpcrl.rl.learning.moments import DiscountedReturns
from hpcrl.rl.learning.penalty import FailurePenalty
from hpcrl.rl.on_policy.observations import StackedObservations, WholeObservations
from hpcrl.rl.on_policy.policy import Policy
from hpcrl.rl.rollouts import EnvRunner
from hpcrl.runtime.memory import require_memory
from hpcrl.runtime.store.storage import Tree
from hpcrl.runtime.world import Steps

STEPS_PER_TURN = 64  # A longer rollout lets the rank's other roles work meanwhile.


@dataclass(frozen=True)
class Rollout:
    """T steps of B environments, as an actor sends them to its trainer. Checkpoints store these names."""

    number: int  # Its place among all the rollouts that the trainer is sent.
    version: int  # Of the weights that collected it.
    observations: NDArray[Any]  # [T + 1, B, ...]; the last row opens the next rollout.
    actions: Floats  # [T, B, components]
    log_probs: Floats  # [T, B], like the next three. Under the policy that took the actions.
    rewards: NDArray[np.float32]
    terminated: NDArray[np.bool_]
    valid: NDArray[np.bool_]  # False where the step only reset its environment.
    masks: Masks | None = None  # [T, B, entries]
    memory: NDArray[np.float32] | None = None  # [B, width] before the first step
    return_moments: NDArray[np.float64] | None = None  # For `reward_scale`.
    frames: NDArray[Any] | None = None  # [F, numbers]. With them, an observation is its frames' places here.

    @property
    def steps(self) -> int:
        return int(np.count_nonzero(self.valid))

    def observed(self, steps: slice, spaces: Spaces) -> NDArray[Any]:
        """Return the whole observations [steps, B, ...]."""
        rows = self.observations[steps]
        return (
            rows if self.frames is None else self.frames[rows].reshape(*rows.shape[:2], *spaces.input_shape)
        )


class RolloutCollector:
    """Collects consecutive rollouts.

    frames: the frames that an observation stacks on its first axis. Each is kept once.
    episodic_life: a lost Atari life counts as `terminated`.
    clip_rewards: rewards are clipped to +-1.
    discount: that of the returns whose moments a rollout carries. None leaves them out.
    log: gives the episodes their `info`.
    """

    def __init__(
        self,
        envs: EnvBatch,
        policy: Policy,
        steps: int,
        rng: np.random.Generator,
        *,
        frames: int = 1,
        episodic_life: bool = False,
        clip_rewards: bool = False,
        discount: float | None = None,
        log: InfoLog | None = None,
        penalty: FailurePenalty | None = None,
    ) -> None:
        self._envs, self._rng, self._clips_rewards = envs, rng, clip_rewards
        self._policy, self._steps = policy, steps
        first_seed = int(rng.integers(SEED_LIMIT - len(envs)))
        self._runner = EnvRunner(envs, range(first_seed, first_seed + len(envs)), log, penalty)
        self._lost_lives = LostLives(envs.infos) if episodic_life and isinstance(envs, VectorEnvs) else None
        self._returns = None if discount is None else DiscountedReturns(len(envs), discount)
        self._memory = policy.blank_memory(len(envs))
        first = self._runner.observations
        self._observations = (
            StackedObservations(steps + 1, first, frames)
            if frames > 1
            else WholeObservations(steps + 1, first)
        )

    def collect(self, number: int, version: int) -> Steps[tuple[Rollout, list[Episode]]]:
        """Return a rollout, which the next call overwrites, and the episodes that ended in it."""
        envs: Any = self._envs
        observations, first_memory = self._observations, self._memory
        shape = self._steps, len(envs)
        log_probs, rewards = np.empty(shape, np.float32), np.empty(shape, np.float32)
        terminated, first = np.empty(shape, np.bool_), np.empty(shape, np.bool_)
        episodes, actions, masks = [], [], []
        observations.put(0, self._runner.observations)
        for t in range(len(rewards)):
            if t and t % STEPS_PER_TURN == 0:
                yield None
            masks.append(envs.masks())
            taken, log_probs[t], for_envs, memory = self._policy.sample(
                self._runner.observations, self._memory, self._rng, masks[t]
            )
            actions.append(taken)
            seen, rewards[t], terminated[t], _, first[t], ended = self._runner.step(for_envs)
            observations.put(t + 1, seen)
            if memory is not None:
                self._memory = memory * ~first[t, :, None]
            if self._lost_lives:
                terminated[t] |= self._lost_lives.after_step(envs.infos)
            episodes += ended
        if self._clips_rewards:
            rewards = rewards.clip(-1, 1)
        rows, frames = observations.arrays()
        steps = rows, np.array(actions), log_probs, rewards, terminated, ~first
        moments = self._returns.moments(rewards, terminated | self._ends(first)) if self._returns else None
        return Rollout(number, version, *steps, _stacked(masks), first_memory, moments, frames), episodes

    def _ends(self, first: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Return where episodes ended: one step before those that only began the next."""
        return np.vstack([first[1:], self._runner.ended])

    def state(self) -> Tree:
        carried = {"memory": self._memory, "discounted": self._returns.returns if self._returns else None}
        return self._runner.state() | carried | {"rng": self._rng.bit_generator.state}

    def restore(self, state: Tree) -> None:
        self._runner.restore(state)
        self._rng.bit_generator.state = state["rng"]
        self._memory = state["memory"]
        if self._returns:
            self._returns.returns = state["discounted"]


def _stacked(masks: list[Masks | None]) -> Masks | None:
    some = next((mask for mask in masks if mask is not None), None)
    return None if some is None else np.stack([np.ones_like(some) if m is None else m for m in masks])


def require_memory_for(rollouts: int, envs: int, steps: int, spaces: Spaces) -> None:
    """Refuse a batch that memory cannot hold, once as floats for the network and four times in transit."""
    numbers = rollouts * envs * (steps + 1) * math.prod(spaces.input_shape)
    needed = numbers * (4 + 4 * np.dtype(spaces.input_type).itemsize)
    require_memory(needed, f"a batch of {rollouts} x {envs} environments x a rollout of {steps} steps")
