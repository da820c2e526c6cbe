"""Action masks: which of its discrete actions an environment allows now."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from hpcrl.runtime.errors import UsageError

MASK_KEY = "action_mask"  # In `info`, where the adapter also puts masks from elsewhere.

Masks = NDArray[np.bool_]  # [B, actions]. A MultiDiscrete space has those of its choices side by side.


def has_masks(env: gymnasium.Env[Any, Any]) -> bool:
    """Tell whether an environment gives a mask at its start. This resets it."""
    return takes_masks(env.action_space) and env.reset(seed=0)[1].get(MASK_KEY) is not None


def takes_masks(actions: spaces.Space[Any]) -> bool:
    return isinstance(actions, spaces.Discrete | spaces.MultiDiscrete)


def as_masks(given: Sequence[Any], actions: spaces.Space[Any], source: str) -> Masks:
    """Return B masks as one array, or name their `source` in an error. None allows every action."""
    if not takes_masks(actions):
        raise UsageError(f"{source} gave an action mask, and the actions {actions} are not discrete.")
    size = spaces.flatdim(actions)
    masks = np.ones((len(given), size), np.bool_)
    for row, mask in enumerate(given):
        if mask is None:
            continue
        if isinstance(actions, spaces.MultiDiscrete) and isinstance(mask, tuple):  # As `sample` takes it.
            mask = np.hstack(mask)
        if np.size(mask) != size:
            raise UsageError(f"{source} gave an action mask of {np.size(mask)} values, for {size} actions.")
        masks[row] = np.ravel(mask)
    counts = actions.nvec.ravel() if isinstance(actions, spaces.MultiDiscrete) else np.array([size])
    if not np.logical_or.reduceat(masks, counts.cumsum() - counts, axis=1).all():
        raise UsageError(f"{source} gave an action mask that allows nothing, in an episode that goes on.")
    return masks


class LatestMasks:
    """The observation that each of some environments gave last, with its mask, while its episode goes on."""

    def __init__(self) -> None:
        self._latest: dict[object, tuple[Any, Any]] = {}

    def follow(self, env: gymnasium.Env[Any, Any]) -> gymnasium.Env[Any, Any]:
        """Return the environment in a wrapper that reports here."""
        return _Followed(env, self._latest)

    def find(self, observation: Any, actions: spaces.Space[Any]) -> Masks | None:
        """Return the mask [1, actions] that came with this very object, or None if that is not certain.

        An equal observation will not do, since it may be another environment's, with another mask.
        """
        given = [mask for latest, mask in self._latest.values() if latest is observation]
        if not given:
            return None
        masks = as_masks(given, actions, "the environment")
        return masks[:1] if (masks == masks[0]).all() else None  # All small integers are one object.


class _Followed(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: gymnasium.Env[Any, Any], latest: dict[object, tuple[Any, Any]]) -> None:
        super().__init__(env)
        self._latest, self._key = latest, object()

    @property
    def spec(self) -> Any:  # type: ignore[override]
        return self.env.spec  # So that it names no wrapper of ours.

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._latest[self._key] = observation, info.get(MASK_KEY)
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._latest[self._key] = observation, info.get(MASK_KEY)
        if terminated or truncated:
            del self._latest[self._key]
        return observation, reward, terminated, truncated, info

    def close(self) -> None:
        self._latest.pop(self._key, None)
        self.env.close()
