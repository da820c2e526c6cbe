"""Seconds that stand still while the job is suspended, so that a pause spends no budget and is no hang."""

import math
import threading
import time

_lock = threading.RLock()
_ticked, _cpu_at_tick = time.monotonic(), time.process_time()
_longest_gap = math.inf
_suspended = 0.0


def now() -> float:
    """Return monotonic seconds, less those for which the process was suspended."""
    with _lock:
        while (wall := time.monotonic()) - _ticked > _longest_gap:
            tick(_longest_gap)  # This thread woke before the one that ticks.
        return wall - _suspended


def tick(longest_gap: float) -> None:
    """Promise the next call within `longest_gap` seconds. A longer gap with no CPU time is a suspension.

    A cgroup's freezer, which SLURM may use, sends no signal, so the gap is all there is to go by.
    """
    global _ticked, _cpu_at_tick, _longest_gap, _suspended
    with _lock:
        wall, cpu = time.monotonic(), time.process_time()
        idle = (wall - _ticked) - (cpu - _cpu_at_tick)
        if idle > _longest_gap:
            _suspended += idle
        _ticked, _cpu_at_tick, _longest_gap = wall, cpu, longest_gap
