"""When periodic work is due: after so many seconds, or so many steps."""

import math

from hpcrl.runtime import clock


class Schedule:
    """Due each time the count of steps passes a multiple of `steps`, or `seconds` after the last `restart`.

    Either may be None. `start` is the count at which this attempt begins.
    """

    def __init__(self, *, seconds: float | None = None, steps: int | None = None, start: int = 0) -> None:
        self._seconds, self._steps = seconds, steps
        self.restart(start)

    @classmethod
    def either(cls, steps: int | None, seconds: float | None, start: int) -> "Schedule":
        """Return a schedule by steps if they are given, and otherwise by seconds."""
        return cls(steps=steps, start=start) if steps else cls(seconds=seconds)

    def is_due(self, steps: int) -> bool:
        return steps >= self._next_step or clock.now() >= self._next_time

    def restart(self, steps: int) -> None:
        """Begin the next period. Call this when the work has been done."""
        self._next_time = clock.now() + self._seconds if self._seconds else math.inf
        self._next_step = (steps // self._steps + 1) * self._steps if self._steps else math.inf
