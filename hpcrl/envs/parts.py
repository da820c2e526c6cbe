"""The parts of an observation that a network encodes apart: each picture, and all the rest as one vector.

A picture is any large array with a height and a width: a screen, a map, or a field of floats.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

Space = spaces.Space[Any]
Path = tuple[str | int, ...]  # The keys that lead to a part of a Dict or a Tuple.

LARGEST_DENSE_PICTURE = 1024  # Numbers. Up to here, dense layers learn more in a second than convolutions.
SHORTEST_LONE_SIDE = 16  # Of a single plane. An array with a shorter side is more likely a table.
SHORTEST_BOARD_SIDE = 5


@dataclass(frozen=True)
class Part:
    """One input of a network. Bytes stay bytes, and all other numbers are float32."""

    name: str
    space: spaces.Box

    @classmethod
    def of(cls, name: str, box: spaces.Box) -> "Part":
        if box.dtype in (np.uint8, np.float32):
            return cls(name, box)
        with np.errstate(over="ignore"):
            return cls(name, spaces.Box(box.low.astype(np.float32), box.high.astype(np.float32)))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.space.shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def has_bytes(self) -> bool:
        return self.space.dtype == np.uint8

    @property
    def nbytes(self) -> int:
        return self.size * (1 if self.has_bytes else 4)

    @property
    def byte_scale(self) -> float:
        """The factor that makes bytes fractions of their upper bound. It is 1 for other numbers."""
        return 1 / max(1, int(self.space.high.max())) if self.has_bytes else 1.0

    @property
    def has_planes_last(self) -> bool:
        return len(self.shape) > 2 and has_planes_last(self.shape[-3:])

    @property
    def planes_shape(self) -> tuple[int, int, int]:
        """A picture's planes, height and width."""
        height, width = self.shape[-3:-1] if self.has_planes_last else self.shape[-2:]
        return self.size // (height * width), height, width

    def as_planes(self, pictures: Any) -> Any:
        """Return pictures [N, *shape] as [N, planes, height, width], in numpy or in torch."""
        if self.has_planes_last:
            pictures = pictures.swapaxes(-1, -2).swapaxes(-2, -3)
        return pictures if len(self.shape) == 3 else pictures.reshape(-1, *self.planes_shape)


def is_picture(space: Space) -> bool:
    """Tell whether a space is [height, width], that with planes before or after, or a stack of those."""
    if not isinstance(space, spaces.Box) or math.prod(space.shape) <= LARGEST_DENSE_PICTURE:
        return False
    return len(space.shape) in (3, 4) or (len(space.shape) == 2 and min(space.shape) >= SHORTEST_LONE_SIDE)


def is_board(space: Space) -> bool:
    """Tell whether a space is a few small planes of booleans, like MinAtar's."""
    if not isinstance(space, spaces.Box) or len(space.shape) != 3 or space.dtype != np.bool_:
        return False
    return not is_picture(space) and min(Part.of("", space).planes_shape[1:]) >= SHORTEST_BOARD_SIDE


def has_planes_last(shape: Sequence[int]) -> bool:
    """Tell whether a picture or a board is [height, width, planes], and not [planes, height, width]."""
    first, second, third = shape
    return first == second != third or third <= 4 < first


def leaves(space: Space, path: Path = ()) -> Iterator[tuple[Path, Space]]:
    """Yield the spaces inside any Dicts and Tuples, in the order in which gymnasium flattens them."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        yield path, space
        return
    for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
        yield from leaves(part, (*path, key))


def value_at(value: Any, path: Path) -> Any:
    for key in path:
        value = value[key]
    return value
