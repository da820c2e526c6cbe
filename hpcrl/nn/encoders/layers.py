"""The encoders' layers. Each takes one part of an observation, as `inputs.Normalisation` gives it."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from hpcrl.envs.parts import Part
from hpcrl.nn import devices
from hpcrl.nn.encoders import DENSE, SHORTEST_SIDES, has_many_planes_last, require_picture
from hpcrl.nn.encoders.inputs import FlattenPlanes, Planes
from hpcrl.runtime.kernels import compiler_target

CPU_HAS_BFLOAT16 = "+avx512bf16" in compiler_target()  # torch would emulate it on others, slowly.
LARGE = "board", "screen", "atari", "elf_atari"  # The others have too little arithmetic to gain by it.
LEAK = 0.1
ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU}


class Encoder(nn.Module):
    """An encoder for each part, whose features [N, width] are then side by side.

    names: each part's encoder. A dense one has `hidden` layers, which may be none.
    picture_width: the features of each picture.
    """

    def __init__(
        self,
        parts: Sequence[Part],
        names: Sequence[str],
        *,
        hidden: Sequence[int],
        activation: str,
        picture_width: int,
    ) -> None:
        super().__init__()
        self._names, self.parts, self.width = names, nn.ModuleList(), 0
        for part, name in zip(parts, names, strict=True):
            if name == DENSE:
                self.parts.append(dense([part.size, *hidden], activation))
                self.width += [part.size, *hidden][-1]
            else:
                require_picture(part, name)
                self.parts.append(nn.Sequential(*_CONVOLUTIONS[name](part, picture_width)))
                self.width += _output_size([self.parts[-1]], part)
        initialise(self)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        features = [
            layers(own) if name == DENSE else self._convolved(name, layers, own)
            for name, layers, own in zip(self._names, self.parts, inputs, strict=True)
        ]
        return features[0] if len(features) == 1 else torch.cat(features, 1)

    def _convolved(self, name: str, layers: nn.Module, pictures: Tensor) -> Tensor:
        return in_fast_precision(layers, pictures, on_cpu_too=self.training and name in LARGE)


def in_fast_precision(layers: nn.Module, pictures: Tensor, *, on_cpu_too: bool) -> Tensor:
    """Return `layers(pictures)`, with the products in bfloat16 where the device has it.

    on_cpu_too: give this only to train, so that a model acts alike on every CPU and when exported.
    """
    weight = next(layers.parameters())
    if on_cpu_too and CPU_HAS_BFLOAT16 and devices.on_cpu(weight.device):
        with torch.autocast("cpu", torch.bfloat16):
            return layers(pictures).float()
    return devices.in_bfloat16(weight, layers, pictures)


def dense(widths: Sequence[int], activation: str) -> nn.Sequential:
    """Return linear layers from the first width to the last, each followed by the activation."""
    pairs = ((nn.Linear(*sizes), ACTIVATIONS[activation]()) for sizes in itertools.pairwise(widths))
    return nn.Sequential(*itertools.chain.from_iterable(pairs))


def initialise(network: nn.Module, gain: float = math.sqrt(2)) -> None:
    """Draw the weights from a normal distribution with the deviation gain / sqrt(inputs). Biases are zero."""
    for layer in network.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            nn.init.normal_(layer.weight, std=gain / math.sqrt(layer.weight[0].numel()))
            nn.init.zeros_(layer.bias)  # type: ignore[arg-type]


def _grid(part: Part, width: int) -> list[nn.Module]:
    """Return two strided convolutions and a dense layer, for small maps like the strategy game's."""
    layers = [Planes(part), nn.Conv2d(part.planes_shape[0], 16, 3, 2, 1), _leaky()]
    layers += [nn.Conv2d(16, 32, 3, 2, 1), _leaky(), FlattenPlanes()]
    return [*layers, nn.Linear(_output_size(layers, part), width), _leaky()]


def _board(part: Part, width: int) -> list[nn.Module]:
    """Return MinAtar's network (Young and Tian 2019, arXiv:1903.03176), with layer normalisation."""
    # Three equal sides do not show which has the planes. Gymnasium's custom is the last.
    is_cube = len(part.shape) == 3 and len(set(part.shape)) == 1
    layers: list[nn.Module] = [_PlanesFromLastAxis() if is_cube else nn.Identity(), Planes(part)]
    layers += [nn.Conv2d(part.planes_shape[0], 16, 3), nn.ReLU(inplace=True), FlattenPlanes()]
    return [*layers, *_normalised_dense(_output_size(layers, part), width)]


