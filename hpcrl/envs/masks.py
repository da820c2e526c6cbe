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
    """Tell whether an environment gives masks. This resets it."""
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
