"""Gomoku's commands and their own settings. Each also takes `board.*`, `search.*` and `run.*`."""

from typing import Literal

from hpcrl.gomoku.config import GomokuConfig
from hpcrl.rl.settings import GifSettings
from hpcrl.runtime.application import Command
from hpcrl.runtime.settings import setting

PLAYERS = "a RUN, untrained, rollout:PLAYOUTS, classical, classical:NODES or engine:COMMAND"
_BALANCED = "Random openings are those that the first model holds to be about even."


class GamesConfig(GomokuConfig):
    games: int = setting(
        40, "Games against each opponent. Each opening is played with both colours.", ge=1, le=10**6
    )
    openings: str | None = setting(None, "A file or folder of records to start from; null is random ones.")
    balanced: bool = setting(False, _BALANCED)
    move_ms: int | None = setting(
        None,
        "Thinking time a move; null is search.simulations for a model, and 1000 for an engine or classical.",
        ge=0,
        le=10**8,
    )
    engine_nodes: int | None = setting(
        None, "Most nodes a move for an engine that knows INFO max_node.", ge=1, le=10**12
    )
    pause_ms: int = setting(
        20, "An engine gets this long after its move, off the clock, before its next command.", ge=0, le=10**4
    )
    overtime_ms: int = setting(
        1000, "An engine that is this much later with a move forfeits.", ge=0, le=10**8
    )
    start_seconds: float = setting(
        10.0, "An engine that takes longer to answer START forfeits.", gt=0, le=3600
    )


class EvalConfig(GamesConfig):
    opponents: list[str] | None = setting(None, f"Each is {PLAYERS}; null is the rated ladder.", min_length=1)
    eval: GifSettings = GifSettings()


class MatchConfig(GamesConfig):
    balanced: bool = setting(True, _BALANCED)
    out: str | None = setting(
        None, "Where the games go: an .sgf file, or a folder for PSQ; null is a dated .sgf."
    )


class PlayConfig(GomokuConfig):
    side: Literal["black", "white"] = setting("black", "Your colour. Black moves first.")
    move_ms: int = setting(1000, "Thinking time a move, unless search.simulations is given.", ge=0, le=10**8)
    out: str | None = setting(None, "Where the game goes: an .sgf or .psq file; null is a dated .sgf.")


class AnalyseConfig(GomokuConfig):
    game: int = setting(1, "Which game of the file, from 1.", ge=1)
    out: str | None = setting(
        None, "The picture: .png, .svg or .pdf; null is a new .png here, named after the record."
    )


class ArchiveConfig(GomokuConfig):
    last: int | None = setting(None, "Export only this many of the newest games.", ge=1)


def _command(
    name: str, arguments: str, code: str, settings: type[GomokuConfig] | None, summary: str
) -> Command:
    run = f"hpcrl.gomoku.commands.{code}"
    return Command(name, tuple(arguments.split()), summary, run, settings, several_runs=name == "eval")


COMMANDS = (
    _command(
        "eval", "RUN", "contests:evaluate", EvalConfig, "Rate a model, or score it against some opponents."
    ),
    _command("match", "A B", "contests:match", MatchConfig, f"Play a match. Each side is {PLAYERS}."),
    _command("play", "RUN", "play:play", PlayConfig, "Play against a model in the terminal."),
    _command("engine", "RUN", "engine:serve", None, "Speak the Gomocup protocol on stdin and stdout."),
    _command(
        "analyse", "RUN RECORD", "analyse:analyse", AnalyseConfig, "Show a game's win rates and better moves."
    ),
    _command(
        "games",
        "RUN OUT",
        "export:export_games",
        ArchiveConfig,
        "Write self-play's games to OUT.sgf or a folder.",
    ),
    _command("export", "RUN OUT.onnx", "export:export_network", None, "Write the network as ONNX."),
)
