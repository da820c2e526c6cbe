"""An image encoder for a CPU: the spatial softmax (Levine et al. 2016) of what differs from the background.

Each keypoint is a weighted mean of the foreground pixels' positions. A pixel's logit is linear in its hue and
its position, so even a new network locates objects. Its weight is also in proportion to its contrast, so that
a small object weighs the same however it lies on the grid.
"""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from hpcrl.nn.arrays import Floats, Integers
from hpcrl.nn.devices import may_use_kernels
from hpcrl.runtime.kernels import kernel
from hpcrl.unizero.tasks.task import Background

FAINTEST = 8  # In levels of a byte. A pixel that is no further from the background is background.
GAIN = 12.0  # Bounds each term of a logit, so that its exponential is finite.
EMPTY = 1e-30


class Keypoints(nn.Module):
    """Maps bytes [N, colours, height, width] to [N, 3 * count]: log weights, then each x, then each y."""

    background: Tensor
    is_seen: Tensor
    places: Tensor

    def __init__(self, shape: tuple[int, ...], count: int, background: Background | None = None) -> None:
        super().__init__()
        colours, height, width = shape
        image, seen_rows = background or Background(np.zeros(shape, np.float32), np.ones(height, np.float32))
        self.register_buffer("background", torch.tensor(image))
        self.register_buffer("is_seen", torch.tensor(seen_rows).repeat_interleave(width))
        y, x = torch.meshgrid(torch.linspace(-1, 1, height), torch.linspace(-1, 1, width), indexing="ij")
        self.register_buffer("places", torch.stack([x, y, x * x, y * y], 2).flatten(0, 1), persistent=False)
        self.logit_weights = nn.Parameter(
            torch.cat([0.7 * torch.randn(colours, count), 0.1 * torch.randn(4, count)])
        )
        self._hue_size = min(1, math.sqrt(3 / colours))

    def change_background(self, background: Background) -> None:
        """Take another background's image, and see its rows as well as the old one's."""
        self.background.copy_(torch.from_numpy(background.image))
        seen = torch.from_numpy(background.seen_rows).repeat_interleave(background.image.shape[2])
        self.is_seen.copy_(torch.maximum(self.is_seen.cpu(), seen))

    def forward(self, images: Tensor) -> Tensor:
        sums = self.sums_over_foreground(images) if may_use_kernels(images) else self.sums_over_all(images)
        total = sums[:, :1] + EMPTY
        return torch.cat([total.log() / (2 * GAIN), sums[:, 1:] / total], 1).flatten(1)

    def sums_over_all(self, images: Tensor) -> Tensor:
        """Return [N, 3, count]: the sums of the pixels' weights, times 1, times x and times y."""
        differences = (images.float() - self.background).flatten(2).transpose(1, 2)
        contrasts = differences.square().sum(2, keepdim=True).sqrt()
        hues = differences * (self._hue_size / contrasts.clamp(min=FAINTEST))
        places = self.places.expand(hues.shape[0], -1, -1)
        moments = torch.cat([torch.ones_like(contrasts), places[..., :2]], 2)
        moments = moments * contrasts * (contrasts > FAINTEST) * self.is_seen[:, None] / 255
        return moments.transpose(1, 2) @ self._weights(torch.cat([hues, places], 2))

    def sums_over_foreground(self, images: Tensor) -> Tensor:
        """Return the same from the few pixels that count."""
        pixels = images.contiguous().numpy().reshape(len(images), len(self.background), -1)
        background = self.background.flatten(1).numpy().astype(np.uint8)
        features, moments, ends = _foreground(
            pixels, background, self.is_seen.numpy(), self.places.numpy(), self._hue_size
        )
        return _SumByImage.apply(self._weights(torch.from_numpy(features)), moments, ends)

    def _weights(self, features: Tensor) -> Tensor:
        return (features @ (GAIN * self.logit_weights.tanh())).exp_()


class _SumByImage(torch.autograd.Function):
    """Computes moments.T @ weights for the rows of each image."""

    @staticmethod
    def forward(context: Any, weights: Tensor, moments: Floats, ends: Integers) -> Tensor:
        context.saved = moments, ends
        return torch.from_numpy(_sum_by_image(weights.detach().numpy(), moments, ends))

    @staticmethod
    def backward(context: Any, *upstream: Tensor) -> Any:
        return (
            torch.from_numpy(_spread_by_image(upstream[0].contiguous().numpy(), *context.saved)),
            None,
            None,
        )


@kernel
def _foreground(
    pixels: NDArray[np.uint8], background: NDArray[np.uint8], is_seen: Floats, places: Floats, hue_size: float
) -> tuple[Floats, Floats, Integers]:
    """Return the features and moments of the foreground of [N, colours, cells], and where each image ends."""
    images, colours, cells = pixels.shape
    found, ends = np.empty(images * cells, np.int32), np.zeros(images + 1, np.int64)
    squares, count = np.empty(cells, np.int32), 0
    for image in range(images):
        squares[:] = 0
        for colour in range(colours):
            for cell in range(cells):
                squares[cell] += (np.int32(pixels[image, colour, cell]) - background[colour, cell]) ** 2
        for cell in range(cells):
            if squares[cell] > FAINTEST**2 and is_seen[cell]:
                found[count] = cell
                count += 1
        ends[image + 1] = count
    features, moments = np.empty((count, colours + 4), np.float32), np.empty((count, 3), np.float32)
    for image in range(images):
        for row in range(ends[image], ends[image + 1]):
            cell, square = found[row], 0.0
            for colour in range(colours):
                features[row, colour] = np.int32(pixels[image, colour, cell]) - background[colour, cell]
                square += features[row, colour] ** 2
            contrast = np.sqrt(square)
            for colour in range(colours):
                features[row, colour] *= hue_size / contrast
            for term in range(4):
                features[row, colours + term] = places[cell, term]
            moments[row, 0] = contrast / 255
            for axis in range(2):
                moments[row, 1 + axis] = moments[row, 0] * places[cell, axis]
    return features, moments, ends


@kernel
def _sum_by_image(weights: Floats, moments: Floats, ends: Integers) -> Floats:
    sums = np.zeros((len(ends) - 1, 3, weights.shape[1]), np.float32)
    for image in range(len(sums)):
        for row in range(ends[image], ends[image + 1]):
            for term in range(3):
                total, moment, own = sums[image, term], moments[row, term], weights[row]
                for point in range(len(total)):
                    total[point] += moment * own[point]
    return sums


@kernel
def _spread_by_image(grads: Floats, moments: Floats, ends: Integers) -> Floats:
    spread = np.zeros((len(moments), grads.shape[2]), np.float32)
    for image in range(len(grads)):
        for row in range(ends[image], ends[image + 1]):
            for term in range(3):
                grad, moment, own = grads[image, term], moments[row, term], spread[row]
                for point in range(len(grad)):
                    own[point] += moment * grad[point]
    return spread
