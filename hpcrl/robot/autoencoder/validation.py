"""An autoencoder's losses and points on held-out sequences."""

import math
from collections import Counter

import numpy as np
import torch
from numpy.typing import NDArray

from hpcrl.robot.autoencoder.model import Autoencoder, losses
from hpcrl.runtime.world import Steps

PIXELS_AT_A_TIME = 2**18


def measure(
    network: Autoencoder, images: NDArray[np.uint8], velocity_weight: float
) -> Steps[tuple[Counter[str], list[NDArray[np.float32]]]]:
    """Return the losses summed over the sequences, and each one's points. Every frame is encoded once."""
    device, count = (
        next(network.parameters()).device,
        max(1, 3 * PIXELS_AT_A_TIME // math.prod(images.shape[1:])),
    )
    sums: Counter[str] = Counter()
    points: list[NDArray[np.float32]] = []
    network.eval()
    for first in range(0, len(images), count):
        with torch.no_grad():
            errors, found = network(torch.from_numpy(images[first : first + count]).to(device))
        sums.update(
            {name: len(found) * float(loss) for name, loss in losses(errors, found, velocity_weight).items()}
        )
        points.extend(found.cpu().numpy())
        yield None
    network.train()
    return sums, points
