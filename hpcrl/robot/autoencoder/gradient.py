"""The gradient of the autoencoder's loss on clips of a trainer's sequences."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hpcrl.nn import devices
from hpcrl.nn.graphs import Graphed, Outputs
from hpcrl.robot.autoencoder.config import AutoencoderConfig
from hpcrl.robot.autoencoder.model import LOSSES, Autoencoder, losses


class Gradient:
    """`images` are [sequences, frames, 3, height, width]. A GPU keeps them if they fit."""

    def __init__(
        self, network: Autoencoder, images: NDArray[np.uint8], config: AutoencoderConfig, device: torch.device
    ) -> None:
        self._network, self._config = network, config
        self._images: Any = images
        self._graphed, self._losses = None, devices.Lagged()
        if not devices.on_cpu(device):
            is_stored = devices.has_room(device, images.nbytes)
            self._graphed = Graphed(self._of_frames if is_stored else self._of_clips, device, "the update")
            if is_stored:
                self._images = torch.from_numpy(images).to(device)

    def add(self, sequences: NDArray[np.int64], frames: NDArray[np.int64]) -> dict[str, float]:
        """Add the gradient for `frames` [B, clip] of `sequences` [B, 1], as its share of the whole batch.

        Returns the losses, which on a GPU are those of the call before.
        """
        if not self._graphed:
            found = self._of_clips(torch.from_numpy(self._images[sequences, frames]))[0].tolist()
        elif isinstance(self._images, Tensor):
            found = self._losses.read(*self._graphed(sequences, frames))
        else:
            found = self._losses.read(*self._graphed(self._images[sequences, frames]))
        return dict(zip(LOSSES, found, strict=False))  # Short clips have no velocity loss.

    def _of_frames(self, sequences: Tensor, frames: Tensor) -> Outputs:
        return self._of_clips(self._images[sequences, frames])

    def _of_clips(self, clips: Tensor) -> Outputs:
        learning = self._config.learning
        errors, points = self._network(clips, learning.noise, learning.colour_weight)
        found = losses(errors, points, self._config.velocity_weight)
        (found["loss"] * (len(clips) / learning.batch)).backward()
        return (torch.stack([found[name] for name in LOSSES if name in found]).detach(),)
