"""What a network is built from, and how its sizes grow."""

from typing import NamedTuple, Self

from hpcrl.alphazero.growth import Schedule, sizes_at
from hpcrl.gomoku.config import FIRST_BLOCKS, FIRST_CHANNELS, Network
from hpcrl.gomoku.networks.planes import PlaneSet

VALUE_UNITS = 64
LEAK = 0.1  # Without it, a unit of the value head that falls below zero never learns again.


class Architecture(NamedTuple):
    """The keys of the `network` section, with the sizes that one network has. Any board fits it."""

    lines: bool
    blocks: int
    channels: int
    points: int  # 0 for a network that works on all of them.
    history: int
    shapes: bool
    dilated: bool  # Only convolutions are.

    @classmethod
    def first(cls, network: Network) -> Self:
        """Return a new run's."""
        return cls(
            lines=network.lines,
            history=network.history,
            shapes=network.shapes,
            dilated=network.dilated and not network.lines,
            **sizes_at(0, schedules(network)),
        )

    @property
    def planes(self) -> PlaneSet:
        return PlaneSet.of(self.history, shapes=self.shapes, lines=self.lines, all_points=not self.points)

    @property
    def fewest_chosen(self) -> int:
        """How many points line blocks choose, besides ties. Without `points` all tie, so one is enough."""
        return self.points or 1

    @property
    def stem_size(self) -> int:
        """The side of the first layer's kernel. Shapes and line blocks look along the lines anyway."""
        return 1 if self.shapes or self.lines else 5

    @property
    def dilation(self) -> int:
        """That of the first of a block's two convolutions."""
        return 2 if self.dilated else 1

    @property
    def leak(self) -> float:
        """The slope of the value head's units below zero."""
        return LEAK if self.points else 0.0


def schedules(network: Network) -> dict[str, Schedule]:
    return {
        "blocks": Schedule(FIRST_BLOCKS, when_deeper=2).unless_stated(network.blocks),
        "channels": Schedule(FIRST_CHANNELS, when_wider=16).unless_stated(network.channels),
        "points": Schedule(48, when_deeper=8).unless_stated(network.points if network.lines else 0),
    }
