"""Observations to latents, and actions to tokens.

A latent ends in a LayerNorm without a gain, which the latent loss would otherwise shrink.
"""

import itertools
import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from hpcrl.unizero.config import GROUP, ModelSettings
from hpcrl.unizero.network.transformer import Block, mlp
from hpcrl.unizero.tasks import Task

STRIDE = 8


def normalise(x: Tensor, width: int) -> Tensor:
    return functional.layer_norm(x, (width,))


def sim_norm(x: Tensor, width: int) -> Tensor:
    """Return a softmax within each group of 8 channels (Hansen et al. 2024, TD-MPC2)."""
    return x.reshape(*x.shape[:-1], width // GROUP, GROUP).softmax(-1).flatten(-2)


class VectorEncoder(nn.Module):
    centre: Tensor
    scale: Tensor

    def __init__(self, task: Task, settings: ModelSettings) -> None:
        super().__init__()
        (size,), self._width = task.observation_shape, settings.latent_width
        self.register_buffer(
            "centre", torch.zeros(size) if task.centre is None else torch.tensor(task.centre)
        )
        self.register_buffer("scale", torch.ones(size) if task.scale is None else torch.tensor(task.scale))
        self.layers = mlp(size, max(128, settings.width), self._width)

    def forward(self, observations: Tensor) -> Tensor:
        scaled = (observations - self.centre) * self.scale
        return normalise(self.layers(scaled.sign() * scaled.abs().log1p()), self._width)


class Residual(nn.Module):
    """A residual block. Each image is normalised alone, so the update does not depend on a batch's split."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for _ in range(2):
            self.layers.extend(
                [nn.GroupNorm(1, channels), nn.GELU(), nn.Conv2d(channels, channels, 3, padding=1)]
            )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.layers(x)


class ConvolutionalEncoder(nn.Module):
    def __init__(self, task: Task, settings: ModelSettings) -> None:
        super().__init__()
        (colours, *sides), self._width = task.observation_shape, settings.latent_width
        channels = [colours, settings.image_channels // 2, settings.image_channels, settings.image_channels]
        stages: list[nn.Module] = []
        for before, after in itertools.pairwise(channels):
            stages += [nn.Conv2d(before, after, 3, stride=2, padding=1), Residual(after)]
        cells = math.prod(math.ceil(side / STRIDE) for side in sides)
        self.layers = nn.Sequential(*stages, nn.GELU(), nn.Flatten(), nn.Linear(cells * after, self._width))

    def forward(self, images: Tensor) -> Tensor:
        return normalise(self.layers(images.float() / 255), self._width)


class VisionTransformer(nn.Module):
    """Patches of 8 by 8, and the mean over them (Dosovitskiy et al. 2021)."""

    def __init__(self, task: Task, settings: ModelSettings) -> None:
        super().__init__()
        (colours, *sides), width, self._width = task.observation_shape, settings.width, settings.latent_width
        self.patches = nn.Conv2d(colours, width, STRIDE, stride=STRIDE)
        self.positions = nn.Parameter(0.02 * torch.randn(math.prod(side // STRIDE for side in sides), width))
        self.blocks = nn.Sequential(*(Block(width, settings.heads) for _ in range(settings.image_layers)))
        self.out = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, self._width))

    def forward(self, images: Tensor) -> Tensor:
        tokens = self.patches(images.float() / 255).flatten(2).transpose(1, 2) + self.positions
        return normalise(self.out(self.blocks(tokens).mean(1)), self._width)


class DiscreteActions(nn.Module):
    def __init__(self, choices: int, width: int) -> None:
        super().__init__()
        self.table = nn.Parameter(0.5 * torch.randn(choices, width))

    def forward(self, actions: Tensor) -> Tensor:
        return functional.embedding(actions[..., 0].long(), self.table)


class ContinuousActions(nn.Module):
    def __init__(self, size: int, width: int) -> None:
        super().__init__()
        self._width = width
        # A softmax flattens small weights into one token for all actions.
        self.map = nn.Parameter(2 / math.sqrt(size) * torch.randn(size, width))

    def forward(self, actions: Tensor) -> Tensor:
        return sim_norm(actions @ self.map, self._width)


def encoder_for(task: Task, settings: ModelSettings) -> nn.Module:
    if not task.is_image:
        return VectorEncoder(task, settings)
    return (VisionTransformer if settings.image_encoder == "vit" else ConvolutionalEncoder)(task, settings)
