"""Converting observations to a network's input. Bytes stay bytes up to here, which keeps rollouts small."""

from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from numpy.typing import NDArray
from torch import Tensor, nn

from hpcrl.envs.parts import has_planes_last
from hpcrl.nn.devices import may_use_kernels
from hpcrl.rl.learning.normalisation import INPUT_LIMIT
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.kernels import kernel


def byte_scale(space: Box) -> float | None:
    """Return the factor that makes bytes fractions of their upper bound, or None for other numbers."""
    return 1 / max(1, int(space.high.max())) if space.dtype == np.uint8 else None


def as_floats(observations: Tensor, scale: float | None) -> Tensor:
    return observations.float().mul_(scale) if scale else observations


def planes_first(space: Box) -> tuple[int, ...]:
    return (space.shape[2], *space.shape[:2]) if has_planes_last(space.shape) else space.shape


class Standardise(nn.Module):
    """Shifts, scales and clips inputs [N, F] or [N, F, height, width]. The learner sets its buffers."""

    shift: Tensor
    scale: Tensor

    def __init__(self, features: int, *, planes_first: bool = False) -> None:
        super().__init__()
        self._planes_first = planes_first  # In the environment's observations.
        self.register_buffer("shift", torch.zeros(features))
        self.register_buffer("scale", torch.ones(features))

    def forward(self, inputs: Tensor) -> Tensor:
        shape = -1, *[1] * (inputs.ndim - 2)
        return ((inputs - self.shift.view(shape)) * self.scale.view(shape)).clamp(-INPUT_LIMIT, INPUT_LIMIT)

    def samples(self, observations: NDArray[Any]) -> NDArray[Any]:
        """Return the samples [M, F] that some observations [T, B, ...] add to the statistics."""
        if self._planes_first:
            observations = np.moveaxis(observations, 2, -1)
        return observations.reshape(-1, len(self.shift))


class Background(Standardise):
    """Takes the mean screen from screens of bytes, and returns half of the difference as int8.

    The scenery, which is most of a screen, would otherwise outweigh the few things that move.
    """

    UNIT = 1 / 32  # What a network multiplies the result by.

    def forward(self, inputs: Tensor) -> Tensor:
        mean = self.shift.round()
        if not may_use_kernels(inputs):
            return ((inputs - mean.view(inputs.shape[1:])) / 2).to(torch.int8)
        pixels = inputs.contiguous().numpy().reshape(len(inputs), -1)
        return torch.from_numpy(_half_differences(pixels, mean.numpy().astype(np.uint8))).view(inputs.shape)

    def samples(self, observations: NDArray[Any]) -> NDArray[Any]:
        return super().samples(observations[-1])  # The other steps of a rollout show much the same.


class Planes(nn.Module):
    """Converts [N, planes, height, width] or [N, height, width, colours] to floats of the former shape.

    In memory the planes come last, where convolutions are fastest. Bytes are divided by their bound, and
    other numbers are standardised if `normalised`.
    """

    def __init__(self, space: Box, *, smallest: int, normalised: bool = False) -> None:
        super().__init__()
        if len(space.shape) != 3 or min(planes_first(space)[1:]) < smallest:
            raise UsageError(
                f"this model.name needs observations of planes at least {smallest} by {smallest}, and the "
                f"environment's are {list(space.shape)}. Use model.name=auto."
            )
        self.shape = planes_first(space)
        self.planes_last = has_planes_last(space.shape)
        self.scale = byte_scale(space)
        self.standardise = None
        if normalised and not self.scale:
            self.standardise = Standardise(self.shape[0], planes_first=not self.planes_last)

    def forward(self, observations: Tensor) -> Tensor:
        floats = self._floats(observations)
        return self.standardise(floats) if self.standardise else floats

    def _floats(self, observations: Tensor) -> Tensor:
        if self.planes_last:
            return as_floats(observations.permute(0, 3, 1, 2), self.scale)
        if self.scale and self.shape[0] % 4 == 0 and may_use_kernels(observations):
            count, planes, height, width = observations.shape
            floats = torch.empty(count, height, width, planes)
            pixels = observations.contiguous().numpy().reshape(count, planes, -1)
            _interleave(pixels, np.float32(self.scale), floats.numpy().reshape(count, -1))
            return floats.permute(0, 3, 1, 2)
        return as_floats(observations, self.scale).contiguous(memory_format=torch.channels_last)


class FlattenPlanes(nn.Module):
    """Flattens [N, planes, height, width] with the planes last, as they are in memory, so without a copy."""

    def forward(self, planes: Tensor) -> Tensor:
        return planes.permute(0, 2, 3, 1).flatten(1)


@kernel
def _half_differences(pixels: NDArray[np.uint8], mean: NDArray[np.uint8]) -> NDArray[np.int8]:
    """Return (pixels - mean) / 2 for [N, F] and [F], rounded towards zero."""
    halves = np.empty(pixels.shape, np.int8)
    for number in range(len(pixels)):
        for index in range(len(mean)):
            difference = np.int16(pixels[number, index]) - np.int16(mean[index])
            halves[number, index] = (difference + (difference < 0)) >> 1
    return halves


@kernel
def _interleave(pixels: NDArray[np.uint8], scale: np.float32, floats: NDArray[np.float32]) -> None:
    """Scale [N, planes, cells] into [N, cells * planes]. torch's own transpose costs as much as a layer.

    Four planes at a time are packed into little-endian words, which the compiler can vectorise.
    """
    count, planes, cells = pixels.shape
    groups = planes // 4
    words, packed = np.empty(cells, np.uint32), np.empty(cells * groups, np.uint32)
    as_bytes = packed.view(np.uint8)
    for number in range(count):
        for group in range(groups):
            four = pixels[number, 4 * group : 4 * group + 4]
            target = packed if groups == 1 else words
            for cell in range(cells):
                target[cell] = four[0, cell] | four[1, cell] << 8 | four[2, cell] << 16 | four[3, cell] << 24
            if groups > 1:
                for cell in range(cells):
                    packed[cell * groups + group] = words[cell]
        for index in range(cells * planes):
            floats[number, index] = as_bytes[index] * scale
