"""The settings of `hpcrl alphazero`."""

from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar

from hpcrl.alphazero import config as alphazero
from hpcrl.alphazero.config import PLAYING_SIMULATIONS, Gate, Learning, Monitor, Replay, SelfPlay, Trainer
from hpcrl.runtime.runner import resolve
from hpcrl.runtime.settings import Config, RunSettings, Section, setting


class GameSettings(Section):
    id: str = setting(
        "connect_four",
        "An OpenSpiel game, such as hex(board_size=7), or my_module:MyGame.",
        fixed=True,
        min_length=1,
    )


class Network(Section):
    blocks: int | None = setting(
        None, "Residual blocks; null follows the game, and grows.", fixed=True, ge=1, le=64
    )
    channels: int | None = setting(
        None, "The width of each; null follows the game, and grows.", fixed=True, ge=1, le=2048
    )


class Search(alphazero.Search):
    solver: bool = setting(True, "Prove wins, draws and losses where the tree reaches the game's end.")


class BoardGameConfig(Config):
    game_class: ClassVar[str] = "hpcrl.alphazero.games.training:BoardGame"

    run: RunSettings = RunSettings(dir="runs/alphazero", steps=5_000_000)
    game: GameSettings = GameSettings()
    network: Network = Network()
    search: Search = Search()
    selfplay: SelfPlay = SelfPlay()
    replay: Replay = Replay()
    trainer: Trainer = Trainer()
    learning: Learning = Learning()
    gate: Gate = Gate()
    monitor: Monitor = Monitor()


Settings = TypeVar("Settings", bound=BoardGameConfig)


def playing_config(model: type[Settings], saved: Mapping[str, Any], given: Mapping[str, Any]) -> Settings:
    """Return the settings to play by, given a model's own. It searches more than in training."""
    return resolve.over_saved(model, saved, {"search.simulations": PLAYING_SIMULATIONS, **given})
