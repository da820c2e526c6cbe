"""The settings of `hpcrl alphazero`."""

from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar

from hpcrl.alphazero import config as alphazero
from hpcrl.alphazero.config import PLAYING_SIMULATIONS, Gate, Learning, Monitor, Replay, SelfPlay, Trainer
from hpcrl.runtime.runner import resolve
from hpcrl.runtime.settings import Config, RunSettings, Section, setting
from hpcrl.runtime.store.models import SavedModel


class GameSettings(Section):
    id: str = setting(
        "connect_four",
        "An OpenSpiel game, such as hex(board_size=7), or my_module:MyGame.",
        fixed=True,
        min_length=1,
    )


class Network(Section):
    blocks: int | None = setting(
        None,
        "The network's residual blocks; null depends on the game, and grows with the run.",
        fixed=True,
        ge=1,
        le=64,
    )
    channels: int | None = setting(
        None,
        "The network's channels, or its units if it is dense; null depends on the game, and grows with the "
        "run.",
        fixed=True,
        ge=1,
        le=2048,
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


def playing_config(model: type[Settings], saved: SavedModel | None, given: Mapping[str, Any]) -> Settings:
    """Return the settings to play by, over those of any model. A player searches more than in training."""
    given = {"search.simulations": PLAYING_SIMULATIONS, **given}
    return resolve.over_saved(model, saved.settings, given) if saved else resolve.build(model, given)
