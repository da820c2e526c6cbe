"""An autoencoder's losses and points on held-out sequences."""

import math
import statistics

import numpy as np
import torch
from numpy.typing import NDArray

from hpcrl.robot.autoencoder.model import Autoencoder, losses
from hpcrl.runtime.world import Steps

PIXELS_AT_A_TIME = 2**18


def measure(
    network: Autoencoder, images: NDArray[np.uint8], velocity_weight: float
) -> Steps[tuple[list[dict[str, float]], list[NDArray[np.float32]]]]:
    """Return each sequence's losses, and its points [frames, K, 2]. Every frame is encoded once."""
    device = next(network.parameters()).device
    count = max(1, 3 * PIXELS_AT_A_TIME // math.prod(images.shape[1:]))
    all_losses, all_points = [], []
    network.eval()
    for first in range(0, len(images), count):
        with torch.no_grad():
            errors, points = network(torch.from_numpy(images[first : first + count]).to(device))
        for sequence in zip(errors.cpu().split(1), points.cpu().split(1), strict=True):
            all_losses.append(
                {name: float(loss) for name, loss in losses(*sequence, velocity_weight).items()}
            )
        all_points += list(points.cpu().numpy())
        yield None
    network.train()
    return all_losses, all_points


def mean_losses(sequences: list[dict[str, float]]) -> dict[str, float]:
    return {name: statistics.fmean(one[name] for one in sequences) for name in sequences[0]}