class _PlanesFromLastAxis(nn.Module):
    def forward(self, pictures: Tensor) -> Tensor:
        return pictures.permute(0, 3, 1, 2)


def screen(part: Part, width: int) -> list[nn.Module]:
    """Return the Nature CNN with half of its channels, and layer normalisation."""
    planes_last = has_many_planes_last(part)
    planes, *sides = (part.shape[2], *part.shape[:2]) if planes_last else part.planes_shape
    layers: list[nn.Module] = [_PlanesFromLastAxis()] if planes_last else []
    # The strides would never reach the last rows and columns of any other size than 36, 44, 52 and so on.
    below, right = ((SHORTEST_SIDES["screen"] - side) % 8 for side in sides)
    if below or right:
        layers.append(nn.ZeroPad2d((0, right, 0, below)))
    layers.append(_NatureConvolutions(part, planes, 16))
    return [*layers, *_normalised_dense(_output_size(layers, part), width)]


def _atari(part: Part, width: int) -> list[nn.Module]:
    """Return the Nature CNN."""
    convolutions = _NatureConvolutions(part, part.planes_shape[0], 32)
    return [convolutions, nn.Linear(_output_size([convolutions], part), width), nn.ReLU(inplace=True)]


class _NatureConvolutions(nn.Module):
    """The three convolutions of Mnih et al. (2015), from screens to flat features [N, F]."""

    def __init__(self, part: Part, planes: int, channels: int) -> None:
        super().__init__()
        self.planes, self.flatten, twice = Planes(part), FlattenPlanes(), 2 * channels
        first = nn.Conv2d(planes, channels, 8, 4)
        self.layers = nn.ModuleList([first, nn.Conv2d(channels, twice, 4, 2), nn.Conv2d(twice, twice, 3)])

    def forward(self, screens: Tensor) -> Tensor:
        features = self.planes(screens)
        for layer in self.layers:
            features = layer(features).relu_()
        return self.flatten(features)


def _normalised_dense(inputs: int, width: int) -> list[nn.Module]:
    """Layer normalisation keeps Q-learning stable without a target network (Gallici et al. 2025)."""
    return [nn.Linear(inputs, width), nn.LayerNorm(width, elementwise_affine=False), nn.ReLU()]


def _elf_atari(part: Part, width: int) -> list[nn.Module]:
    """Return ELF's network for Atari (Tian et al. 2017): four convolutions with pooling."""
    layers: list[nn.Module] = [Planes(part)]
    for inputs, outputs, size in (part.planes_shape[0], 32, 5), (32, 32, 5), (32, 64, 3), (64, 64, 3):
        layers += [nn.Conv2d(inputs, outputs, size, padding=size // 2), _leaky(), nn.MaxPool2d(2)]
    return [*layers, FlattenPlanes(), nn.Linear(_output_size(layers, part), width), nn.PReLU()]


def _elf_rts(part: Part, _width: int) -> list[nn.Module]:
    """Return ELF's network for MiniRTS: four convolutions with batch normalisation, and no dense layer."""
    layers: list[nn.Module] = [Planes(part)]
    planes = part.planes_shape[0]
    for _ in range(2):
        for _ in range(2):
            layers += [nn.Conv2d(planes, planes, 3, padding=1), nn.BatchNorm2d(planes), _leaky()]
        layers.append(nn.MaxPool2d(2))
    return [*layers, FlattenPlanes()]


_CONVOLUTIONS = {
    "board": _board,
    "grid": _grid,
    "screen": screen,
    "atari": _atari,
    "elf_atari": _elf_atari,
    "elf_rts": _elf_rts,
}


def _leaky() -> nn.Module:
    return nn.LeakyReLU(LEAK, inplace=True)


def _output_size(layers: list[nn.Module], part: Part) -> int:
    with torch.no_grad():
        return nn.Sequential(*layers).eval()(torch.zeros(1, *part.planes_shape)).numel()
