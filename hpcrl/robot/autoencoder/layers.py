"""The architectures as plain data, from which both the torch network and the ONNX encoder are built.

DSAE is from Finn et al. 2016 (arXiv:1509.06113), and KeyNet from Jakab et al. 2018 (arXiv:1806.07823).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hpcrl.robot.autoencoder.config import ModelSettings


class Block(NamedTuple):
    """A convolution without bias, batch norm and ReLU. A `bare` one is a convolution with a bias."""

    channels: int
    kernel: int = 3
    stride: int = 1
    padded: bool = True
    pooled: bool = False  # A 2 by 2 maximum with padding 1, before the norm.
    doubled: bool = False  # Its input is first enlarged twofold.
    bare: bool = False

    @property
    def padding(self) -> int:
        return self.kernel // 2 * self.padded

    def side_after(self, side: int) -> int:
        side = (side + 2 * self.padding - self.kernel) // self.stride + 1
        return side // 2 + 1 if self.pooled else side


def encoder_blocks(settings: ModelSettings) -> list[Block]:
    points = settings.point_count
    if settings.name == "dsae":
        hidden = [Block(64, 7, stride=2, padded=False), Block(32, 5, padded=False)]
        return [*_widened(hidden, settings), Block(points, 5, padded=False)]
    if settings.name == "basic":
        hidden = [Block(channels, pooled=pooled) for channels in (32, 64, 128) for pooled in (False, True)]
    elif settings.name == "shallow":  # A map of colours alone peaks at a thing's centre, and not at a corner.
        hidden = [Block(16, 1)]
    else:
        hidden = [
            Block(32, 7),
            Block(32),
            *(Block(n, stride=stride) for n in (64, 128, 256) for stride in (2, 1)),
        ]
    return [*_widened(hidden, settings), Block(points, 1, bare=True)]


def decoder_blocks(settings: ModelSettings) -> list[Block]:
    """Return the decoder's blocks. DSAE uses none: its decoder is one linear layer."""
    if settings.name == "basic":
        hidden = [Block(64), Block(32), Block(16)]
    elif settings.name == "shallow":
        hidden = [Block(16)]
    else:
        hidden = [
            Block(256),
            Block(256),
            *(Block(n, doubled=first) for n in (128, 64) for first in (True, False)),
        ]
    return [*_widened(hidden, settings), Block(3, 1, bare=True)]


def map_sides(blocks: list[Block], side: int) -> list[int]:
    """Return the side of each encoder block's output."""
    sides = []
    for block in blocks:
        side = block.side_after(side)
        sides.append(side)
    return sides


def grid(height: int, width: int) -> NDArray[np.float32]:
    """Return each cell's (x, y), from -1 to 1 inclusive, as [height * width, 2]."""
    axes = np.meshgrid(np.linspace(-1, 1, width), np.linspace(-1, 1, height))
    return np.stack(axes, -1).reshape(-1, 2).astype(np.float32)


def _widened(blocks: list[Block], settings: ModelSettings) -> list[Block]:
    return [block._replace(channels=max(1, round(block.channels * settings.width))) for block in blocks]
