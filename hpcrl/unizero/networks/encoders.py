"""Observations to latents, and actions to tokens.

A latent ends in a LayerNorm without a gain, which the latent loss would otherwise shrink.
"""

import itertools
import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from hpcrl.unizero.config.model import GROUP, ModelSettings
from hpcrl.unizero.networks.keypoints import Keypoints
from hpcrl.unizero.networks.screens import ScreenConvolutions
from hpcrl.unizero.networks.transformer import Block, mlp
from hpcrl.unizero.tasks.task import Task

STRIDE = 8
VIEW_WIDTH = 32
BOARD_GAIN, VIEW_GAIN = 0.3, 3.0  # Or the whole board's many inputs drown the views, which generalise.


def normalise(x: Tensor, width: int) -> Tensor:
    return functional.layer_norm(x, (width,))


def sim_norm(x: Tensor, width: int) -> Tensor:
    """Return a softmax within each group of 8 channels (Hansen et al. 2024, TD-MPC2)."""
    return x.reshape(*x.shape[:-1], width // GROUP, GROUP).softmax(-1).flatten(-2)


def _hidden(settings: ModelSettings) -> int:
    return max(128, settings.width)


class VectorEncoder(nn.Module):
    """Its `shift` and `scale` belong to the model's normalisation, and not to its weights."""

    shift: Tensor
    scale: Tensor

    def __init__(self, task: Task, settings: ModelSettings) -> None:
        super().__init__()
        (size,), self._width = task.observation_shape, settings.latent_width
        self.register_buffer("shift", torch.zeros(size), persistent=False)
        self.register_buffer("scale", torch.ones(size), persistent=False)
        self.layers = mlp(size, _hidden(settings), self._width)

    def forward(self, observations: Tensor) -> Tensor:
        return normalise(self.layers(self._scaled(observations)), self._width)

    def _scaled(self, observations: Tensor) -> Tensor:
        scaled = (observations - self.shift) * self.scale
        return scaled.sign() * scaled.abs().log1p()


class EgocentricEncoder(VectorEncoder):
    """Also sees a board [height, width, planes] from each thing that is alone in its plane, such as a player.

    What is next to a player then means the same wherever it stands (Hill et al. 2020, arXiv:1910.00571).
    """

    windows: Tensor

    def __init__(self, task: Task, settings: ModelSettings) -> None:
        super().__init__(task, settings)
        assert task.board_shape
        (height, width, self._planes), radius = task.board_shape, settings.egocentric_radius
        cells, side = height * width, 2 * radius + 1
        numbers = functional.pad(torch.arange(cells).view(height, width), [radius] * 4, value=cells)
        windows = numbers.unfold(0, side, 1).unfold(1, side, 1).reshape(cells, -1)
        self.register_buffer("windows", windows, persistent=False)  # The cells around each, or `cells`.
        self.view = nn.Linear(side * side * self._planes, VIEW_WIDTH)
        nn.init.normal_(self.view.weight, std=0.5)  # Few of its inputs are ever set.
        self.views = nn.Linear(self._planes * VIEW_WIDTH, _hidden(settings), bias=False)

    def forward(self, observations: Tensor) -> Tensor:
        boards = observations.reshape(observations.shape[0], -1, self._planes)
        is_set = (boards != 0).float()
        is_alone = (is_set.sum(1) == 1).unsqueeze(2)
        padded = functional.pad(boards, [0, 0, 0, 1])
        firsts = torch.arange(boards.shape[0], device=boards.device)[:, None, None] * padded.shape[1]
        around = padded.flatten(0, 1).index_select(0, (self.windows[is_set.argmax(1)] + firsts).flatten())
        views = self.view(around.view(boards.shape[0], self._planes, -1)).relu() * is_alone
        whole = self.layers[0](BOARD_GAIN * self._scaled(observations))
        hidden = whole + self.views(VIEW_GAIN * views.flatten(1))
        return normalise(self.layers[2](self.layers[1](hidden)), self._width)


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


class KeypointEncoder(nn.Module):
    def __init__(self, task: Task, settings: ModelSettings) -> None:
        super().__init__()
        self._width = settings.latent_width
        self.keypoints = Keypoints(task.observation_shape, settings.keypoints, task.background)
        self.layers = mlp(3 * settings.keypoints, _hidden(settings), self._width)

    def forward(self, images: Tensor) -> Tensor:
        return normalise(self.layers(self.keypoints(images)), self._width)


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
        is_board = settings.egocentric_radius and task.board_shape
        return (EgocentricEncoder if is_board else VectorEncoder)(task, settings)
    kinds = {
        "cnn": ConvolutionalEncoder,
        "screen": ScreenConvolutions,
        "vit": VisionTransformer,
        "keypoints": KeypointEncoder,
    }
    return kinds[settings.encoder_of(task.observation_shape)](task, settings)
