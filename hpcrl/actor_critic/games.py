"""The games as the actor-critic sees them: arrays in, and actions that count from 0 out."""

from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import VectorEnv

from hpcrl.actor_critic.config import EnvSettings
from hpcrl.envs import construction
from hpcrl.envs.strategy import STRATEGY_ID
from hpcrl.runtime.errors import UsageError, close_or_warn
from hpcrl.runtime.settings.yaml_text import show
from hpcrl.runtime.store.storage import Tree

Games = VectorEnv[Any, Any, Any]


@dataclass(frozen=True)
class Spaces:
    """All that a network knows of its game. It is saved with the weights, so loading makes no game."""

    observation: Box
    action: Discrete

    @classmethod
    def of(cls, games: Games) -> "Spaces":
        observation, action = games.single_observation_space, games.single_action_space
        assert isinstance(observation, Box) and isinstance(action, Discrete)
        dtype: Any = np.uint8 if observation.dtype == np.uint8 else np.float32
        with np.errstate(over="ignore"):
            low, high = observation.low.astype(dtype), observation.high.astype(dtype)
        return cls(Box(low, high, dtype=dtype), Discrete(int(action.n), start=int(action.start)))

    @classmethod
    def from_tree(cls, tree: Tree) -> "Spaces":
        observation = Box(tree["low"], tree["high"], dtype=tree["low"].dtype)
        return cls(observation, Discrete(tree["actions"], start=tree["first_action"]))

    def tree(self) -> Tree:
        actions = {"actions": int(self.action.n), "first_action": int(self.action.start)}
        return {"low": self.observation.low, "high": self.observation.high, **actions}

    def require_same(self, other: "Spaces", *, source: str, fix: str) -> None:
        if str(self) != str(other):
            raise UsageError(f"{source} was trained on {self}, and this game has {other}. {fix}")

    def __str__(self) -> str:
        shape, dtype = list(self.observation.shape), self.observation.dtype
        return f"{dtype} observations {shape} and {self.action.n} actions"


def is_strategy(env: EnvSettings) -> bool:
    return construction.find_spec(env.id).id == STRATEGY_ID


def make_games(env: EnvSettings, count: int, *, threads: int = 1, training: bool = False) -> Games:
    """Return games with true rewards, whose observations are one array each."""
    options = dict(env.options)
    if construction.is_atari(env.id):
        options.setdefault("threads", threads)
    elif is_strategy(env):
        if "curriculum" in options:
            raise UsageError("env.options would give evaluations the curriculum too. Set env.curriculum.")
        options["curriculum"] = env.curriculum if training else 0
    try:
        games = construction.make_vector_env(env.id, count, **options)
    except (TypeError, ValueError, KeyError) as error:
        if not env.options or isinstance(error, UsageError):
            raise
        reason = str(error).partition(" was raised from")[0]
        raise UsageError(f"env.options={show(env.options)} does not suit {env.id}: {reason}.") from error
    if not isinstance(games.single_action_space, Discrete):
        raise UsageError(
            f"env.id={env.id} has the actions {games.single_action_space}, and the actor-critic needs "
            "Discrete ones. Choose another task."
        )
    if _needs_flattening(env, games.single_observation_space):
        return gymnasium.wrappers.vector.FlattenObservation(games)
    return games


def make_one_game(env: EnvSettings, **options: Any) -> gymnasium.Env[Any, Any]:
    game = construction.make_env(env.id, **(env.options | options))
    flatten = _needs_flattening(env, game.observation_space)
    return gymnasium.wrappers.FlattenObservation(game) if flatten else game


def spaces_of(env: EnvSettings) -> Spaces:
    games = make_games(env, 1)
    close_or_warn(games)
    return Spaces.of(games)


def _needs_flattening(env: EnvSettings, space: gymnasium.Space[Any]) -> bool:
    if not space.is_np_flattenable:
        raise UsageError(
            f"env.id={env.id} observes {space}, which has no fixed size. Wrap it so that it has."
        )
    return not isinstance(space, Box) or not space.shape
