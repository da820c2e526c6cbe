"""What a network is built from, and the sizes that suit a game."""

from typing import NamedTuple, Self

from hpcrl.alphazero.games.config import Network
from hpcrl.alphazero.games.encoding import Encoder
from hpcrl.alphazero.growth import Schedule, sizes_at

HEAD_CHANNELS, HEAD_UNITS, VALUE_UNITS = 8, 128, 64
POOLED_EVERY = 3  # Blocks.
LINEAR_UP_TO = 2.0
BOARD_SCHEDULES = Schedule(4, when_deeper=2), Schedule(16, when_wider=8)  # Blocks, and channels.
VECTOR_SCHEDULES = Schedule(2, when_deeper=2), Schedule(128, when_wider=64)


class Layer(NamedTuple):
    shape: tuple[int, ...]  # Of its weights: outputs, inputs, and a convolution's kernel.
    gain: float  # New weights have this multiple of He's standard deviation.


class Architecture(NamedTuple):
    """Convolutions for a board, and dense layers for any other observation."""

    inputs: list[int]  # [planes, height, width] or [features]
    actions: int
    blocks: int
    channels: int
    point_actions: bool  # Each point of the board is an action, and the last plane shows the legal ones.
    # Inputs beyond this multiple of their largest size in random games grow only as their logarithm.
    linear_up_to: float | None

    @classmethod
    def first(cls, network: Network, encoder: Encoder) -> Self:
        """Return a new run's."""
        return cls(
            inputs=list(encoder.shape),
            actions=encoder.rules.actions,
            point_actions=encoder.has_point_actions,
            linear_up_to=None if encoder.rules.is_compiled else LINEAR_UP_TO,
            **sizes_at(0, schedules(network, encoder)),
        )

    @property
    def is_board(self) -> bool:
        return len(self.inputs) == 3

    @property
    def points(self) -> int:
        return self.inputs[1] * self.inputs[2] if self.is_board else 1

    def layers(self) -> dict[str, Layer]:
        """Return the layers by name. Blocks start as the identity, as in Fixup (Zhang et al. 2019)."""
        width, (wide, narrow) = self.channels, ((3, 3), (1, 1)) if self.is_board else ((), ())
        head = HEAD_CHANNELS if self.is_board else HEAD_UNITS
        # Features are also shown multiplied by the mover, which is the first of them.
        shown = self.inputs[0] if self.is_board else 2 * self.inputs[0] - 1
        layers = {"stem": Layer((width, shown, *wide), 1.0)}
        for block in range(self.blocks):
            layers[f"blocks.{block}.first"] = Layer((width, width, *wide), self.blocks**-0.5)
            layers[f"blocks.{block}.second"] = Layer((width, width, *wide), 0.0)
            if self.is_board and (block + 1) % POOLED_EVERY == 0:
                layers[f"blocks.{block}.pooled"] = Layer((width, width), 0.0)
        layers["head"] = Layer((head, width, *narrow), 1.0)
        layers["policy"] = Layer((self.actions, head * self.points), 0.01)
        if self.point_actions:
            layers["point_policy"] = Layer((1, width, *narrow), 0.01)
        layers["value_hidden"] = Layer((VALUE_UNITS, head * self.points), 1.0)
        layers["value"] = Layer((1, VALUE_UNITS), 0.01)
        return layers


def schedules(network: Network, encoder: Encoder) -> dict[str, Schedule]:
    blocks, channels = BOARD_SCHEDULES if len(encoder.shape) == 3 else VECTOR_SCHEDULES
    return {
        "blocks": blocks.unless_stated(network.blocks),
        "channels": channels.unless_stated(network.channels),
    }
