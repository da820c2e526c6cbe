"""From encoded observations to a network's inputs. Bytes stay bytes up to here, to keep rollouts small."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from hpcrl.envs.parts import Part
from hpcrl.nn.devices import may_use_kernels
from hpcrl.nn.encoders import DENSE
from hpcrl.runtime.kernels import kernel

BACKGROUND_UNIT = 1 / 32  # What a network multiplies a screen by, once its background has been taken away.


def split(batch: Tensor, parts: Sequence[Part]) -> list[Tensor]:
    """Return each part [N, *shape] of encoded observations, as `Spaces.split` does."""
    if len(parts) == 1:
        return [batch]
    columns = batch.split([part.nbytes for part in parts], 1)
    return [
        from_bytes(own, part.has_bytes).view(-1, *part.shape)
        for own, part in zip(columns, parts, strict=True)
    ]


def from_bytes(columns: Tensor, has_bytes: bool) -> Tensor:
    """Return columns of bytes as a tensor of their own, with the bytes or the floats that they hold."""
    own = columns.clone(memory_format=torch.contiguous_format)
    return own if has_bytes else own.view(torch.float32)


class Normalisation(nn.Module):
    """A model's normalisation, whose arrays are its buffers. `rl.learning.normaliser` describes them.

    It takes the parts of observations. A dense encoder's come out as floats [N, F], and the others' as
    [N, planes, height, width], in which bytes are still bytes.
    """

    reward_scale: Tensor

    def __init__(
        self, parts: Sequence[Part], names: Sequence[str], arrays: Mapping[str, NDArray[Any]]
    ) -> None:
        super().__init__()
        self.register_buffer("reward_scale", torch.tensor(arrays["reward_scale"]))
        for number, (part, name) in enumerate(zip(parts, names, strict=True)):
            layer = (_Vector if name == DENSE else _Picture)(part)
            for array in ("shift", "scale", "limit"):
                own = arrays.get(f"{number}.{array}")
                layer.register_buffer(array, None if own is None else torch.tensor(own))
            self.add_module(str(number), layer)

    def forward(self, parts: Sequence[Tensor]) -> list[Tensor]:
        return [layer(part) for layer, part in zip(self.children(), parts, strict=True)]


class _Vector(nn.Module):
    shift: Tensor
    scale: Tensor
    limit: Tensor

    def __init__(self, part: Part) -> None:
        super().__init__()
        self.part = part

    def forward(self, inputs: Tensor) -> Tensor:
        return self.standardised(inputs.flatten(1), self.shift.shape)

    def standardised(self, inputs: Tensor, shape: Sequence[int]) -> Tensor:
        return ((inputs - self.shift.view(shape)) * self.scale.view(shape)).clamp(-self.limit, self.limit)


class _Picture(_Vector):
    def forward(self, inputs: Tensor) -> Tensor:
        if self.shift is None:
            return self.part.as_planes(inputs)
        if self.part.has_bytes:
            return self.part.as_planes(less_background(inputs, self.shift))
        return self.standardised(self.part.as_planes(inputs), (-1, 1, 1))


def less_background(screens: Tensor, background: Tensor) -> Tensor:
    """Take a background from screens of bytes [N, ...], and return the difference as int8.

    The scenery, which is most of a screen, would otherwise outweigh the few things that move. Differences
    up to 15 are exact, since they may be labels. Larger ones are about halved, to fit.
    """
    mean = background.round().flatten()
    if not may_use_kernels(screens):
        differences = screens - mean.view(-1, *screens.shape[1:])
        most = (differences.abs() * (15 / 32)).floor() + 8
        return differences.minimum(most).maximum(-most).to(torch.int8)
    pixels = screens.contiguous().numpy().reshape(len(screens), -1)
    return torch.from_numpy(_differences(pixels, mean.numpy().astype(np.uint8))).view(screens.shape)


class Planes(nn.Module):
    """Converts [N, planes, height, width] to floats whose planes come last in memory, for convolutions."""

    def __init__(self, part: Part) -> None:
        super().__init__()
        self._byte_scale = part.byte_scale

    def unit(self, planes: Tensor) -> float:
        """Return what these planes' numbers are multiplied by."""
        return {torch.uint8: self._byte_scale, torch.int8: BACKGROUND_UNIT}.get(planes.dtype, 1.0)

    def forward(self, planes: Tensor) -> Tensor:
        if planes.is_floating_point():
            return planes.contiguous(memory_format=torch.channels_last)
        if not may_use_kernels(planes):
            return planes.float().mul_(self.unit(planes)).contiguous(memory_format=torch.channels_last)
        count, channels, height, width = planes.shape
        if channels % 4 == 0 and planes.is_contiguous():
            words = _interleaved(planes.numpy().view(np.uint8).reshape(count, channels, height * width))
            pixels = words.view(planes.numpy().dtype).ravel()
        else:
            pixels = planes.permute(0, 2, 3, 1).contiguous().numpy().ravel()
        unit = np.float32(self.unit(planes))
        if torch.is_autocast_enabled("cpu"):
            cells = torch.from_numpy(_bfloat16_bits(pixels, unit)).view(torch.bfloat16)
        else:
            cells = torch.from_numpy(_floats(pixels, unit))
        return cells.view(count, height, width, channels).permute(0, 3, 1, 2)


