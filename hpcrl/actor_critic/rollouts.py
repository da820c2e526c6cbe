"""Playing many games against one network, a few steps at a time."""

from typing import Any

import numpy as np

from hpcrl.actor_critic.config import ActorSettings
from hpcrl.actor_critic.games import Games
from hpcrl.actor_critic.model import Model
from hpcrl.actor_critic.protocol import Rollout
from hpcrl.actor_critic.sampling import sample_actions
from hpcrl.envs.atari import SEED_LIMIT, LostLives
from hpcrl.runtime.store.storage import Tree


class Player:
    """Keeps what carries over from one rollout to the next."""

    def __init__(
        self,
        games: Games,
        model: Model,
        settings: ActorSettings,
        rng: np.random.Generator,
        *,
        episodic_life: bool = False,
    ) -> None:
        self._games, self._model, self._settings, self._rng = games, model, settings, rng
        count, space = games.num_envs, model.spaces.observation
        self._observations = np.empty((settings.rollout + 1, count, *space.shape), space.dtype)
        self._observations[-1], info = games.reset(seed=int(rng.integers(SEED_LIMIT - count)))
        self._lost_lives = LostLives(info) if episodic_life else None
        self._ended = np.zeros(count, np.bool_)
        self._returns, self._lengths = np.zeros(count), np.zeros(count, np.int64)

    def play(self, number: int, version: int) -> tuple[Rollout, list[tuple[float, int]]]:
        """Return a rollout, which the next call overwrites, and the true return and length of each
        episode that ended in it."""
        settings, observations = self._settings, self._observations
        shape = settings.rollout, self._games.num_envs
        actions, first_action = np.empty(shape, np.int64), self._model.spaces.action.start
        behaviour, rewards = np.empty(shape, np.float32), np.empty(shape, np.float32)
        terminated, valid = np.empty(shape, np.bool_), np.empty(shape, np.bool_)
        episodes: list[tuple[float, int]] = []
        observations[0] = observations[-1]
        for t, uniforms in enumerate(self._rng.random(shape)):
            logits = self._model.logits(observations[t])
            actions[t], behaviour[t] = sample_actions(logits, uniforms, settings.epsilon, settings.greedy)
            step = self._games.step(actions[t] + first_action)
            observations[t + 1], rewards[t], terminated[t], truncated, info = step
            valid[t] = ~self._ended
            self._ended = terminated[t] | truncated
            if self._lost_lives:
                terminated[t] |= self._lost_lives.after_step(info)
            self._returns += rewards[t]
            self._lengths += valid[t]
            if self._ended.any():
                ended = self._ended
                episodes += zip(self._returns[ended].tolist(), self._lengths[ended].tolist(), strict=True)
                self._returns[ended] = self._lengths[ended] = 0
        rollout = Rollout(number, version, observations, actions, behaviour, rewards, terminated, valid)
        return rollout, episodes

    def state(self) -> Tree:
        arrays = {"ended": self._ended, "returns": self._returns, "lengths": self._lengths}
        return {"observations": self._observations[-1], "rng": self._rng.bit_generator.state, **arrays}

    def restore(self, state: dict[str, Any]) -> None:
        self._observations[-1], self._rng.bit_generator.state = state["observations"], state["rng"]
        self._ended, self._returns, self._lengths = state["ended"], state["returns"], state["lengths"]
