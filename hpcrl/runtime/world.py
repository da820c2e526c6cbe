"""What a role yields, and the types of the generators that do."""

import enum
from collections.abc import Generator
from typing import TypeVar

T = TypeVar("T")


class Pause(enum.Enum):
    IDLE = enum.auto()  # There was nothing to do.
    TRANSFER = enum.auto()  # A collective is under way, and needs polling to move.


IDLE = Pause.IDLE
Steps = Generator[Pause | None, None, T]  # A bare `yield` follows a piece of work.
Loop = Steps[None]
