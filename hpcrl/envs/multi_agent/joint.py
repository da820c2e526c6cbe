"""Agents that always move together, as one gymnasium environment. A simulator's are played so."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Tuple

from hpcrl.envs.closing import closing_on_error
from hpcrl.envs.masks import MASK_KEY
from hpcrl.envs.multi_agent.game import Game, ParallelGame
from hpcrl.envs.parts import Space
from hpcrl.runtime.errors import UsageError

AGENTS_KEY = "agents"  # In `metadata`: their names, and one agent's observation space and action space.
REWARDS_KEY = "agent_rewards"  # In `info`: an array with each agent's. The step's reward is their mean.
RULE = "A simulator's agents must have the same spaces, move together, and stay for the whole episode."


def agents_metadata(names: Sequence[str], observations: Space, actions: Space) -> dict[str, Any]:
    return {AGENTS_KEY: (list(names), observations, actions)}


class JointEnv(gymnasium.Env[Any, Any]):
    """Observations, actions and masks are tuples, with an entry for each agent."""

    def __init__(self, game: Game) -> None:
        self._game, self._count = game, len(game.names)
        observations, actions = game.observation_spaces[0], game.action_spaces[0]
        with closing_on_error(game):
            if not isinstance(game, ParallelGame):
                raise UsageError(f"{game.id} has no parallel_env(). {RULE}")
            pairs = zip(game.observation_spaces, game.action_spaces, strict=True)
            if any(pair != (observations, actions) for pair in pairs):
                raise UsageError(f"{game.id}'s agents have different spaces. {RULE}")
        self.observation_space = Tuple([observations] * self._count)
        self.action_space = Tuple([actions] * self._count)
        names = [str(name) for name in game.names]
        self.metadata = dict(getattr(game.env, "metadata", {})) | agents_metadata(
            names, observations, actions
        )
        self.render_mode = getattr(game.env, "render_mode", None)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        super().reset(seed=seed)
        self._game.reset(int(self.np_random.integers(2**30)) if seed is None else seed)
        return self._observe()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        game, rewards = self._game, np.zeros(self._count)
        game.step([action[agent] for agent, *_ in game.movers])
        for agent, reward in game.rewards:
            rewards[agent] += reward
        last = dict(game.leavers)
        is_truncated = [observation is not None for observation in last.values()]
        if game.movers:
            self._last, info = self._observe()
        elif len(set(is_truncated)) > 1:
            raise UsageError(f"{game.id} terminated some agents and truncated others. {RULE}")
        else:
            info = mean_info(game.infos)
            self._last = tuple(map(last.get, range(self._count))) if any(is_truncated) else self._last
        terminated = not game.movers and not any(is_truncated)
        return self._last, rewards.mean(), terminated, any(is_truncated), info | {REWARDS_KEY: rewards}

    def render(self) -> Any:
        return self._game.env.render()

    def close(self) -> None:
        self._game.close()

    def _observe(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        game = self._game
        if len(game.movers) < self._count:
            raise UsageError(f"only {len(game.movers)} of {game.id}'s {self._count} agents take part. {RULE}")
        _, self._last, masks = zip(*sorted(game.movers, key=lambda mover: mover[0]), strict=True)
        has_masks = any(mask is not None for mask in masks)
        return self._last, mean_info(game.infos) | ({MASK_KEY: masks} if has_masks else {})


def mean_info(infos: Mapping[Any, Any]) -> dict[str, Any]:
    """Return one `info` for all agents. A number is the mean over those that have it."""
    values: dict[str, list[Any]] = {}
    for info in infos.values():
        for key, value in info.items() if isinstance(info, Mapping) else ():
            values.setdefault(key, []).append(value)
    values.pop(MASK_KEY, None)
    is_number = {
        key: all(isinstance(one, int | float | np.number | np.bool_) for one in own)
        for key, own in values.items()
    }
    return {key: float(np.mean(own)) if is_number[key] else own[0] for key, own in values.items()}
