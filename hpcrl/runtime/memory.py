"""Refusing settings that would not fit in memory: on one rank, and summed over the ranks of a node."""

import contextlib
import functools
import os
import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from hpcrl.runtime.comm.hardware import machine_id, read_system_file
from hpcrl.runtime.errors import UsageError


@dataclass
class Needs:
    """One rank's needs in bytes, by the setting that causes each, and the limits that it is under."""

    limits: dict[str, int]
    own: dict[str, float] = field(default_factory=dict)
    shared: dict[str, float] = field(default_factory=dict)
    share: float = 1.0  # Of each limit. A study's other trials get the rest.


_counted: Needs | None = None


def require_memory(needed: float, what: str, *, shared: bool = False) -> None:
    """Refuse settings whose arrays alone would not fit. `shared` ones are needed only once on a node."""
    if needed > (available := memory_limit()):
        raise UsageError(
            f"{what} would need about {_gib(needed)} of memory, and there are {_gib(available)}. Lower it."
        )
    if _counted:
        amounts = _counted.shared if shared else _counted.own
        amounts[what] = max(needed, amounts.get(what, 0))


def require_shared_memory(needed: int, what: str) -> None:
    """Refuse what /dev/shm has no room for, as in many containers. Using it would be a bus error."""
    require_memory(needed, what)
    if os.path.isdir("/dev/shm") and needed > (free := shutil.disk_usage("/dev/shm").free):
        raise UsageError(
            f"{what} need {needed / 2**20:,.0f} MiB of /dev/shm, which has {free / 2**20:,.0f}. Enlarge it, "
            "or set run.inference=local."
        )


def memory_limit() -> int:
    """Return the bytes that this rank and its neighbours may use together."""
    return min(_own_limits().values())


@contextlib.contextmanager
def counting(share: float = 1.0) -> Iterator[Needs]:
    """Collect what `require_memory` is asked for within the block."""
    global _counted
    _counted = Needs(_own_limits(), share=share)
    try:
        yield _counted
    finally:
        _counted = None


def require_memory_together(ranks: Sequence[Needs]) -> None:
    """Refuse needs that add up to more than a limit that their ranks share."""
    members: dict[tuple[str, int], list[Needs]] = defaultdict(list)
    for rank in ranks:
        for limit in rank.limits.items():
            members[limit].append(rank)
    for (_, whole), sharing in members.items():
        available = whole * max(rank.share for rank in sharing)
        totals: dict[str, float] = defaultdict(float)
        for rank in sharing:
            for what, needed in rank.own.items():
                totals[what] += needed
            for what, needed in rank.shared.items():
                totals[what] = max(totals[what], needed)
        if (total := sum(totals.values())) > available:
            largest = max(totals, key=totals.__getitem__)
            who = f"the {len(sharing)} ranks of one node" if len(sharing) > 1 else "one rank"
            room, fix = f"there are {_gib(whole)}", "Lower that, or ask for more memory."
            if available < whole:
                room = f"this trial's share of {_gib(whole)} is {_gib(available)}"
                fix = "Lower that, ask for more memory, or run fewer trials at once."
            raise UsageError(
                f"{who} would need about {_gib(total)} of memory, and {room}. "
                f"{_gib(totals[largest])} of it is for {largest}. {fix}"
            )


def cgroup_limits(membership: str, mount: Path) -> dict[Path, int]:
    """Return the limit of each cgroup that holds this process, given the text of /proc/self/cgroup.

    SLURM sets its limits several levels down, and not on the lowest.
    """
    limits = {}
    for line in membership.splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            top, name = mount, "memory.max"
        elif "memory" in controllers.split(","):
            top, name = mount / "memory", "memory.limit_in_bytes"
        else:
            continue
        lowest = PurePosixPath(path.lstrip("/"))
        for group in (lowest, *lowest.parents):
            if (limit := read_system_file(top / group / name)).isdigit():
                limits[top / group] = int(limit)
    return limits


@functools.cache
def _own_limits() -> dict[str, int]:
    """Return limits by a name that is the same on all ranks under each. Containers can share a path."""
    machine = machine_id()
    groups = cgroup_limits(read_system_file("/proc/self/cgroup"), Path("/sys/fs/cgroup"))
    limits = {f"{machine}/{group.stat().st_ino}": limit for group, limit in groups.items()}
    return limits | {machine: os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")}


def _gib(amount: float) -> str:
    return f"{amount / 2**30:,.1f} GiB"
