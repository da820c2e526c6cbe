"""The ranks that hold the on-policy roles."""

from collections.abc import Sequence

from hpcrl.runtime.comm.hardware import Hardware
from hpcrl.runtime.comm.placement import gpu_ranks_first, gpus_for
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.settings import RunSettings

RANKS_FOR_OWN_EVALUATOR = 4


def plan(
    run: RunSettings,
    hardware: Sequence[Hardware],
    *,
    wanted: int | None,
    most: float,
    averages: bool = False,
    has_lag: bool = True,
) -> dict[str, Sequence[int]]:
    """Return each role's ranks. Trainers take the GPUs, and actors the rest, or all if too few are left.

    wanted: the trainers that `trainer.count` asks for. Otherwise there are at `most` so many.
    averages: each trainer has a model of its own between two averages.
    has_lag: actors go on during an update. Otherwise the two take turns, so trainers on CPUs also act.
    """
    ranks = gpu_ranks_first(hardware)
    evaluator = ranks[-1]
    if wanted and wanted > len(ranks):
        raise UsageError(
            f"trainer.count={wanted} needs as many ranks, and there are {len(ranks)}. Lower it, or start "
            f"with mpiexec -n {wanted}."
        )
    if len(ranks) >= RANKS_FOR_OWN_EVALUATOR and wanted != len(ranks):
        ranks.pop()
    gpus = gpus_for("trainer", run, hardware)
    cores = round(sum(rank.cores for rank in hardware))
    available = min(gpus, len(ranks)) or max(1, min(len(ranks), cores) // 2)
    trainers = wanted or int(min(available, most))
    actors = ranks[trainers:] if 2 * trainers <= len(ranks) and (has_lag or gpus) else ranks
    roles: dict[str, Sequence[int]] = {
        "trainer": ranks[:trainers],
        "actor": actors,
        "evaluator": [evaluator],
    }
    # A server holds one model, and may take half of the actors' ranks. Each trainer needs an actor.
    if (averages and trainers > 1) or len(actors) < 2 * trainers:
        roles["inference"] = []
    return roles
