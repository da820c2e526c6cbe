"""Gomoku as the runtime sees it: roles, their ranks, and commands."""

from collections.abc import Mapping, Sequence, Set
from typing import Any

from hpcrl.alphazero import placement, progress, sizes
from hpcrl.gomoku.commands.options import COMMANDS
from hpcrl.gomoku.config import FIRST_BLOCKS, FIRST_CHANNELS, Board, GomokuConfig, Network
from hpcrl.runtime.application import Application
from hpcrl.runtime.comm.hardware import Hardware

# Training on a position costs a CPU about this many simulations, with convolutions and with lines.
SAMPLE_COST, LINE_SAMPLE_COST = 3.5, 2.5
TINY_NETWORK = 2 * 32**2  # Blocks times channels squared.
# By a word in the name of the monitor's level.
OPPONENTS = {"playouts": "rollout MCTS at", "nodes": "the classical engine at"}
# Where those were rated. On a small board a model draws with the strongest too, which raises eval's rating.
RATED_BOARD = Board(size=11, connect=5, rule="freestyle")


def plan(config: Any, hardware: Sequence[Hardware]) -> dict[str, list[int]]:
    return placement.plan(config, hardware, LINE_SAMPLE_COST if config.network.lines else SAMPLE_COST)


def defaults(config: GomokuConfig, given: Set[str]) -> dict[str, Any]:
    """Return the sizes that will not grow, and the learning rate of a fixed width."""
    network, values = config.network, dict[str, Any](sizes.constant_sizes(config.search))
    if not network.lines and not config.run.init_from:
        values |= {"network.blocks": FIRST_BLOCKS, "network.channels": FIRST_CHANNELS}
    if channels := network.channels or values.get("network.channels"):
        values["trainer.learning_rate"] = network.learning_rate(channels)
    return values


def is_tiny(config: GomokuConfig) -> bool:
    """Tell whether the network costs a CPU less than the search does, and will never grow."""
    blocks, channels = config.network.blocks, config.network.channels
    return bool(blocks and channels and blocks * channels**2 < TINY_NETWORK)


def describe_player(config: Any, metrics: Mapping[str, Any]) -> str:
    lines = progress.describe_player(config, metrics, OPPONENTS, anchor="the classical engine at 100 nodes")
    if "monitor/elo" in metrics and lines and config.board != RATED_BOARD:
        lines += " The opponents were rated on 11x11 freestyle, so on this board the two can be far apart."
    return lines


APP = Application(
    name="gomoku",
    summary="AlphaZero for Gomoku and renju, with an engine for Gomocup managers.",
    config=GomokuConfig,
    roles=placement.ROLES,
    plan=plan,
    defaults=defaults,
    score="monitor/elo",
    is_tiny=is_tiny,
    commands=COMMANDS,
    shown=progress.SHOWN,
    curves=progress.CURVES,
    inherited=tuple(f"network.{key}" for key in Network.model_fields),
    compile="hpcrl.gomoku.warm_up:compile_kernels",
    result=describe_player,
    agent="hpcrl.gomoku.agent:load",
    farewell="To play against it: hpcrl gomoku play {run}",
)
