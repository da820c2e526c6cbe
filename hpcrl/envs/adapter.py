"""Checking and adapting other people's environments. Every application's pass through here."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers

from hpcrl.envs.actions import ActionLayout
from hpcrl.envs.masks import MASK_KEY, takes_masks
from hpcrl.runtime.errors import UsageError, say_once

Env = gymnasium.Env[Any, Any]
Step = tuple[Any, Any, bool, bool, dict[str, Any]]

NO_LIMIT = 1e9  # A bound this large stands for infinity, as the largest float32 does.
_ADDED_BY_MAKE = wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker
_OLD_API_FIX = "Port it to gymnasium, or wrap it in shimmy's GymV21CompatibilityV0."


def adapt(env_id: str, env: Env) -> Env:
    """Return what `gymnasium.make` gave, with its answers checked, true bounds, and any mask in `info`."""
    outer: Any = None
    inner = env
    while type(inner) in _ADDED_BY_MAKE:  # They would trip over a bad answer before it could be named.
        outer, inner = inner, inner.env  # type: ignore[attr-defined]
    if outer is None:
        return _Adapter(env_id, env)
    outer.env = _Adapter(env_id, inner)
    return env


def without(env_id: str, env: Env, names: Sequence[str]) -> Env:
    """Return the environment without some parts of its dictionary observation."""
    if not names:
        return env
    parts = _parts(env.observation_space)
    if unknown := [name for name in names if name not in parts]:
        known = f"Its parts are {', '.join(parts)}." if parts else "Leave env.drop out."
        raise UsageError(f"env.drop names {unknown[0]}, which is no part of {env_id}'s observation. {known}")
    if not (kept := [name for name in parts if name not in names]):
        raise UsageError(f"env.drop leaves nothing of {env_id}'s observation. Keep a part.")
    return wrappers.FilterObservation(env, kept)


def for_networks(env_id: str, env: Env, *, may_drop: bool = False) -> Env:
    """Return the environment if its observations have a fixed size, or if `may_drop` the parts that have."""
    space = env.observation_space
    if has_fixed_size(space):
        return env
    unfit = [name for name, part in _parts(space).items() if not has_fixed_size(part)]
    if len(unfit) == len(_parts(space)):
        raise UsageError(f"{env_id} observes {space}, which has no fixed size. Wrap it so that it has.")
    listed = ", ".join(unfit)
    if not may_drop:
        raise UsageError(
            f"{env_id} observes {listed}, which has no fixed size for a network. Wrap it so that it has, or "
            f"if the task can be solved without, set env.drop=[{','.join(unfit)}]."
        )
    say_once(f"warning: the agent does not see {listed} in {env_id}, since a network needs a fixed size.")
    return without(env_id, env, unfit)


def has_fixed_size(space: spaces.Space[Any]) -> bool:
    try:
        return space.is_np_flattenable
    except NotImplementedError:  # A space of the author's own.
        return False


class _Adapter(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env_id: str, env: Env) -> None:
        super().__init__(env)
        self._id = env_id
        self.action_space = with_true_bounds(env.action_space)
        observations = env.observation_space
        self._declared = {"observation_space": observations, "action_space": env.action_space}
        self._observes_mask = isinstance(observations, spaces.Dict) and MASK_KEY in observations.spaces
        method = env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None
        self._action_masks = method if callable(method) else None
        self._moves_mask = self._observes_mask or self._action_masks is not None
        try:
            inspect.signature(env.reset).bind(seed=0, options=None)
        except TypeError as error:
            raise UsageError(f"{env_id}'s reset must take seed and options. {_OLD_API_FIX}") from error

    @property
    def spec(self) -> Any:  # type: ignore[override]
        return self.env.spec  # So that it names no wrapper of ours.

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        answer = self.env.reset(seed=seed, options=options)
        is_pair = isinstance(answer, tuple | list) and len(answer) == 2
        if not (is_pair and isinstance(answer[1], Mapping | None)):
            raise UsageError(f"{self._id}'s reset must return an observation and an info. {_OLD_API_FIX}")
        self._require_declared_spaces()
        observation, info = answer[0], answer[1] or {}
        return observation, self._with_mask(observation, info) if self._moves_mask else info

    def step(self, action: Any) -> Step:
        answer = self.env.step(action)
        if len(answer) != 5:
            raise UsageError(
                f"{self._id}'s step returns {len(answer)} values, and must return observation, reward, "
                f"terminated, truncated and info. {_OLD_API_FIX}"
            )
        observation, reward, terminated, truncated, info = answer
        if not isinstance(reward, float | int):
            reward = self._as_number(reward)
        if self._moves_mask:
            info = self._with_mask(observation, info, is_over=terminated or truncated)
        return observation, reward, terminated, truncated, info

    def _require_declared_spaces(self) -> None:
        for name, declared in self._declared.items():
            space = getattr(self.env, name)
            if space is not declared and _size(space) != _size(declared):
                raise UsageError(
                    f"{self._id}'s reset changed the shape of its {name} from {_size(declared)} to "
                    f"{_size(space)}. Networks are built before that, so set the spaces in its constructor."
                )

    def _as_number(self, reward: Any) -> float:
        try:
            return float(np.asarray(reward).item())
        except (TypeError, ValueError) as error:
            raise UsageError(
                f"{self._id} gave the reward {reward!r}, which must be one number. Wrap it so that it is."
            ) from error

    def _with_mask(self, observation: Any, info: dict[str, Any], *, is_over: bool = False) -> dict[str, Any]:
        if MASK_KEY in info:
            return info
        if self._observes_mask:
            return {**info, MASK_KEY: observation[MASK_KEY]}
        if is_over:  # Nothing is allowed, and the method may have no state left to answer from.
            size = ActionLayout.of(self.action_space).mask_size if takes_masks(self.action_space) else 0
            return {**info, MASK_KEY: np.zeros(size, np.bool_)}
        assert self._action_masks
        return {**info, MASK_KEY: self._action_masks()}


def with_true_bounds(space: spaces.Space[Any]) -> spaces.Space[Any]:
    if not (isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating)):
        return space
    low = np.where(space.low <= -NO_LIMIT, -np.inf, space.low)
    high = np.where(space.high >= NO_LIMIT, np.inf, space.high)
    if (low == space.low).all() and (high == space.high).all():
        return space
    return spaces.Box(low, high, space.shape, space.dtype.type)


def _parts(space: spaces.Space[Any]) -> Mapping[str, spaces.Space[Any]]:
    return space.spaces if isinstance(space, spaces.Dict) else {}


def _size(space: spaces.Space[Any]) -> Any:
    """Return what a network depends on in a space. Its bounds may change."""
    if isinstance(space, spaces.Dict):
        return {name: _size(part) for name, part in space.spaces.items()}
    if isinstance(space, spaces.Box):
        return space.shape
    return spaces.flatdim(space) if has_fixed_size(space) else None
