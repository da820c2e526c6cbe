"""Gomoku as the runtime sees it: roles, their ranks, and commands."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from hpcrl.gomoku.commands.options import COMMANDS
from hpcrl.gomoku.config import GomokuConfig, Network
from hpcrl.runtime.application import Application, RoleKind

if TYPE_CHECKING:
    from hpcrl.runtime.comm.hardware import Hardware

OWN_RANKS_FROM = 8  # With fewer ranks, a core for the evaluator or the monitor alone would mostly idle.
# Training on a position costs a CPU about this many simulations, with convolutions and with lines.
EVALUATIONS_PER_SAMPLE, LINE_EVALUATIONS_PER_SAMPLE = 3.5, 6.0
CORES_PER_GPU = 100  # A guess at what one GPU is worth, which only sets the default number of trainers.


def plan(config: GomokuConfig, hardware: Sequence["Hardware"]) -> dict[str, list[int]]:
    from hpcrl.runtime.comm.placement import gpu_ranks_first

    order = gpu_ranks_first(hardware)
    apart = len(order) >= OWN_RANKS_FROM
    count = min(config.trainer.ranks or _trainers_needed(config, hardware), len(order) - 3 * apart)
    trainers, rest = order[:count], order[count:] or order[::-1]
    if apart:
        # The monitor needs no GPU, so it takes the first rank that has none, if there is one.
        monitor = next((rank for rank in rest[1:] if not hardware[rank].gpus), rest[1])
        workers = [rank for rank in rest[1:] if rank != monitor]
    else:
        # Trainers that reduce together must not wait for a worker's turn on their rank.
        monitor, workers = rest[min(1, len(rest) - 1)], order if count == 1 else rest
    return {"trainer": trainers, "evaluator": rest[:1], "monitor": [monitor], "selfplay": sorted(workers)}


def _trainers_needed(config: GomokuConfig, hardware: Sequence["Hardware"]) -> int:
    """Give training the share of the machine that the ratio of learning to playing asks for."""
    from hpcrl.runtime.comm.placement import gpus_for

    learning = config.replay.reuse * (
        LINE_EVALUATIONS_PER_SAMPLE if config.network.lines else EVALUATIONS_PER_SAMPLE
    )
    share = learning / (learning + config.search.simulations)
    cores = sum(rank.cores for rank in hardware)
    if gpus := gpus_for("trainer", config.run, hardware):
        ranks_with_gpus = sum(bool(rank.gpus) for rank in hardware)
        return max(1, min(gpus, ranks_with_gpus, round(share * (gpus + cores / CORES_PER_GPU))))
    return max(1, math.floor(share * min(cores, len(hardware)) + 0.25))


def describe_player(config: GomokuConfig, metrics: Mapping[str, Any]) -> str:
    """Return the closing lines: which network best.h5 holds, and how strong the monitor found it."""
    if (updates := metrics.get("best_updates")) is None:
        return ""
    origin = f"best.h5 is the network of update {updates:,}"
    if updates < metrics["updates"]:
        origin += ", since the gate showed later ones to be weaker"
    if "monitor/updates" not in metrics:
        return f"{origin}. The monitor has not rated it."
    who = "It" if metrics["monitor/updates"] == updates else f"That of update {metrics['monitor/updates']:,}"
    tally, _, level = metrics["monitor/result"].partition(" v ")
    opponent = "the classical engine" if level.endswith("nodes") else "rollout MCTS"
    elo, low, high = (f"{metrics[f'monitor/{name}']:+.0f}" for name in ("elo", "elo_low", "elo_high"))
    return (
        f"{origin}. {who} scored {metrics['monitor/score']:.0%} ({tally} in wins, draws and losses) against "
        f"{opponent} at {level}.\nThat is {elo} Elo ({low} to {high}) at "
        f"{config.monitor.simulations or config.search.simulations} simulations a move, where 0 is the "
        "classical engine at 100 nodes."
    )


APP = Application(
    name="gomoku",
    summary="AlphaZero for Gomoku: self-play workers, trainers, an evaluator and a monitor.",
    config=GomokuConfig,
    roles=(
        RoleKind("trainer", "hpcrl.gomoku.roles.trainer:Trainer", gpu="first", collective=True),
        RoleKind("evaluator", "hpcrl.gomoku.roles.evaluator:Evaluator", gpu="first", observer=True),
        RoleKind("monitor", "hpcrl.gomoku.roles.monitor:Monitor", observer=True),
        RoleKind(
            "selfplay", "hpcrl.gomoku.roles.worker:Worker", gpu="shared", background=True, expendable=True
        ),
    ),
    plan=plan,
    commands=COMMANDS,
    shown={
        "games": "games",
        "steps_per_second": "moves/s",
        "policy_loss": "policy loss",
        "value_loss": "value loss",
        "promotions": "promotions",
        "monitor/elo": "Elo",
        "monitor/result": "monitor",
    },
    curves=("monitor/elo", "policy_loss", "value_loss", "game_length"),
    inherited=tuple(f"network.{key}" for key in Network.model_fields),
    compile="hpcrl.gomoku.warmup:compile_kernels",
    result=describe_player,
    agent="hpcrl.gomoku.agent:load",
    farewell="To play against it: python -m hpcrl.gomoku play {run}",
)
