"""A network's sizes as a run goes on, and a larger network that starts out equal to a smaller one.

It grows in stages, in depth and in width by turns. `sizes.network_stage` says when each is due.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from hpcrl.alphazero.sizes import network_stage
from hpcrl.nn.arrays import Weights

Sizes = dict[str, Any]  # Numbers, by the name of the setting in `network`.


class Schedule(NamedTuple):
    """One size of a network: where it starts, and what is added when the network gets deeper, or wider."""

    first: int
    when_deeper: int = 0
    when_wider: int = 0

    def unless_stated(self, stated: int | None) -> "Schedule":
        """Return this schedule, or a constant one if a setting states the size."""
        return self if stated is None else Schedule(stated)


def sizes_at(stage: int, schedules: Mapping[str, Schedule]) -> Sizes:
    """Return the sizes after growing `stage` times."""
    deeper, wider = (stage + 1) // 2, stage // 2
    return {
        name: schedule.first + deeper * schedule.when_deeper + wider * schedule.when_wider
        for name, schedule in schedules.items()
    }


def next_sizes(architecture: Sizes, schedules: Mapping[str, Schedule], steps: int) -> Sizes | None:
    """Return the first sizes that exceed an architecture's, among those that are due after `steps`."""
    sizes = {name: architecture[name] for name in schedules}
    for stage in range(1 + network_stage(steps)):
        larger = {name: max(sizes[name], due) for name, due in sizes_at(stage, schedules).items()}
        if larger != sizes:
            return larger
    return None


def embedded(small: Weights, fresh: Weights) -> Weights:
    """Return a larger network's fresh weights with `small` inside them (Net2Net: Chen et al. 2016).

    Every matrix must have its inputs along axis 1. New channels read the old ones, but nothing old reads them
    yet. So both networks give the same answers, if fresh blocks are the identity.
    """
    large = {name: array.copy() for name, array in fresh.items()}
    for name, old in small.items():
        corner = tuple(map(slice, old.shape))
        if old.ndim > 1:
            large[name][corner[0], :, *corner[2:]] = 0
        large[name][corner] = old
    return large
