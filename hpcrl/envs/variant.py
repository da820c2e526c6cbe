"""How a task differs from what its id and its options give."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Variant:
    """The settings of these names in `env`, for one task."""

    atari_keywords: bool = True
    drop: Sequence[str] | None = ()  # None drops all that has no fixed size, and all but MiniGrid's view.


REGISTERED = Variant()
