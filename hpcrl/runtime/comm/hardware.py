"""The cores and GPUs that each rank really has."""

import contextlib
import ctypes
import os
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from hpcrl.runtime.comm import launcher
from hpcrl.runtime.comm.world import Group, finish


@dataclass(frozen=True)
class Hardware:
    """What one rank has."""

    host: str
    cores: float  # Its share of the cores that it may run on: below 1 where ranks outnumber them.
    gpus: tuple[str, ...] = ()  # Identities, in this rank's CUDA order. Ranks may see the same GPU.
    unusable_gpus: bool = False  # It is offered some, and torch cannot use them.
    gpu_numbers: tuple[int, ...] = ()  # CUDA's numbers for `gpus`, if those are only some that it sees.

    def device_of(self, gpu: str) -> str:
        place = self.gpus.index(gpu)
        return f"cuda:{self.gpu_numbers[place] if self.gpu_numbers else place}"


def survey(world: Group, *, look_for_gpus: bool = True) -> list[Hardware]:
    """Return every rank's hardware."""
    if world.hardware:
        return list(world.hardware)
    gpus = visible_gpus() if look_for_gpus else ()
    mine = Hardware(launcher.host(), 0.0, gpus, look_for_gpus and not gpus and _is_offered_gpus())
    everyone = finish(world.gather((mine, machine_id(), allowed_cpus(), _cpu_quota())))
    users = Counter((machine, cpu) for _, machine, cpus, _ in everyone for cpu in cpus)
    neighbours = Counter(machine for _, machine, _, _ in everyone)
    return [
        replace(rank, cores=min(sum(1 / users[machine, cpu] for cpu in cpus), quota / neighbours[machine]))
        for rank, machine, cpus, quota in everyone
    ]


def visible_gpus() -> tuple[str, ...]:
    """Return the GPUs that torch can use here. Without a driver, torch is not even imported."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") == "" or not has_cuda_driver():
        return ()
    import torch

    if not torch.cuda.is_available():
        return ()
    return tuple(str(torch.cuda.get_device_properties(gpu).uuid) for gpu in range(torch.cuda.device_count()))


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


def _cpu_quota() -> float:
    """Return a container's limit, in cores."""
    quota, _, period = read_system_file("/sys/fs/cgroup/cpu.max").partition(" ")
    return int(quota) / int(period) if quota.isdigit() else float("inf")


def read_system_file(path: str | Path) -> str:
    """Return the text of a file in /proc or /sys, which is empty where there is none."""
    with contextlib.suppress(OSError):
        return Path(path).read_text().strip()
    return ""