class FlattenPlanes(nn.Module):
    """Flattens [N, planes, height, width] with the planes last, as they are in memory, so without a copy."""

    def forward(self, planes: Tensor) -> Tensor:
        return planes.permute(0, 2, 3, 1).flatten(1)


@kernel
def _differences(pixels: NDArray[np.uint8], mean: NDArray[np.uint8]) -> NDArray[np.int8]:
    """Do `less_background` for [N, F] and [F]."""
    differences = np.empty(pixels.shape, np.int8)
    for number in range(len(pixels)):
        for index in range(len(mean)):
            difference = np.int16(pixels[number, index]) - np.int16(mean[index])
            most = np.int16((np.int16(abs(difference) * 15) >> 5) + 8)
            differences[number, index] = max(min(np.int16(difference), most), np.int16(-most))
    return differences


@kernel
def _floats(pixels: NDArray[Any], unit: np.float32) -> NDArray[np.float32]:
    """Return bytes times `unit`. torch takes several times as long to convert them."""
    floats = np.empty(len(pixels), np.float32)
    for index in range(len(pixels)):
        floats[index] = np.float32(pixels[index]) * unit
    return floats


@kernel
def _bfloat16_bits(pixels: NDArray[Any], unit: np.float32) -> NDArray[np.uint16]:
    """Return the upper halves of those floats, rounded."""
    halves = np.empty(len(pixels), np.uint16)
    for index in range(len(pixels)):
        bits = np.float32(np.float32(pixels[index]) * unit).view(np.uint32)
        halves[index] = np.uint32(bits + np.uint32(0x8000)) >> np.uint32(16)
    return halves


@kernel
def _interleaved(pixels: NDArray[np.uint8]) -> NDArray[np.uint32]:
    """Return [N, planes, cells] as words [N, cells * planes / 4]. torch's transpose costs as much as a layer.

    Four planes at a time are packed into little-endian words, which the compiler can vectorise.
    """
    count, planes, cells = pixels.shape
    groups = planes // 4
    words, packed = np.empty(cells, np.uint32), np.empty((count, cells * groups), np.uint32)
    for number in range(count):
        for group in range(groups):
            four = pixels[number, 4 * group : 4 * group + 4]
            target = packed[number] if groups == 1 else words
            for cell in range(cells):
                target[cell] = four[0, cell] | four[1, cell] << 8 | four[2, cell] << 16 | four[3, cell] << 24
            if groups > 1:
                for cell in range(cells):
                    packed[number, cell * groups + group] = words[cell]
    return packed
