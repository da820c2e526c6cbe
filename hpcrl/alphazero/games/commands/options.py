"""The commands and their own settings. Each also takes `search.*` and `run.*`."""

from typing import Literal

from hpcrl.alphazero.commands.options import ContestOptions, EvalOptions, opponents_setting, shared_commands
from hpcrl.alphazero.games.config import BoardGameConfig
from hpcrl.runtime.settings import setting

PLAYERS = "a RUN, untrained, random or rollout:PLAYOUTS"


class GamesConfig(BoardGameConfig, ContestOptions):
    opening_moves: int | None = setting(
        None, "Random moves that a game begins with; null is enough for 200 openings.", ge=0, le=1000
    )


class EvalConfig(GamesConfig, EvalOptions):
    opponents: list[str] | None = opponents_setting(PLAYERS)


class MatchConfig(GamesConfig):
    out: str | None = setting(None, "Also save the games, in this new .jsonl file.", min_length=1)


class PlayConfig(BoardGameConfig):
    side: Literal["first", "second"] = setting("first", "Whether you make the first move.")


COMMANDS = shared_commands(
    "hpcrl.alphazero.games.commands", PLAYERS, eval=EvalConfig, match=MatchConfig, play=PlayConfig
)
