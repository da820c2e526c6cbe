"""The encoder for screens: small shared convolutions, and each task's own mean screen and keypoints."""

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor, nn
from torch.nn import functional

from hpcrl.envs.parts import Part
from hpcrl.nn.devices import may_use_kernels
from hpcrl.nn.encoders import FEWEST_SHADES, layers
from hpcrl.nn.encoders.inputs import less_background
from hpcrl.unizero.config.model import ModelSettings
from hpcrl.unizero.networks.keypoints import Keypoints
from hpcrl.unizero.tasks.task import Task

FEATURES, POINT_FEATURES = 256, 128
# A new latent is then mostly its keypoints, whose coordinates carry over to places that it has not seen.
CONVOLUTIONS_GAIN, POINTS_GAIN = 0.1, 3.0
PLANES_TOGETHER = 4  # With a blank fourth plane, a colour screen's gradient takes 60% of the time on a CPU.


def has_screen_encoder(task: Task, settings: ModelSettings) -> bool:
    return task.is_image and settings.encoder_of(task.observation_shape) == "screen"


def subtracts_mean(task: Task, settings: ModelSettings) -> bool:
    """Tell whether a task's images are seen less their mean."""
    if not has_screen_encoder(task, settings):
        return False
    (part,) = task.spaces.parts
    return bool(part.space.high.max() >= FEWEST_SHADES)


class ScreenConvolutions(nn.Module):
    """The small convolutions that the other applications have for screens."""

    def __init__(self, task: Task, settings: ModelSettings) -> None:
        super().__init__()
        colours, *sides = task.observation_shape
        self.blank_planes = -colours % PLANES_TOGETHER
        part = Part("image", Box(0, 255, (colours + self.blank_planes, *sides), np.uint8))
        self.screen = nn.Sequential(*layers.screen(part, FEATURES))
        layers.initialise(self.screen)
        self.screen.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.out = nn.Linear(FEATURES, settings.latent_width)

    def forward(self, screens: Tensor) -> Tensor:
        learns = self.training and torch.is_grad_enabled()
        features = layers.in_fast_precision(self.screen, screens, on_cpu_too=learns)
        return self.out(features)


class ScreenEncoder(nn.Module):
    """One task's way into the shared convolutions. Its `background` belongs to the model's normalisation."""

    background: Tensor

    def __init__(self, task: Task, settings: ModelSettings, shared: ScreenConvolutions) -> None:
        super().__init__()
        self._convolve, self._blank_planes = shared.forward, shared.blank_planes  # Not a part of this module.
        self._subtracts_mean, self._unit = subtracts_mean(task, settings), task.spaces.parts[0].byte_scale
        self.register_buffer("background", torch.zeros(task.observation_shape), persistent=False)
        self._width = settings.latent_width
        self.points: nn.Module | None = None
        if settings.screen_keypoints:
            self.points = nn.Sequential(
                Keypoints(task.observation_shape, settings.keypoints, task.background),
                nn.Linear(3 * settings.keypoints, POINT_FEATURES),
                nn.GELU(),
                nn.Linear(POINT_FEATURES, settings.latent_width),
            )

    def forward(self, screens: Tensor, offset: Tensor | None = None) -> Tensor:
        """Encode bytes [N, planes, height, width], moved down and right by `offset` [2] pixels."""
        features = self._convolved(screens, offset)
        if self.points:
            features = CONVOLUTIONS_GAIN * features + POINTS_GAIN * self.points(screens)
        return functional.layer_norm(features, (self._width,))

    def _convolved(self, screens: Tensor, offset: Tensor | None) -> Tensor:
        screens = less_background(screens, self.background) if self._subtracts_mean else screens * self._unit
        down, right = 0, 0
        if offset is not None and may_use_kernels(screens):
            down, right = offset.tolist()
        elif offset is not None:
            screens = moved(screens, offset)
        return self._convolve(functional.pad(screens, [right, -right, down, -down, 0, self._blank_planes]))


def moved(screens: Tensor, offset: Tensor) -> Tensor:
    """Move screens and fill in zeros, without reading `offset`, which a CUDA graph may not do."""
    for axis, pixels in (2, offset[0]), (3, offset[1]):
        side = screens.shape[axis]
        sources = torch.arange(side, device=screens.device) - pixels
        is_inside = ((sources >= 0) & (sources < side)).view(-1, *[1] * (3 - axis))
        screens = screens.index_select(axis, sources.clamp(0, side - 1)) * is_inside
    return screens
