"""Action masks: which of its discrete actions an environment allows now."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from hpcrl.envs.actions import ActionLayout
from hpcrl.envs.parts import leaves
from hpcrl.runtime.errors import UsageError

MASK_KEY = "action_mask"  # In `info`, where the adapter also puts masks from elsewhere.

Masks = NDArray[np.bool_]  # [B, entries]: those of each choice side by side, and off and on for a switch.


def has_masks(env: gymnasium.Env[Any, Any]) -> bool:
    """Tell whether an environment gives a mask at its start. This may reset it."""
    if description := getattr(env.unwrapped, "simulator_description", None):
        return description.masked
    return takes_masks(env.action_space) and env.reset(seed=0)[1].get(MASK_KEY) is not None


def takes_masks(actions: spaces.Space[Any]) -> bool:
    discrete = spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
    return any(isinstance(space, discrete) for _, space in leaves(actions))


def as_masks(given: Sequence[Any], layout: ActionLayout, source: str) -> Masks:
    """Return B masks as one array, or name their `source` in an error. None allows every action.

    A mask is flat, or is made like those that the action space's `sample` takes.
    """
    if not layout.mask_size:
        raise UsageError(f"{source} gave an action mask, and the actions {layout.space} are not discrete.")
    masks = np.ones((len(given), layout.mask_size), np.bool_)
    for row, mask in enumerate(given):
        if mask is None:
            continue
        try:
            entries = _entries(mask, layout.space)
        except (TypeError, ValueError, KeyError) as error:
            raise UsageError(f"{source} gave an action mask that does not fit {layout.space}.") from error
        if len(entries) != layout.mask_size:
            raise UsageError(
                f"{source} gave an action mask of {len(entries)} values, for {layout.mask_size} actions."
            )
        masks[row] = entries
    if not np.logical_or.reduceat(masks, layout.mask_starts, axis=1).all():
        raise UsageError(f"{source} gave an action mask that allows nothing, in an episode that goes on.")
    return masks


def _entries(mask: Any, space: spaces.Space[Any]) -> NDArray[Any]:
    if mask is None or isinstance(space, spaces.Box):
        return np.ones(ActionLayout.of(space).mask_size, np.bool_)
    if isinstance(space, spaces.Dict) and isinstance(mask, Mapping):
        if mask.keys() - space.keys():
            raise KeyError(mask.keys() - space.keys())
        return _joined([mask.get(key) for key in space], space.values())
    is_nested = isinstance(mask, tuple | list) and not all(map(np.isscalar, mask))
    if is_nested and isinstance(space, spaces.Tuple):
        return _joined(mask, space)
    if is_nested and isinstance(space, spaces.MultiDiscrete):
        return _choices(mask, space.nvec)
    entries = np.ravel(mask)
    if isinstance(space, spaces.MultiBinary) and len(entries) == spaces.flatdim(space):
        # Booleans say which switches may be on. gymnasium's numbers are 0 for off, 1 for on and 2 for either.
        may_be_off = np.ones_like(entries) if entries.dtype == np.bool_ else entries != 1
        return np.stack([may_be_off, entries != 0], 1).ravel()
    return entries


def _joined(masks: Sequence[Any], parts: Iterable[spaces.Space[Any]]) -> NDArray[Any]:
    """Return the entries of a mask for each part. With one of a wrong size, later ones would be misplaced."""
    joined = []
    for mask, part in zip(masks, parts, strict=True):
        joined.append(_entries(mask, part))
        if len(joined[-1]) != ActionLayout.of(part).mask_size:
            raise ValueError(f"{len(joined[-1])} values for {part}")
    return np.concatenate(joined)


def _choices(mask: Any, counts: NDArray[Any]) -> NDArray[Any]:
    """Return the entries of a MultiDiscrete space's mask, which is nested as its `counts` are."""
    if counts.ndim:
        return np.concatenate([_choices(*pair) for pair in zip(mask, counts, strict=True)])
    return np.reshape(mask, counts)


class LatestMasks:
    """The observation that each of some environments gave last, with its mask, while its episode goes on."""

    def __init__(self) -> None:
        self._latest: dict[Any, tuple[Any, Any]] = {}

    def follow(self, env: gymnasium.Env[Any, Any]) -> gymnasium.Env[Any, Any]:
        """Return the environment in a wrapper that reports here."""
        return _Followed(env, self._latest)

    def note(self, env: object, agent: str, observation: Any, mask: Any) -> None:
        """Take what an environment with several agents has just given one of them."""
        self._latest[env, agent] = observation, mask

    def find(self, observation: Any, layout: ActionLayout, agent: str | None = None) -> Masks | None:
        """Return the mask [1, actions] that came with this very object, or None if that is not certain.

        An equal observation will not do, since it may be another environment's, with another mask.
        """
        own = (pair for key, pair in self._latest.items() if agent is None or key[1] == agent)
        given = [mask for latest, mask in own if latest is observation]
        if not given:
            return None
        masks = as_masks(given, layout, "the environment")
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
