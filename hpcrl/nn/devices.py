"""Working on a GPU without stalling it: its precision, and copies to and from it that do not wait."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray
from torch import Tensor

OVERLAPPED_BYTES = 2**18  # A smaller copy takes less time than giving it to another stream.
REPLAY_SHARE = 1 / 3  # Of a GPU's free memory. Activations need the rest.


def on_cpu(device: torch.device) -> bool:
    """Tell whether to take the CPU's path. Call it as `devices.on_cpu`, so that tests can take the other."""
    return device.type == "cpu"


def may_use_kernels(tensor: Tensor) -> bool:
    """Tell whether numba may read it. An export would take the result for a constant."""
    return on_cpu(tensor.device) and not torch.jit.is_tracing()


def has_bfloat16(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8


def has_room(device: torch.device, size: int) -> bool:
    """Tell whether a GPU can keep this many bytes of experience."""
    if device.type != "cuda":
        return True
    torch.cuda.empty_cache()
    return size < REPLAY_SHARE * torch.cuda.mem_get_info(device)[0]


def in_bfloat16(weight: Tensor, layers: Callable[..., Tensor], *inputs: Any) -> Tensor:
    """Return `layers(*inputs)`. If `weight` is float32 on a GPU that has bfloat16, products are in that."""
    device = weight.device
    if on_cpu(device) or weight.dtype != torch.float32 or not has_bfloat16(device):
        return layers(*inputs)
    with torch.autocast(device.type, torch.bfloat16, cache_enabled=False):  # A graph cannot use the cache.
        return layers(*inputs).float()


def pinned_array(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Return host memory that a GPU reads directly."""
    return torch.from_numpy(np.zeros(shape, dtype)).pin_memory().numpy()


def upload(source: Tensor, target: Tensor) -> None:
    """Begin to copy. A pinned source must not change until the device has worked on it."""
    if not (source.is_cpu and target.is_cuda):
        target.copy_(source)
    elif source.nbytes < OVERLAPPED_BYTES:
        target.copy_(source.pin_memory(), non_blocking=True)
    else:
        copying, computing = side_stream(target.device, "copy"), torch.cuda.current_stream(target.device)
        with torch.cuda.stream(copying):  # Earlier work may still be reading the target.
            arrived = source.pin_memory().to(target.device, non_blocking=True)
        computing.wait_stream(copying)
        target.copy_(arrived)
        arrived.record_stream(computing)


def to_device(array: NDArray[Any], device: torch.device) -> Tensor:
    """Return a copy on the device. Unlike `Tensor.to`, this does not wait for the work that is queued."""
    source = torch.from_numpy(array)
    upload(source, target := torch.empty_like(source, device=device))
    return target


@functools.cache
def side_stream(device: torch.device, purpose: str) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


class Download:
    """A tensor on its way to the host. `np.asarray` waits for it, and not for any later work."""

    def __init__(self, tensor: Tensor) -> None:
        self.array = to_host(tensor).numpy()  # Not filled in until it is done.
        self._event = torch.cuda.current_stream(tensor.device).record_event() if tensor.is_cuda else None

    def is_done(self) -> bool:
        return self._event is None or self._event.query()

    def wait(self) -> None:
        if self._event is not None:
            self._event.synchronize()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        self.wait()
        return np.array(self.array, dtype, copy=copy)


def to_host(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", non_blocking=True, copy=True, memory_format=torch.contiguous_format)


class Lagged:
    """Reads an update's few numbers one update late, so that the host prepares while the device works."""

    def __init__(self) -> None:
        self._last: Download | None = None

    def read(self, numbers: Tensor) -> list[float]:
        """Begin to download these [N], and return the last call's. The first call waits for its own."""
        earlier, self._last = self._last, Download(numbers)
        return np.asarray(earlier or self._last).tolist()

    def newest(self) -> list[float] | None:
        return np.asarray(self._last).tolist() if self._last else None
