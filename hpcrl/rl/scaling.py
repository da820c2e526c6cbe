"""Sizes that follow the work done and not the number of ranks, so that more ranks learn the same sooner."""

import math


def grown(start: int, work: float, *, after: float, power: float, step: int) -> int:
    """Return `start` up to `after` of work, and then what grows as that power of it, by whole `step`s."""
    size = start * max(1.0, work / after) ** power
    return start + step * math.floor((size - start) / step)


def share_of(total: int, index: int, count: int) -> int:
    """Return one of `count` shares of `total`, which differ by 1 at most. The first are the larger."""
    return len(range(index, total, count))
