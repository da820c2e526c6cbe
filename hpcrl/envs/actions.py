"""Any action space as a row of a network's outputs, and the actions that such rows stand for.

A row has `flatdim(space)` numbers. A choice takes its highest one, a switch is on where its number is
positive, and a Box's bounds are -1 and 1.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from hpcrl.envs.parts import Space, leaves

Decoder = Callable[[NDArray[np.float32]], list[Any]]

# The kinds of component: one of several choices, a switch of a MultiBinary space, and a number of a Box.
CHOICE, SWITCH, NUMBER = range(3)
# The columns of `ActionLayout.components`. PLACE is the first entry in a mask, or for a number its place
# among the numbers.
KIND, OUTPUT, SIZE, PLACE = range(4)


@dataclass(frozen=True, eq=False)
class ActionLayout:
    """An action space as independent components [S, 4]. A switch has one output and two mask entries."""

    space: Space
    components: NDArray[np.int64]
    outputs: int
    mask_size: int
    numbers: int

    @classmethod
    def of(cls, space: Space) -> "ActionLayout":
        components, output, entry, number = [], 0, 0, 0
        for _, part in leaves(space):
            for kind, size in _components(part):
                components.append((kind, output, size, number if kind == NUMBER else entry))
                output += size
                number += kind == NUMBER
                entry += {CHOICE: size, SWITCH: 2, NUMBER: 0}[kind]
        return cls(space, np.array(components, np.int64), output, entry, number)

    def of_kind(self, kind: int) -> NDArray[np.int64]:
        return self.components[self.components[:, KIND] == kind]

    @functools.cached_property
    def mask_starts(self) -> NDArray[np.int64]:
        """The first entry in a mask of each choice and each switch."""
        return self.components[self.components[:, KIND] != NUMBER, PLACE]

    def masked(self, outputs: NDArray[np.float32], masks: NDArray[np.bool_]) -> NDArray[np.float32]:
        """Return outputs [B, outputs] whose actions keep to the masks [B, mask_size]."""
        outputs = outputs.copy()
        for _, first, size, place in self.of_kind(CHOICE).tolist():
            outputs[:, first : first + size][~masks[:, place : place + size]] = -np.inf
        for _, first, _, place in self.of_kind(SWITCH).tolist():
            outputs[~masks[:, place], first] = np.inf
            outputs[~masks[:, place + 1], first] = -np.inf
        return outputs


def _components(space: Space) -> list[tuple[int, int]]:
    if isinstance(space, spaces.Discrete):
        return [(CHOICE, int(space.n))]
    if isinstance(space, spaces.MultiDiscrete):
        return [(CHOICE, count) for count in space.nvec.ravel().tolist()]
    return [(SWITCH if isinstance(space, spaces.MultiBinary) else NUMBER, 1)] * spaces.flatdim(space)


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
    whole, dtype, shape = not np.issubdtype(space.dtype, np.floating), space.dtype, (-1, *space.shape)
    low, high = np.array([space.low.ravel(), space.high.ravel()], np.float64)

    def decode(outputs: NDArray[np.float32]) -> list[Any]:
        values = centre + half_width * outputs
        # np.clip's checks take several times as long, and this runs at every step.
        values = np.minimum(np.maximum(values.round() if whole else values, low), high)
        return list(values.astype(dtype).reshape(shape))

    return decode


def _joined(parts: list[Any], join: Callable[[tuple[Any, ...]], Any]) -> Decoder:
    decoders = [decoder(part) for part in parts]
    ends = np.cumsum([spaces.flatdim(part) for part in parts])[:-1]

    def decode(outputs: NDArray[np.float32]) -> list[Any]:
        columns = [part(own) for part, own in zip(decoders, np.split(outputs, ends, axis=1), strict=True)]
        return [join(row) for row in zip(*columns, strict=True)]

    return decode
