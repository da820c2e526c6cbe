"""Collecting rollouts: a few steps at a time of many environments, with one network call a step."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hpcrl.actor_critic.config import ActorSettings
from hpcrl.actor_critic.policy import CategoricalPolicy
from hpcrl.envs.atari import SEED_LIMIT, LostLives
from hpcrl.envs.batch import VectorEnvs
from hpcrl.envs.spaces import Spaces
from hpcrl.rl.episodes import Episode
from hpcrl.rl.inference import Inference
from hpcrl.rl.rollouts import EnvRunner
from hpcrl.runtime.memory import require_memory
from hpcrl.runtime.store.storage import Tree


@dataclass(frozen=True)
class Rollout:
    """T steps of B environments, as an actor sends them to its trainer. Checkpoints store these names."""

    number: int  # Its place among all the rollouts that the trainer is sent.
    version: int  # Of the weights that collected it.
    observations: NDArray[Any]  # [T + 1, B, ...]; the last row opens the next rollout.
    actions: NDArray[np.int64]  # [T, B], like the rest.
    behaviour: NDArray[np.float32]  # The behaviour policy's probability of the action.
    rewards: NDArray[np.float32]
    terminated: NDArray[np.bool_]
    valid: NDArray[np.bool_]  # False where the step only reset its environment.


class RolloutCollector:
    """Collects consecutive rollouts. With `episodic_life`, a lost Atari life counts as `terminated`."""

    def __init__(
        self,
        envs: VectorEnvs,
        inference: Inference,
        settings: ActorSettings,
        rng: np.random.Generator,
        *,
        episodic_life: bool = False,
    ) -> None:
        self._envs, self._rng = envs, rng
        self._policy = CategoricalPolicy(inference, settings.epsilon, settings.greedy)
        first_seed = int(rng.integers(SEED_LIMIT - len(envs)))
        self._runner = EnvRunner(envs, range(first_seed, first_seed + len(envs)))
        self._lost_lives = LostLives(envs.infos) if episodic_life else None
        shape = (settings.rollout + 1, len(envs), *envs.spaces.input_shape)
        self._observations = np.empty(shape, envs.spaces.input_type)

    def collect(self, number: int, version: int) -> tuple[Rollout, list[Episode]]:
        """Return a rollout, which the next call overwrites, and the episodes that ended in it."""
        observations = self._observations
        shape = len(observations) - 1, len(self._envs)
        actions, log_probs = np.empty(shape, np.int64), np.empty(shape)
        rewards = np.empty(shape, np.float32)
        terminated, first = np.empty(shape, np.bool_), np.empty(shape, np.bool_)
        episodes = []
        observations[0] = self._runner.observations
        for t in range(len(actions)):
            actions[t], log_probs[t], _ = self._policy.act(observations[t], None, self._rng)
            observations[t + 1], rewards[t], terminated[t], _, first[t], ended = self._runner.step(actions[t])
            if self._lost_lives:
                terminated[t] |= self._lost_lives.after_step(self._envs.infos)
            episodes += ended
        behaviour_probs = np.exp(log_probs).astype(np.float32)
        rollout = Rollout(
            number, version, observations, actions, behaviour_probs, rewards, terminated, ~first
        )
        return rollout, episodes

    def state(self) -> Tree:
        return self._runner.state() | {"rng": self._rng.bit_generator.state}

    def restore(self, state: Tree) -> None:
        self._runner.restore(state)
        self._rng.bit_generator.state = state["rng"]


def require_memory_for(rollouts: int, envs: int, spaces: Spaces, settings: ActorSettings) -> None:
    """Refuse a batch that memory cannot hold, once as floats for the network and four times in transit."""
    steps = settings.rollout
    numbers = rollouts * envs * (steps + 1) * math.prod(spaces.input_shape)
    needed = numbers * (4 + 4 * np.dtype(spaces.input_type).itemsize)
    require_memory(needed, f"a batch of {rollouts} x actor.games={envs} x actor.rollout={steps}")
