"""The commands and their own settings. Each also takes `search.*` and `run.*`."""

from typing import Literal

from hpcrl.alphazero.games.config import BoardGameConfig
from hpcrl.rl.settings import GifSettings
from hpcrl.runtime.application import Command
from hpcrl.runtime.settings import setting

PLAYERS = "a RUN, untrained, random or rollout:PLAYOUTS"


class GamesConfig(BoardGameConfig):
    games: int = setting(
        40, "Games against each opponent. Each opening is played from both sides.", ge=1, le=10**6
    )
    opening_moves: int | None = setting(
        None, "Random moves that a game begins with; null is enough for 200 openings.", ge=0, le=1000
    )


class EvalConfig(GamesConfig):
    opponents: list[str] | None = setting(None, f"Each is {PLAYERS}; null is the rated ladder.", min_length=1)
    eval: GifSettings = GifSettings()


class MatchConfig(GamesConfig):
    out: str | None = setting(None, "Also save the games, in this new .jsonl file.", min_length=1)


class PlayConfig(BoardGameConfig):
    side: Literal["first", "second"] = setting("first", "Whether you make the first move.")


_CODE = "hpcrl.alphazero.games.commands"
COMMANDS = (
    Command(
        "eval",
        ("RUN",),
        "Rate a model, or score it against some opponents.",
        f"{_CODE}.contests:evaluate",
        EvalConfig,
        several_runs=True,
    ),
    Command(
        "match", ("A", "B"), f"Play a match. Each side is {PLAYERS}.", f"{_CODE}.contests:match", MatchConfig
    ),
    Command("play", ("RUN",), "Play against a model in the terminal.", f"{_CODE}.play:play", PlayConfig),
    Command("export", ("RUN", "OUT.onnx"), "Write the network as ONNX.", f"{_CODE}.export:export"),
)
