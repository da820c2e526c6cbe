"""AlphaZero's roles, and the ranks that hold them."""

import math
from collections.abc import Sequence

from hpcrl.alphazero import sizes
from hpcrl.alphazero.config import AlphaZeroConfig
from hpcrl.runtime.application import RoleKind
from hpcrl.runtime.comm.hardware import Hardware
from hpcrl.runtime.comm.placement import gpu_ranks_first, gpus_for

OWN_RANKS_FROM = 8  # With fewer ranks, a core for the evaluator or the monitor alone would mostly idle.
CORES_PER_GPU = 100  # A guess at what one GPU is worth, which only sets the default number of trainers.
# Ranks are planned for the sizes after so many steps a core, which take about a quarter of an hour.
STEPS_PER_CORE = 250_000
# In a trainer's share of a batch. With fewer, the optimiser's step would be most of its work.
FEWEST_POSITIONS = 16

ROLES = (
    RoleKind("trainer", "hpcrl.alphazero.roles.trainer:Trainer", gpu="first", collective=True),
    RoleKind("evaluator", "hpcrl.alphazero.roles.evaluator:Evaluator", gpu="first", observer=True),
    RoleKind("monitor", "hpcrl.alphazero.roles.monitor:Monitor", observer=True),
    RoleKind("inference", "hpcrl.alphazero.roles.inference:make_server", gpu="first", serves="selfplay"),
    RoleKind(
        "selfplay", "hpcrl.alphazero.roles.worker:Worker", gpu="shared", background=True, expendable=True
    ),
)


def plan(config: AlphaZeroConfig, hardware: Sequence[Hardware], sample_cost: float) -> dict[str, list[int]]:
    """Return each role's ranks. Training on one position costs as much as `sample_cost` simulations."""
    order = gpu_ranks_first(hardware)
    apart = len(order) >= OWN_RANKS_FROM
    wanted = config.trainer.ranks or _trainers_needed(config, hardware, sample_cost)
    count = min(wanted, len(order) - 3 if apart else len(order))
    trainers, rest = order[:count], order[count:] or order[::-1]
    if apart:
        # The monitor needs no GPU, so it takes the first rank that has none, if there is one.
        monitor = next((rank for rank in rest[1:] if not hardware[rank].gpus), rest[1])
        workers = [rank for rank in rest[1:] if rank != monitor]
    else:
        monitor = rest[min(1, len(rest) - 1)]
        # Trainers that reduce together must not wait for a worker's turn on their rank.
        workers = order if count == 1 else rest
    return {"trainer": trainers, "evaluator": rest[:1], "monitor": [monitor], "selfplay": sorted(workers)}


def _trainers_needed(config: AlphaZeroConfig, hardware: Sequence[Hardware], sample_cost: float) -> int:
    """Give training the share of the machine that the ratio of learning to playing asks for."""
    cores = sum(rank.cores for rank in hardware)
    steps = int(min(config.run.steps or math.inf, STEPS_PER_CORE * cores))
    learning = config.replay.reuse * sample_cost
    share = learning / (learning + sizes.simulations(config.search, steps))
    if gpus := gpus_for("trainer", config.run, hardware):
        ranks_with_gpus = sum(bool(rank.gpus) for rank in hardware)
        return max(1, min(gpus, ranks_with_gpus, round(share * (gpus + cores / CORES_PER_GPU))))
    needed = math.floor(share * min(cores, len(hardware)) + 0.25)
    return max(1, min(needed, sizes.batch_size(config.trainer, steps) // FEWEST_POSITIONS))
