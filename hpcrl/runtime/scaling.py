"""Sizes that follow the work done and not the number of ranks, so that more ranks learn the same sooner."""

import math


def grown(start: int, work: float, *, after: float, power: float, step: int) -> int:
    """Return `start` up to `after` of work, and then what grows as that power of it, by whole `step`s."""
    size = start * max(1.0, work / after) ** power
    return start + step * math.floor((size - start) / step)


def share_of(total: int, index: int, count: int) -> int:
    """Return one of `count` shares of `total`, which differ by 1 at most. The first are the larger."""
    return len(range(index, total, count))


def in_flight(first: int, steps: int, *, steps_each: int, index: int, count: int) -> int:
    """Return a worker's share of the games or messages that may be under way, which may be none.

    All workers together have `first`, or one for every `steps_each` so far if that is more. So the weights
    that play are never older than a small share of the run, however many workers there are.
    """
    return share_of(max(first, steps // steps_each), index, count)
