"""Data-parallel training: sums and means over a group of ranks.

They pass through host memory, so that MPI need not know CUDA.
"""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from hpcrl.nn.optim import FlatAdamW
from hpcrl.runtime.comm.world import Group
from hpcrl.runtime.world import Loop, Steps


def all_reduce_gradients(
    group: Group, optimiser: FlatAdamW, scalars: ArrayLike = ()
) -> Steps[NDArray[np.float64]]:
    """Replace the optimiser's gradient by its sum over the group, and return the sums of `scalars` [N].

    The scalars, such as losses, counts and a wish to stop, travel in the same message as float32. So
    counts are exact up to 2**24.
    """
    totals = np.array(scalars, np.float64)
    if group.size == 1:
        return totals
    gradient = optimiser.gradient
    message = torch.empty(len(gradient) + len(totals), pin_memory=gradient.is_cuda)
    gradient_part, scalar_part = message.split([len(gradient), len(totals)])
    gradient_part.copy_(gradient)
    scalar_part.copy_(torch.from_numpy(totals))
    yield from group.sum(message.numpy())
    gradient.copy_(gradient_part)
    return scalar_part.double().numpy()


def all_reduce_mean(group: Group, tensors: Sequence[torch.Tensor]) -> Loop:
    """Replace each tensor by its mean over the group, in one transfer. None changes before it is complete."""
    if group.size > 1 and tensors:
        flat = torch.cat([tensor.flatten() for tensor in tensors]).cpu()
        yield from group.mean(flat.numpy())
        for tensor, mean in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
            tensor.copy_(mean.view(tensor.shape))
