"""The Atari network's convolutions, computed once for each distinct patch in a batch.

Screens are mostly flat background, and the screens of a batch are much alike. Equal patches have equal
outputs, so a layer needs only a table of its distinct outputs, and a map of which one stands where. The
result and its gradient are those of the plain convolutions.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from hpcrl.envs.parts import Part
from hpcrl.nn.devices import may_use_kernels
from hpcrl.nn.encoders.inputs import Planes
from hpcrl.runtime.kernels import kernel

TILE = 4  # Pixels: the first layer's stride, and the bytes in a word.
WINDOWS = (2, 1), (4, 2), (3, 1)  # Each layer's size and stride; the first layer's are in tiles.
BREAK_EVEN = 0.7  # Above this share of the plain arithmetic, gathering patches eats up the saving.
BFLOAT16_BREAK_EVEN = 0.3  # Likewise, where the plain convolutions would be in bfloat16.

Labels = NDArray[np.uint32]


class ScreenConvolutions(nn.Module):
    """The Nature CNN's three convolutions (Mnih et al. 2015), from screens to flat features [N, F]."""

    def __init__(self, part: Part) -> None:
        super().__init__()
        self.planes = Planes(part)
        count, height, width = part.planes_shape
        self.layers = nn.ModuleList(
            [nn.Conv2d(count, 32, 8, 4), nn.Conv2d(32, 64, 4, 2), nn.Conv2d(64, 64, 3)]
        )
        self._tileable = height % TILE == width % TILE == 0 and not part.has_planes_last

    def forward(self, screens: Tensor) -> Tensor:
        if self._tileable and not screens.is_floating_point() and may_use_kernels(screens):
            break_even = BFLOAT16_BREAK_EVEN if torch.is_autocast_enabled("cpu") else BREAK_EVEN
            with torch.autocast("cpu", enabled=False):
                features = self.forward_by_patch(screens, break_even)
            if features is not None:
                return features
        return self.forward_plain(screens)

    def forward_plain(self, screens: Tensor) -> Tensor:
        features = self.planes(screens)
        for layer in self.layers:
            features = layer(features).relu_()
        return features.permute(0, 2, 3, 1).flatten(1)

    def forward_by_patch(self, screens: Tensor, break_even: float = BREAK_EVEN) -> Tensor | None:
        """Convolve each distinct patch once. Return None for screens so varied that this would not pay."""
        layers: list[Any] = list(self.layers)
        count, planes, height, _ = screens.shape
        pixels = screens.contiguous().numpy()
        words = pixels.view(np.uint32).transpose(0, 2, 3, 1).reshape(count, height, -1)
        labels, tiles = _distinct_windows(np.ascontiguousarray(words), TILE, planes, TILE, planes)
        patches, needed, plain = [], 0, 0
        for layer, (size, stride) in zip(layers, WINDOWS, strict=True):
            labels, windows = _distinct_windows(labels, size, size, stride, stride)
            patches.append(windows)
            needed += len(windows) * layer.weight.numel()
            plain += labels.size * layer.weight.numel()
        if needed > break_even * plain:
            return None

        table = torch.from_numpy(tiles.view(pixels.dtype)).float().mul_(self.planes.unit(screens))
        # A patch of the first layer runs over tile row and column, then over a tile's row, plane and column.
        first = layers[0].weight.reshape(-1, planes, 2, TILE, 2, TILE).permute(0, 2, 4, 3, 1, 5)
        weights = [first, *(layer.weight.permute(0, 2, 3, 1) for layer in layers[1:])]
        for layer, weight, windows in zip(layers, weights, patches, strict=True):
            table = nn.functional.linear(
                _GatherRows.apply(table, windows), weight.flatten(1), layer.bias
            ).relu_()
        return _GatherRows.apply(table, labels.reshape(count, -1))


class _GatherRows(torch.autograd.Function):
    """Computes table[labels].flatten(1). torch's own backward pass is slow for such short rows."""

    @staticmethod
    def forward(context: Any, table: Tensor, labels: Labels) -> Tensor:
        context.labels, context.shape = labels.ravel(), table.shape
        return torch.from_numpy(table.detach().numpy().take(context.labels, 0).reshape(len(labels), -1))

    @staticmethod
    def backward(context: Any, *upstream: Tensor) -> Any:
        sums = np.zeros(context.shape, np.float32)
        _add_rows(sums, context.labels, upstream[0].contiguous().numpy().reshape(-1, sums.shape[1]))
        return torch.from_numpy(sums), None


@kernel
def _add_rows(sums: NDArray[np.float32], labels: Labels, rows: NDArray[np.float32]) -> None:
    for row in range(len(labels)):
        label = labels[row]
        for column in range(sums.shape[1]):
            sums[label, column] += rows[row, column]


@kernel
def _distinct_windows(
    grids: Labels, height: int, width: int, down: int, across: int
) -> tuple[Labels, Labels]:
    """Slide a window over grids [N, H, W], with the strides `down` and `across`.

    Returns labels [N, rows, columns], equal where the contents are, and contents [labels, height * width].
    """
    rows, columns = (grids.shape[1] - height) // down + 1, (grids.shape[2] - width) // across + 1
    labels, size = np.empty((len(grids), rows, columns), np.uint32), height * width
    windows = np.empty((labels.size, size), np.uint32)
    bits = int(np.log2(labels.size)) + 2
    slots, found = np.full(1 << bits, -1, np.int32), 0  # An open-addressed hash table, at most half full.
    for number, row, column in np.ndindex(labels.shape):
        digest = np.uint64(0)
        for y in range(height):
            for x in range(width):
                value = grids[number, np.uint64(row * down + y), np.uint64(column * across + x)]
                windows[np.uint64(found), np.uint64(y * width + x)] = value
                digest = (digest + np.uint64(value)) * np.uint64(0x9E3779B97F4A7C15)
        slot = np.int64(digest >> np.uint64(64 - bits))
        while slots[slot] >= 0:
            differences = np.uint32(0)
            for place in range(size):
                differences |= windows[np.uint64(slots[slot]), place] ^ windows[np.uint64(found), place]
            if differences == 0:
                break
            slot = (slot + 1) & (len(slots) - 1)
        if slots[slot] < 0:
            slots[slot] = found
            found += 1
        labels[number, row, column] = slots[slot]
    return labels, windows[:found]
