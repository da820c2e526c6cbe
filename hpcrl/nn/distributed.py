"""Data-parallel training: sums and means over a group of ranks.

Trainers with a GPU each sum their gradients by NCCL. All else passes through host memory, so that MPI need
not know CUDA.
"""

import socket
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import distributed

from hpcrl.nn.optim import FlatAdamW
from hpcrl.runtime.comm.hardware import machine_id
from hpcrl.runtime.comm.world import Group, Pause
from hpcrl.runtime.errors import say
from hpcrl.runtime.job import Job
from hpcrl.runtime.settings import RunSettings
from hpcrl.runtime.world import Loop, Steps

CONNECT_TIMEOUT = timedelta(seconds=30)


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
    was_started = distributed.is_initialized()  # By a script that calls hpcrl.train.
    problem = yield from _start(job.group, backend, torch.device(job.device), hang_minutes)
    if not problem:
        job.group = TorchGroup(job.group.communicator)
    elif job.index == 0:
        say(f"warning: gradients are summed through MPI, since {backend} did not start: {problem}")
    job.metrics.record(all_reduce="mpi" if problem else backend)
    yield from training
    if distributed.is_initialized() and not was_started:
        distributed.destroy_process_group()


def _start(group: Group, backend: str, device: torch.device, hang_minutes: float) -> Steps[str | None]:
    """Start torch.distributed on a port that the system picks, and return any member's problem."""
    machines = yield from group.gather(machine_id())
    host = "localhost" if len(set(machines)) == 1 else socket.gethostname()
    store: Any = None

    def listen() -> None:
        nonlocal store
        if group.rank == 0:
            store = distributed.TCPStore(host, 0, group.size, True, CONNECT_TIMEOUT, wait_for_workers=False)

    def connect() -> None:
        nonlocal store
        if group.rank:
            store = distributed.TCPStore(host, port, group.size, False, CONNECT_TIMEOUT)

    def join() -> None:
        timeout = timedelta(minutes=hang_minutes)
        distributed.init_process_group(
            backend, store=store, rank=group.rank, world_size=group.size, timeout=timeout
        )
        one = torch.ones(1, device=device)
        distributed.all_reduce(one)  # NCCL connects at its first use.
        one.item()

    if problem := (yield from _attempt(group, listen)):
        return problem
    host, port = yield from group.broadcast((host, store.port if group.rank == 0 else 0))
    return (yield from _attempt(group, connect)) or (yield from _attempt(group, join))


def _attempt(group: Group, action: Callable[[], None]) -> Steps[str | None]:
    problem = None
    try:
        action()
    except (RuntimeError, ValueError) as error:
        problem = str(error).partition("\n")[0] or type(error).__name__
    return next(filter(None, (yield from group.gather(problem))), None)
