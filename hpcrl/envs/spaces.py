"""Gymnasium spaces as plain data for a model file, and a network's outputs as actions."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from hpcrl.runtime.errors import UsageError

Space = spaces.Space[Any]
Decoder = Callable[[NDArray[np.float32]], list[Any]]


def describe(space: Space, *, bounds: bool) -> list[Any]:
    """Return JSON from which `rebuild` makes the space again. Only actions need a box's bounds."""
    if isinstance(space, spaces.Box):
        limits = [space.low.tolist(), space.high.tolist(), str(space.dtype)] if bounds else []
        return ["Box", list(space.shape), *limits]
    if isinstance(space, spaces.Discrete):
        return ["Discrete", int(space.n), int(space.start)]
    if isinstance(space, spaces.MultiDiscrete):
        return ["MultiDiscrete", space.nvec.tolist(), space.start.tolist()]
    if isinstance(space, spaces.MultiBinary):
        return ["MultiBinary", list(space.shape)]
    if isinstance(space, spaces.Tuple):
        return ["Tuple", [describe(part, bounds=bounds) for part in space.spaces]]
    if isinstance(space, spaces.Dict):
        return ["Dict", [[key, describe(part, bounds=bounds)] for key, part in space.spaces.items()]]
    raise UsageError(
        f"a network cannot take or give a {type(space).__name__} space. Wrap the environment so that it has "
        "Box, Discrete, MultiDiscrete or MultiBinary spaces, or a Tuple or Dict of them."
    )


def rebuild(description: list[Any]) -> Space:
    match description:
        case ["Box", shape]:
            return spaces.Box(-np.inf, np.inf, shape)
        case ["Box", shape, low, high, dtype]:
            return spaces.Box(np.array(low, dtype), np.array(high, dtype), shape, dtype)
        case ["Discrete", count, start]:
            return spaces.Discrete(count, start=start)
        case ["MultiDiscrete", counts, starts]:
            return spaces.MultiDiscrete(counts, start=starts)
        case ["MultiBinary", shape]:
            return spaces.MultiBinary(shape)
        case ["Tuple", parts]:
            return spaces.Tuple(map(rebuild, parts))
        case ["Dict", parts]:
            return spaces.Dict([(key, rebuild(part)) for key, part in parts])
    raise UsageError(f"the model names a space that this hpcrl does not know: {description}. Upgrade hpcrl.")


def encoder(space: Space) -> Callable[[Any], Any]:
    """Return what turns an observation into a row of inputs. Choices become one-hot."""
    if isinstance(space, spaces.Box):
        return np.ravel  # Several times faster than gymnasium's general function.
    return lambda observation: spaces.flatten(space, observation)


def box_scaling(space: spaces.Box) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the centre and half width that map -1..1 onto a box; 0 and 1 where it is unbounded."""
    bounded = (space.bounded_below & space.bounded_above).ravel()
    low = np.where(bounded, space.low.ravel(), -1).astype(np.float64)
    high = np.where(bounded, space.high.ravel(), 1).astype(np.float64)
    return (high + low) / 2, (high - low) / 2


def decoder(space: Space) -> Decoder:
    """Return what turns outputs [B, flatdim(space)] into B actions. A choice takes its highest output."""
    if isinstance(space, spaces.Discrete):
        return lambda outputs: (outputs.argmax(axis=1) + space.start).tolist()
    if isinstance(space, spaces.MultiBinary):
        return lambda outputs: list((outputs > 0).astype(space.dtype).reshape(-1, *space.shape))
    if isinstance(space, spaces.Box):
        return _box_decoder(space)
    if isinstance(space, spaces.MultiDiscrete):
        choices = [spaces.Discrete(count) for count in space.nvec.ravel()]
        return _joined(
            choices, lambda parts: (np.reshape(parts, space.shape) + space.start).astype(space.dtype)
        )
    if isinstance(space, spaces.Dict):
        return _joined(list(space.values()), lambda parts: dict(zip(space.keys(), parts, strict=True)))
    assert isinstance(space, spaces.Tuple)
    return _joined(list(space.spaces), tuple)


def _box_decoder(space: spaces.Box) -> Decoder:
    centre, half_width = box_scaling(space)
    whole = not np.issubdtype(space.dtype, np.floating)

    def decode(outputs: NDArray[np.float32]) -> list[Any]:
        values = (centre + half_width * outputs).reshape(-1, *space.shape)
        values = np.clip(values.round() if whole else values, space.low, space.high)
        return list(values.astype(space.dtype))

    return decode


def _joined(parts: list[Any], join: Callable[[tuple[Any, ...]], Any]) -> Decoder:
    decoders = [decoder(part) for part in parts]
    ends = np.cumsum([spaces.flatdim(part) for part in parts])[:-1]

    def decode(outputs: NDArray[np.float32]) -> list[Any]:
        columns = [part(own) for part, own in zip(decoders, np.split(outputs, ends, axis=1), strict=True)]
        return [join(row) for row in zip(*columns, strict=True)]

    return decode
