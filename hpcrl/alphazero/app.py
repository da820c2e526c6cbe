"""AlphaZero for any board game, as the runtime sees it: roles, their ranks, and commands."""

from collections.abc import Mapping, Sequence, Set
from typing import Any

from hpcrl.alphazero import placement, progress, sizes
from hpcrl.alphazero.games.commands.options import COMMANDS
from hpcrl.alphazero.games.config import BoardGameConfig
from hpcrl.runtime.application import Application
from hpcrl.runtime.comm.hardware import Hardware

SAMPLE_COST = 3.5  # Training on a position costs a CPU about this many simulations.


def plan(config: Any, hardware: Sequence[Hardware]) -> dict[str, list[int]]:
    return placement.plan(config, hardware, SAMPLE_COST)


def check(config: BoardGameConfig) -> None:
    from hpcrl.alphazero.games.rules import load_rules

    load_rules(config.game.id)


def defaults(config: BoardGameConfig, given: Set[str]) -> dict[str, Any]:
    """Return the sizes that will not grow, and the learning rate of a fixed width."""
    values = dict[str, Any](sizes.constant_sizes(config.search))
    if config.network.channels and config.trainer.learning_rate is None:
        from hpcrl.alphazero.games.networks.factory import learning_rate
        from hpcrl.alphazero.games.rules import load_rules

        is_board = len(load_rules(config.game.id).shape) == 3
        values["trainer.learning_rate"] = learning_rate(config.network.channels, is_board=is_board)
    return values


def describe_player(config: Any, metrics: Mapping[str, Any]) -> str:
    return progress.describe_player(config, metrics, {"random": "a player that makes"}, anchor="random play")


APP = Application(
    name="alphazero",
    summary="AlphaZero for a two-player board game: one of OpenSpiel's, or your own.",
    config=BoardGameConfig,
    roles=placement.ROLES,
    plan=plan,
    check=check,
    defaults=defaults,
    score="monitor/elo",
    commands=COMMANDS,
    shown=progress.SHOWN,
    curves=progress.CURVES,
    inherited=("game.id",),
    compile="hpcrl.alphazero.games.training:compile_kernels",
    result=describe_player,
    agent="hpcrl.alphazero.games.agent:load",
    farewell="To play against it: hpcrl alphazero play {run}",
)
