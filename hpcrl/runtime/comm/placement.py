"""Which rank holds which role, on which device and with how many threads."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from hpcrl.runtime.application import RoleKind
from hpcrl.runtime.comm.hardware import Hardware
from hpcrl.runtime.errors import UsageError, suggestion
from hpcrl.runtime.settings import RunSettings

MAX_AUTO_THREADS = 8  # Small networks gain nothing from more; further cores want ranks of their own.


@dataclass(frozen=True)
class RoleInstance:
    """One instance of a role."""

    role: str
    index: int
    rank: int
    device: str
    threads: int


class Layout:
    def __init__(self, instances: Sequence[RoleInstance], hardware: Sequence[Hardware]) -> None:
        self.instances, self.hardware = instances, hardware
        self.leader = instances[0].rank
        self._ranks: dict[str, list[int]] = defaultdict(list)
        self._instances: dict[int, list[RoleInstance]] = defaultdict(list)
        for instance in instances:
            self._ranks[instance.role].append(instance.rank)
            self._instances[instance.rank].append(instance)

    def ranks_of(self, role: str) -> list[int]:
        return self._ranks[role]

    def instances_on(self, rank: int) -> list[RoleInstance]:
        return self._instances[rank]

    def name(self, rank: int) -> str:
        roles = ", ".join(instance.role for instance in self.instances_on(rank)) or "no role"
        return f"rank {rank} ({roles}) on {self.hardware[rank].host}"

    def table(self) -> list[list[str]]:
        """Return rows of role, ranks, host, device and threads, with like instances on one row."""
        alike: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for instance in self.instances:
            host = self.hardware[instance.rank].host
            alike[instance.role, host, instance.device, str(instance.threads)].append(instance.rank)
        rows = [[role, spans(ranks), *rest] for (role, *rest), ranks in alike.items()]
        return [["role", "ranks", "host", "device", "threads"], *rows]


def spans(numbers: Iterable[int]) -> str:
    """Return '0-2,5' for 0, 1, 2, 5."""
    runs: list[list[int]] = []
    for number in sorted(numbers):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)


def as_planned(hardware: Sequence[Hardware], run: RunSettings) -> Sequence[Hardware]:
    """Return the hardware that roles and sizes are planned for: with `run.cores` shared out, if it is set."""
    return [replace(rank, cores=run.cores / len(hardware)) for rank in hardware] if run.cores else hardware


def gpu_ranks_first(hardware: Sequence[Hardware]) -> list[int]:
    """Order the ranks for roles that want a GPU: one for each GPU, their neighbours, then CPU ranks."""
    taken: Counter[tuple[str, ...]] = Counter()
    turns = []
    for rank in hardware:
        turns.append(taken[rank.gpus] // len(rank.gpus) if rank.gpus else len(hardware))
        taken[rank.gpus] += 1
    return sorted(range(len(hardware)), key=turns.__getitem__)


def gpus_for(role: str, run: RunSettings, hardware: Sequence[Hardware]) -> int:
    """Return how many of the job's GPUs the settings let a role use."""
    on_gpus = run.role_devices.get(role, run.device) != "cpu"
    return len({gpu for rank in hardware for gpu in rank.gpus}) if on_gpus else 0


def unusable_gpu_advice(hardware: Sequence[Hardware]) -> str | None:
    ranks = [number for number, rank in enumerate(hardware) if rank.unusable_gpus]
    if not ranks:
        return None
    return (
        f"ranks {spans(ranks)} are offered GPUs that torch cannot use, so they will use CPUs. Check "
        "nvidia-smi, and that torch is a CUDA build that matches the driver."
    )


def auto_threads(rank: Hardware) -> int:
    return max(1, min(MAX_AUTO_THREADS, int(rank.cores + 1e-6)))


def wants_gpus(run: RunSettings) -> bool:
    return any(choice != "cpu" for choice in (run.device, *run.role_devices.values()))


def place(
    kinds: Sequence[RoleKind],
    plan: Mapping[str, Sequence[int]],
    hardware: Sequence[Hardware],
    run: RunSettings,
) -> Layout:
    """Give each planned instance the least used GPU that its rank sees, or the CPU."""
    names = [kind.name for kind in kinds]
    for role in run.role_devices.keys() - set(names):
        raise UsageError(f"run.role_devices: there is no role {role}. {suggestion(role, names)}")
    if run.device == "cuda" and not any(rank.gpus for rank in hardware):
        raise UsageError(
            "run.device=cuda, but no rank has a usable GPU. See `python -m hpcrl doctor`, or go on without "
            "one by run.device=auto."
        )
    users: Counter[str] = Counter()
    workers: Counter[str] = Counter()
    instances = []
    for kind in kinds:
        choice = run.role_devices.get(kind.name)
        for index, rank in enumerate(plan.get(kind.name, ())):
            gpus = hardware[rank].gpus
            if choice == "cuda" and not gpus:
                raise UsageError(f"run.role_devices puts {kind.name} on cuda, but rank {rank} has no GPU.")
            usable = list(gpus)
            if choice != "cuda" and ((choice or run.device) == "cpu" or kind.gpu == "never"):
                usable = []
            elif choice != "cuda" and kind.gpu == "shared":
                usable = [gpu for gpu in gpus if workers[gpu] < run.workers_per_gpu]
            device = "cpu"
            if usable:
                gpu = min(usable, key=users.__getitem__)
                users[gpu] += 1
                if kind.gpu == "shared":
                    workers[gpu] += 1
                device = f"cuda:{gpus.index(gpu)}"
            instances.append(
                RoleInstance(kind.name, index, rank, device, run.threads or auto_threads(hardware[rank]))
            )
    return Layout(instances, hardware)
