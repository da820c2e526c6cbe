"""Data-parallel training: sums and means over a group of ranks.

Trainers with a GPU each sum their gradients by NCCL. All else passes through host memory, so that MPI need
not know CUDA.
"""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import distributed

from hpcrl.nn import process_group
from hpcrl.nn.optim import FlatAdamW
from hpcrl.runtime.comm.group import Group
from hpcrl.runtime.errors import say
from hpcrl.runtime.job import Job
from hpcrl.runtime.settings import RunSettings
from hpcrl.runtime.world import Loop, Pause, Steps


class TorchGroup(Group):
    """A group that can also sum a tensor where it lies, by torch.distributed."""

    def sum_tensor(self, tensor: torch.Tensor) -> Loop:
        """Call this right after another collective: a GPU must not wait for a rank that waits for us."""
        work: Any = distributed.all_reduce(tensor, async_op=True)
        while tensor.is_cpu and not work.is_completed():
            yield Pause.TRANSFER
        work.wait()  # Under NCCL only the GPU waits.


def data_parallel(job: Job, run: RunSettings, training: Loop) -> Loop:
    """Return a trainer's loop, in which `job.group` is a `TorchGroup` if `run.all_reduce` calls for one."""
    gpus = job.gpus_of(job.role)
    has_a_gpu_each = None not in gpus and len(set(gpus)) == len(gpus)
    if job.group.size == 1 or run.all_reduce == "mpi" or (run.all_reduce == "auto" and not has_a_gpu_each):
        return training
    return _with_torch_group(job, "gloo" if run.all_reduce == "gloo" else "nccl", run.hang_minutes, training)


def all_reduce_gradients(
    group: Group, optimiser: FlatAdamW, scalars: ArrayLike = ()
) -> Steps[NDArray[np.float64]]:
    """Replace the optimiser's gradient by its sum over the group, and return the sums of `scalars` [N].

    The scalars, such as losses, counts and a wish to stop, may travel in the same message as float32. So
    counts are exact up to 2**24.
    """
    totals = np.array(scalars, np.float64)
    if group.size == 1:
        return totals
    gradient = optimiser.gradient
    if isinstance(group, TorchGroup):
        yield from group.sum(totals) if len(totals) else group.barrier()
        yield from group.sum_tensor(gradient)
        return totals
    message = torch.empty(len(gradient) + len(totals), pin_memory=gradient.is_cuda)
    gradient_part, scalar_part = message.split([len(gradient), len(totals)])
    gradient_part.copy_(gradient)
    scalar_part.copy_(torch.from_numpy(totals))
    yield from group.sum(message.numpy())
    gradient.copy_(gradient_part)
    return scalar_part.double().numpy()


def all_reduce_mean(group: Group, tensors: Sequence[torch.Tensor]) -> Loop:
    """Replace each tensor by its mean over the group, in one transfer. None changes before it is complete."""
    if group.size == 1 or not tensors:
        return
    flat = torch.cat([tensor.flatten() for tensor in tensors])
    if isinstance(group, TorchGroup):
        yield from group.barrier()
        yield from group.sum_tensor(flat)
        flat /= group.size
    else:
        flat = flat.cpu()
        yield from group.mean(flat.numpy())
    for tensor, mean in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
        tensor.copy_(mean.view(tensor.shape))


def _with_torch_group(job: Job, backend: str, hang_minutes: float, training: Loop) -> Loop:
    timeout = timedelta(minutes=hang_minutes)
    problem = yield from process_group.start(job.group, backend, torch.device(job.device), timeout)
    job.metrics.record(all_reduce="mpi" if problem else backend)
    if problem:
        if job.index == 0:
            say(f"warning: gradients are summed through MPI, since {backend} did not start: {problem}")
        return (yield from training)
    job.group, has_returned = TorchGroup(job.group.communicator), False
    try:
        yield from training
        has_returned = True
    finally:  # torch would refuse the process group of a study's next trial.
        process_group.end(orderly=has_returned)
