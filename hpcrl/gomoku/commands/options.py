"""Gomoku's commands and their own settings. Each also takes `board.*`, `search.*` and `run.*`."""

from typing import Literal

from hpcrl.alphazero.commands.options import ContestOptions, EvalOptions, opponents_setting, shared_commands
from hpcrl.gomoku.config import GomokuConfig
from hpcrl.runtime.application import Command
from hpcrl.runtime.settings import setting

PLAYERS = "a RUN, pretrained, untrained, rollout:PLAYOUTS, classical, classical:NODES or engine:COMMAND"
_BALANCED = "Use only random openings that the first model values as about even."


class GamesConfig(GomokuConfig, ContestOptions):
    openings: str | None = setting(
        None, "A file or folder of records to start games from; null is random openings."
    )
    balanced: bool = setting(False, _BALANCED)
    move_ms: int | None = setting(
        None,
        "Milliseconds of thinking a move. With null, a model searches search.simulations, and an engine or "
        "classical gets 1000.",
        ge=0,
        le=10**8,
    )
    engine_ms: int | None = setting(
        None, "Milliseconds a move for an outside engine, if they are not move_ms.", ge=0, le=10**8
    )
    engine_nodes: int | None = setting(
        None, "Most nodes a move for an outside engine that knows INFO max_node.", ge=1, le=10**12
    )
    pause_ms: int = setting(
        20,
        "Milliseconds to wait, off the clock, between an outside engine's move and its next command.",
        ge=0,
        le=10**4,
    )
    overtime_ms: int = setting(
        1000, "An outside engine forfeits if a move takes this much longer than it was given.", ge=0, le=10**8
    )
    start_seconds: float = setting(
        10.0, "An outside engine forfeits if it takes longer than this to answer START.", gt=0, le=3600
    )


class EvalConfig(GamesConfig, EvalOptions):
    opponents: list[str] | None = opponents_setting(PLAYERS)


class MatchConfig(GamesConfig):
    balanced: bool = setting(True, _BALANCED)
    out: str | None = setting(
        None, "Where the games go: an .sgf file, or a folder for PSQ; null is a dated .sgf."
    )


class PlayConfig(GomokuConfig):
    side: Literal["black", "white"] = setting("black", "Your colour. Black moves first.")
    move_ms: int = setting(
        1000, "Milliseconds of thinking a move, unless search.simulations is given.", ge=0, le=10**8
    )
    out: str | None = setting(None, "Where the game goes: an .sgf or .psq file; null is a dated .sgf.")


class AnalyseConfig(GomokuConfig):
    game: int = setting(1, "Which game of the record file to analyse, counted from 1.", ge=1)
    out: str | None = setting(
        None, "The picture: .png, .svg or .pdf; null is a new .png here, named after the record."
    )


class ArchiveConfig(GomokuConfig):
    last: int | None = setting(None, "Export only this many of the newest games.", ge=1)


_CODE = "hpcrl.gomoku.commands"
COMMANDS = (
    *shared_commands(_CODE, PLAYERS, eval=EvalConfig, match=MatchConfig, play=PlayConfig),
    Command("engine", ("RUN",), "Speak the Gomocup protocol on stdin and stdout.", f"{_CODE}.engine:serve"),
    Command(
        "analyse",
        ("RUN", "RECORD"),
        "Show a game's win rates and better moves.",
        f"{_CODE}.analyse:analyse",
        AnalyseConfig,
        overrides=("search.simulations",),
    ),
    Command(
        "games",
        ("RUN", "OUT"),
        "Write self-play's games to OUT.sgf or a folder.",
        f"{_CODE}.export:export_games",
        ArchiveConfig,
    ),
)
