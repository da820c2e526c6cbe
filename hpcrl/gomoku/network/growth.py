"""The network's sizes as a run goes on, and a larger network that starts out equal to a smaller one."""

from typing import NamedTuple

from hpcrl.alphazero.sizes import network_stage
from hpcrl.gomoku.config import FIRST_BLOCKS, FIRST_CHANNELS, Network
from hpcrl.gomoku.network.linenet.definition import MATRICES
from hpcrl.rl.inference import Weights


class Sizes(NamedTuple):
    blocks: int
    channels: int
    points: int


def next_sizes(network: Network, sizes: Sizes, steps: int, area: int) -> Sizes | None:
    """Return the first sizes that exceed these, among those that are due after `steps`."""
    for stage in range(1 + network_stage(steps) if network.lines else 1):
        larger = Sizes(*map(max, sizes, sizes_of(network, stage)))
        if sizes.points >= area:
            larger = larger._replace(points=sizes.points)
        if larger != sizes:
            return larger
    return None


def sizes_of(network: Network, stage: int = 0) -> Sizes:
    """Return the sizes after growing `stage` times, in depth and in width by turns. Stated ones stay."""
    deeper, wider = (stage + 1) // 2, stage // 2
    points = 48 + 8 * deeper if network.points is None else network.points
    return Sizes(
        network.blocks or FIRST_BLOCKS + 2 * deeper,
        network.channels or FIRST_CHANNELS + 16 * wider,
        points if network.lines else 0,
    )


def embedded(small: Weights, fresh: Weights) -> Weights:
    """Return a fresh, larger line network with `small` inside it (Net2Net: Chen et al. 2016).

    New channels and units read the old ones, but nothing old reads them yet, and new blocks are the identity.
    So the answers are those of `small`, unless it works on fewer points.
    """
    large = {name: array.copy() for name, array in fresh.items()}
    for name, old in small.items():
        new = large[name]
        if name == "value_hidden.weight":  # Means and then maxima.
            new, old = new.reshape(len(new), 2, -1), old.reshape(len(old), 2, -1)
        if name in ("policy.weight", "value_hidden.weight"):
            new[:] = 0
        elif name.removeprefix("lines.") in MATRICES:
            new[: len(old), :, : old.shape[2]] = 0
        if name != "points":
            new[tuple(map(slice, old.shape))] = old
    return large
