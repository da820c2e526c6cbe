"""CUDA graphs: a function's kernels are captured once, and then all launched by one call."""

import contextlib
import functools
import gc
import os
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hpcrl.nn import devices
from hpcrl.runtime.errors import Fault, say_once

Outputs = tuple[Tensor, ...]
Work = Callable[[], Outputs]

EAGER_CALLS = 2  # Before a capture. Libraries set themselves up in these, which a capture forbids.
MOST_GRAPHS = 64  # Of one function. The one that was used longest ago makes way.
SWITCH = "HPCRL_CUDA_GRAPHS"  # An environment variable, which turns graphs off with 0.


@dataclass(frozen=True)
class Padded:
    """An array that the function sees with `rows` rows. The further ones hold zeros, or earlier calls'."""

    array: NDArray[Any]
    rows: int


def padded_size(count: int, least: int) -> int:
    """Round up to `least`, a power of two, or halfway between two. So few sizes need a graph."""
    power = 1 << max(0, count - 1).bit_length()
    halfway = 3 * power // 4
    return max(least, halfway if halfway >= count else power)


class CudaRecorder:
    """Captures graphs that share one pool of memory."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._pool = device, torch.cuda.graph_pool_handle()
        self._stream = devices.side_stream(device, "capture")

    def warm_up(self, work: Work) -> Outputs:
        """Do the work on the stream that will capture it."""
        current = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(current)
        with torch.cuda.stream(self._stream):
            outputs = work()
        current.wait_stream(self._stream)
        return outputs

    def capture(self, work: Work) -> Work:
        """Return what replays the work, which is not done meanwhile."""
        graph = torch.cuda.CUDAGraph()
        capturing = torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local")
        # The stream's block puts the stream back, which a failed capture does not.
        with _collector_paused(), _own_workspaces(), torch.cuda.stream(self._stream), capturing:
            outputs = work()

        def replay() -> Outputs:
            graph.replay()
            return outputs

        return replay


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Free older graphs now, since freeing one would spoil a capture."""
    gc.collect()
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextlib.contextmanager
def _own_workspaces() -> Iterator[None]:
    """Have a capture take cuBLAS's workspace from its own pool, and leave no other work pointing there.

    The workspace otherwise belongs to the stream, and torch frees it with any graph that was captured on
    that stream, under those that live on (https://github.com/pytorch/pytorch/issues/193402).
    """
    torch._C._cuda_clearCublasWorkspaces()
    try:
        yield
    finally:
        torch._C._cuda_clearCublasWorkspaces()


def recorder_for(device: torch.device) -> CudaRecorder | None:
    is_wanted = device.type == "cuda" and os.environ.get(SWITCH) != "0"
    return CudaRecorder(device) if is_wanted else None


def survives_failed_capture() -> bool:
    """Before 2.13, torch's allocator and random generator go on as if the capture were under way."""
    return torch.__version__ >= "2.13"  # It compares as a version, not as text.


@dataclass
class _Graph:
    inputs: list[Any]
    calls: int = 0
    replay: Work | None = None


class Graphed:
    """Calls a function of tensors as a CUDA graph, with one graph for each set of shapes.

    Arrays and tensors among the arguments are copied to the device. Any other argument is a constant of the
    graph. The outputs are valid until the next call. The function's Python runs only in the first few calls,
    so it must change nothing but tensors, and never read one on the host.

    If a capture fails, or without `capture`, the function is called as it is.
    """

    def __init__(
        self, function: Callable[..., Outputs], device: torch.device, name: str, *, capture: bool = True
    ) -> None:
        self._function, self._device, self._name = function, device, name
        self._recorder = recorder_for(device) if capture else None
        self._graphs: dict[Hashable, _Graph] = {}

    def __call__(self, *arguments: Any) -> Outputs:
        key = tuple(map(_signature, arguments))
        graph = self._graphs.pop(key, None) or _Graph([self._room_for(argument) for argument in arguments])
        self._graphs[key] = graph
        for argument, target in zip(arguments, graph.inputs, strict=True):
            if isinstance(argument, Padded):
                devices.upload(torch.from_numpy(argument.array), target[: len(argument.array)])
            elif isinstance(argument, np.ndarray | Tensor):
                devices.upload(torch.as_tensor(argument), target)
        work = functools.partial(self._function, *graph.inputs)
        graph.calls += 1
        if self._recorder and not graph.replay and graph.calls > EAGER_CALLS:
            self._capture(self._recorder, graph, work)
        if graph.replay:
            return graph.replay()
        return self._recorder.warm_up(work) if self._recorder else work()

    def _capture(self, recorder: CudaRecorder, graph: _Graph, work: Work) -> None:
        try:
            graph.replay = recorder.capture(work)
        except RuntimeError as error:
            self._recorder = None
            cause = str(error.__context__ or error).partition("\n")[0]
            if not survives_failed_capture():
                raise Fault(
                    f"no CUDA graph can hold {self._name} ({cause}), and torch {torch.__version__} cannot go "
                    f"on after trying. Install torch 2.13 or later, or export {SWITCH}=0."
                ) from error
            say_once(f"warning: {self._name} runs more slowly, since no CUDA graph can hold it: {cause}")
        # Only now, since the pool is freed with its last graph.
        for key in list(self._graphs)[:-MOST_GRAPHS]:
            del self._graphs[key]

    def _room_for(self, argument: Any) -> Any:
        if isinstance(argument, Padded):
            like = torch.from_numpy(argument.array)
            return torch.zeros((argument.rows, *like.shape[1:]), dtype=like.dtype, device=self._device)
        if isinstance(argument, np.ndarray | Tensor):
            like = torch.as_tensor(argument)
            return torch.zeros(like.shape, dtype=like.dtype, device=self._device)
        return argument


def _signature(argument: Any) -> Hashable:
    if isinstance(argument, Padded):
        return (argument.rows, *argument.array.shape[1:]), argument.array.dtype
    if isinstance(argument, np.ndarray | Tensor):
        return tuple(argument.shape), argument.dtype
    return argument
