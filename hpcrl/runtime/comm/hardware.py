"""The cores and GPUs that each rank really has."""

import contextlib
import ctypes
import functools
import os
import re
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hpcrl.runtime.comm import launcher
from hpcrl.runtime.comm.group import Group, finish


@dataclass(frozen=True)
class Hardware:
    """What one rank has."""

    host: str
    cores: float  # Its share of the cores that it may run on: below 1 where ranks outnumber them.
    gpus: tuple[str, ...] = ()  # Identities, in this rank's CUDA order. Ranks may see the same GPU.
    unusable_gpus: bool = False  # It is offered some, and torch cannot use them.
    gpu_numbers: tuple[int, ...] = ()  # CUDA's numbers for `gpus`, if those are only some that it sees.
    exclusive_gpus: tuple[str, ...] = ()  # Those that only one process can open.
    contested_gpus: tuple[str, ...] = ()  # Those that another trial of a study has too.
    memory_share: float = 1.0  # Of its node's, for its whole run. A study's other trials get the rest.

    def number_of(self, gpu: str) -> int:
        place = self.gpus.index(gpu)
        return self.gpu_numbers[place] if self.gpu_numbers else place

    def device_of(self, gpu: str) -> str:
        return f"cuda:{self.number_of(gpu)}"


def survey(world: Group, *, look_for_gpus: bool = True) -> list[Hardware]:
    """Return every rank's hardware."""
    if world.hardware:
        return list(world.hardware)
    mine = _with_gpus() if look_for_gpus else Hardware(launcher.host(), 0.0)
    everyone = finish(world.gather((mine, machine_id(), allowed_cpus(), _cpu_quota())))
    users = Counter((machine, cpu) for _, machine, cpus, _ in everyone for cpu in cpus)
    neighbours = Counter(machine for _, machine, _, _ in everyone)
    return [
        replace(rank, cores=min(sum(1 / users[machine, cpu] for cpu in cpus), quota / neighbours[machine]))
        for rank, machine, cpus, quota in everyone
    ]


def _with_gpus() -> Hardware:
    visible = visible_gpus()
    usable = {number: gpu for number, gpu in enumerate(visible) if gpu}
    return Hardware(
        launcher.host(),
        cores=0.0,
        gpus=tuple(usable.values()),
        unusable_gpus=len(usable) < len(visible) if visible else _is_offered_gpus(),
        gpu_numbers=tuple(usable),
        exclusive_gpus=tuple(filter(_admits_one_process, usable.values())),
    )


def visible_gpus() -> tuple[str | None, ...]:
    """Return the identity of each GPU that torch sees, or None for one that it has no kernels for.

    It opens none of them. Without a driver, torch is not even imported.
    """
    if os.environ.get("CUDA_VISIBLE_DEVICES") == "" or not has_cuda_driver():
        return ()
    import torch

    if not torch.cuda.is_available():
        return ()
    built_for = torch.cuda.get_arch_list()
    gpus = [torch.cuda.get_device_properties(number) for number in range(torch.cuda.device_count())]
    return tuple(str(gpu.uuid) if has_kernels(built_for, gpu.major, gpu.minor) else None for gpu in gpus)


def has_kernels(built_for: Sequence[str], major: int, minor: int) -> bool:
    """Tell whether a build for architectures such as sm_86 runs on a GPU of this compute capability.

    Machine code (sm) runs on later GPUs of its major version, and PTX (compute) on all later ones.
    The suffix a ties either to one capability, and f to one major version.
    """
    for name in built_for or ["unknown"]:
        parts = re.fullmatch(r"(sm|compute)_(\d+)(\d)([af]?)", name)
        if not parts:
            return True  # An unknown kind is no reason to leave a GPU idle.
        built = int(parts[2]), int(parts[3])
        if parts[4] == "a":
            runs = built == (major, minor)
        elif parts[1] == "sm" or parts[4] == "f":
            runs = built[0] == major and built[1] <= minor
        else:
            runs = built <= (major, minor)
        if runs:
            return True
    return False


def gpu_is_broken() -> bool:
    """Tell whether a GPU that this process has used now fails all work, as it does after an illegal address.

    Only a new process can use it again.
    """
    torch = sys.modules.get("torch")
    if not torch or not torch.cuda.is_initialized():
        return False
    try:
        for number in range(torch.cuda.device_count()):
            if torch.cuda.max_memory_reserved(number):  # Waiting for any other would open it.
                torch.cuda.synchronize(number)
    except RuntimeError:
        return True
    return False


def _admits_one_process(gpu: str) -> bool:
    """Tell whether a GPU is in exclusive mode, with no Multi-Process Service (MPS) to share it out."""
    if os.path.exists(Path(os.environ.get("CUDA_MPS_PIPE_DIRECTORY", "/tmp/nvidia-mps"), "control")):
        return False
    import pynvml

    try:
        return pynvml.nvmlDeviceGetComputeMode(nvml_handle(gpu)) == pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS
    except pynvml.NVMLError:
        return False


@functools.cache
def nvml_handle(gpu: str) -> Any:
    """Return the driver's handle of the GPU with this identity."""
    import pynvml

    pynvml.nvmlInit()
    return pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{gpu}")


def has_cuda_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def machine_id() -> str:
    """Return what tells machines apart. Containers and test clusters give one several host names."""
    return read_system_file("/proc/sys/kernel/random/boot_id") or launcher.host()


def _is_offered_gpus() -> bool:
    offer = os.environ.get("CUDA_VISIBLE_DEVICES")
    return os.path.exists("/dev/nvidia0") if offer is None else offer not in ("", "-1", "NoDevFiles")


def allowed_cpus() -> frozenset[int]:
    if hasattr(os, "sched_getaffinity"):
        return frozenset(os.sched_getaffinity(0))
    return frozenset(range(os.cpu_count() or 1))


def whole_cores() -> int:
    """Return the cores that this process may run on, without counting their hardware threads."""
    siblings = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    return len({read_system_file(siblings.format(cpu)) or cpu for cpu in allowed_cpus()})


def _cpu_quota() -> float:
    """Return a container's limit, in cores."""
    quota, _, period = read_system_file("/sys/fs/cgroup/cpu.max").partition(" ")
    return int(quota) / int(period) if quota.isdigit() else float("inf")


def read_system_file(path: str | Path) -> str:
    """Return the text of a file in /proc or /sys, which is empty where there is none."""
    with contextlib.suppress(OSError):
        return Path(path).read_text().strip()
    return ""
