"""The cores, memory and GPUs that each rank really has."""

import contextlib
import ctypes
import os
import socket
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.world import Group, finish


@dataclass(frozen=True)
class Hardware:
    """What one rank has."""

    host: str
    cores: float  # Its share of the cores that it may run on: below 1 where ranks outnumber them.
    gpus: tuple[str, ...] = ()  # Identities, in this rank's CUDA order. Ranks may see the same GPU.


def survey(world: Group, *, look_for_gpus: bool = True) -> list[Hardware]:
    """Return every rank's hardware."""
    host = os.environ.get("SLURMD_NODENAME") or socket.gethostname()
    mine = Hardware(host, 0.0, visible_gpus() if look_for_gpus else ())
    # Containers and test clusters give one machine several host names.
    machine = _read("/proc/sys/kernel/random/boot_id") or host
    everyone = finish(world.gather((mine, machine, _allowed_cpus(), _cpu_quota())))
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


def require_memory(needed: float, what: str) -> None:
    """Refuse settings whose arrays alone would not fit in this machine's memory."""
    limit = _read("/sys/fs/cgroup/memory.max")
    available = min(
        os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), int(limit) if limit.isdigit() else 2**63
    )
    if needed > available:
        raise UsageError(
            f"{what} would need about {needed / 2**30:,.1f} GiB of memory, and there are "
            f"{available / 2**30:,.1f} GiB. Lower it."
        )


def _allowed_cpus() -> frozenset[int]:
    if hasattr(os, "sched_getaffinity"):
        return frozenset(os.sched_getaffinity(0))
    return frozenset(range(os.cpu_count() or 1))


def _cpu_quota() -> float:
    """Return a container's limit, in cores."""
    quota, _, period = _read("/sys/fs/cgroup/cpu.max").partition(" ")
    return int(quota) / int(period) if quota.isdigit() else float("inf")


def _read(path: str) -> str:
    with contextlib.suppress(OSError):
        return Path(path).read_text().strip()
    return ""
