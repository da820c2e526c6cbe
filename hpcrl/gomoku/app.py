"""Gomoku as the runtime sees it: roles, their ranks, and commands."""

from collections.abc import Mapping, Sequence
from typing import Any

from hpcrl.alphazero import placement, sizes
from hpcrl.gomoku.commands.options import COMMANDS
from hpcrl.gomoku.config import GomokuConfig, Network
from hpcrl.runtime.application import Application
from hpcrl.runtime.comm.hardware import Hardware

# Training on a position costs a CPU about this many simulations, with convolutions and with lines.
SAMPLE_COST, LINE_SAMPLE_COST = 3.5, 2.5
TINY_NETWORK = 2 * 32**2  # Blocks times channels squared.
# By a word in the name of the monitor's level.
OPPONENTS = {
    "playouts": "rollout MCTS at",
    "nodes": "the classical engine at",
    "update": "its own network of",
}


def plan(config: Any, hardware: Sequence[Hardware]) -> dict[str, list[int]]:
    return placement.plan(config, hardware, LINE_SAMPLE_COST if config.network.lines else SAMPLE_COST)


def is_tiny(config: GomokuConfig) -> bool:
    """Tell whether the network costs a CPU less than the search does, and will never grow."""
    blocks, channels = config.network.blocks, config.network.channels
    return bool(blocks and channels and blocks * channels**2 < TINY_NETWORK)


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
    opponent = next(name for word, name in OPPONENTS.items() if word in level)
    elo, low, high = (f"{metrics[f'monitor/{name}']:+.0f}" for name in ("elo", "elo_low", "elo_high"))
    simulations = config.monitor.simulations or sizes.simulations(config.search, 0)
    return (
        f"{origin}. {who} scored {metrics['monitor/score']:.0%} ({tally} in wins, draws and losses) against "
        f"{opponent} {level}.\nThat is {elo} Elo ({low} to {high}) at "
        f"{simulations} simulations a move, where 0 is the classical engine at 100 nodes."
    )


APP = Application(
    name="gomoku",
    summary="AlphaZero for Gomoku and renju, with an engine for Gomocup managers.",
    config=GomokuConfig,
    roles=placement.ROLES,
    plan=plan,
    score="monitor/elo",
    is_tiny=is_tiny,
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
