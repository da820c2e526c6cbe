"""The autoencoder as a torch network, and its loss."""

import functools
from collections import OrderedDict
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from hpcrl.nn import devices
from hpcrl.nn.optim import weights_of
from hpcrl.rl.model import Model
from hpcrl.robot.autoencoder import layers, record
from hpcrl.robot.autoencoder.config import ModelSettings
from hpcrl.runtime.errors import UsageError

OUTPUT_SIDE = 64
SIGMA = 0.1
LOSSES = "loss", "reconstruction_loss", "velocity_loss"


def soft_argmax(maps: Tensor) -> Tensor:
    """Return the expected (x, y) [N, K, 2] under the softmax of each map [N, K, height, width]."""
    return maps.flatten(2).softmax(2) @ _grid(*maps.shape[2:], maps.device)


@functools.cache  # A CUDA graph cannot copy from the host.
def _grid(height: int, width: int, device: torch.device) -> Tensor:
    return torch.from_numpy(layers.grid(height, width)).to(device)


def heatmaps(points: Tensor, side: int, sigma: Tensor | float) -> Tensor:
    """Return heatmaps [N, K, side, side] of exp(-distance² / sigma²) around points [N, K, 2]."""
    axis = torch.linspace(-1, 1, side, device=points.device)
    profiles = torch.exp(-(((axis - points[..., None]) / sigma) ** 2))
    across, down = profiles.transpose(1, 3).contiguous().unbind(2)
    return (down[:, :, None] * across[:, None]).permute(0, 3, 1, 2)  # Channels last, for the convolutions.


def velocity_changes(points: Tensor) -> Tensor:
    """Return the mean squared second difference [N, frames - 2] of points [N, frames, K, 2]."""
    return points.diff(n=2, dim=1).square().mean((2, 3))


def resized(images: Tensor) -> Tensor:
    size = OUTPUT_SIDE, OUTPUT_SIDE
    if images.shape[2:] == size:
        return images
    return functional.interpolate(images, size, mode="bilinear", antialias=True)


class Encoder(nn.Module):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.blocks = _stack(3, layers.encoder_blocks(settings))
        first = settings.temperature
        self.temperature = nn.Parameter(torch.tensor([first])) if settings.name == "dsae" else first
        if settings.colour_filters:
            filters = self.blocks.get_parameter("0.convolution.weight").detach()
            filters -= filters.mean(1, keepdim=True)

    def forward(self, images: Tensor) -> Tensor:
        return soft_argmax(devices.in_bfloat16(images, self.blocks, images) / self.temperature)


class Decoder(nn.Module):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        points, shape = settings.point_count, (3, OUTPUT_SIDE, OUTPUT_SIDE)
        self._side = {"keynet": OUTPUT_SIDE // 4, "dsae": 0}.get(settings.name, OUTPUT_SIDE)
        if self._side:
            self.blocks = _stack(points, layers.decoder_blocks(settings))
        elif settings.learn_sigma:
            raise UsageError(
                "model.name=dsae draws no heatmaps, so it has no sigma. Set model.learn_sigma=false."
            )
        else:
            self.blocks = nn.Sequential(
                nn.Flatten(), nn.Linear(2 * points, 3 * OUTPUT_SIDE**2), nn.Unflatten(1, shape)
            )
        self.sigma = nn.Parameter(torch.tensor([SIGMA])) if settings.learn_sigma else SIGMA
        self.background = nn.Parameter(torch.zeros(1, *shape)) if settings.background != "off" else 0.0

    def forward(self, points: Tensor) -> Tensor:
        if not self._side:  # Coordinates would lose too much in bfloat16.
            return self.blocks(points) + self.background
        return (
            devices.in_bfloat16(points, self.blocks, heatmaps(points, self._side, self.sigma))
            + self.background
        )

    @torch.no_grad()
    def start_from(self, images: Tensor) -> None:
        """Begin by drawing the mean of these bytes alone. Points would otherwise settle on the scenery."""
        assert isinstance(self.background, Tensor)
        self.background.copy_(resized(images.mean(0, keepdim=True, dtype=torch.float32) / 255))
        for parameter in list(self.blocks.parameters())[-2:]:
            parameter.mul_(0.01)


class Autoencoder(nn.Module):
    def __init__(self, settings: ModelSettings, camera: dict[str, Any]) -> None:
        super().__init__()
        self._settings, self._camera = settings, camera
        if min(layers.map_sides(layers.encoder_blocks(settings), min(camera["width"], camera["height"]))) < 2:
            raise UsageError(
                f"images of {camera['width']} by {camera['height']} are too small for "
                f"model.name={settings.name}. Use model.name=basic, or collect larger ones."
            )
        self.encoder, self.decoder = Encoder(settings), Decoder(settings)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, clips: Tensor, noise: float = 0.0, colour_weight: float = 0.0) -> tuple[Tensor, Tensor]:
        """Return each frame's squared error and its points, for bytes [N, frames, 3, height, width].

        With a `colour_weight`, the part of the error that is not grey is added again, so many times.
        """
        images = clips.flatten(0, 1).contiguous(memory_format=torch.channels_last) / 255
        points = self.encoder(images + noise * torch.randn_like(images) if noise else images)
        differences = self.decoder(points) - resized(images)
        errors = differences.square().mean((1, 2, 3))
        if colour_weight:
            errors = errors + colour_weight * (errors - differences.mean(1).square().mean((1, 2)))
        return errors.unflatten(0, clips.shape[:2]), points.unflatten(0, clips.shape[:2])

    def model(self) -> Model:
        return record.model_of(self._settings, self._camera, weights_of(self))


def losses(errors: Tensor, points: Tensor, velocity_weight: float) -> dict[str, Tensor]:
    """Return means over every triple of consecutive frames, or over the frames of clips too short for one."""
    if errors.shape[1] < 3:
        return {"loss": errors.mean(), "reconstruction_loss": errors.mean()}
    reconstruction, velocity = errors.unfold(1, 3, 1).mean(), velocity_changes(points).mean()
    total = reconstruction + velocity_weight * velocity
    return {"loss": total, "reconstruction_loss": reconstruction, "velocity_loss": velocity}


def _stack(channels: int, blocks: list[layers.Block]) -> nn.Sequential:
    stack = nn.Sequential()
    for block in blocks:
        parts: OrderedDict[str, nn.Module] = OrderedDict()
        if block.doubled:
            parts["enlarge"] = nn.Upsample(scale_factor=2, mode="bilinear")
        parts["convolution"] = nn.Conv2d(
            channels, block.channels, block.kernel, block.stride, block.padding, bias=block.bare
        )
        if block.pooled:
            parts["pool"] = nn.MaxPool2d(2, padding=1)
        if not block.bare:
            parts |= {"norm": nn.BatchNorm2d(block.channels), "relu": nn.ReLU(inplace=True)}
        stack.append(nn.Sequential(parts))
        channels = block.channels
    return stack
