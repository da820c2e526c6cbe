"""The commands that every game has, and the settings that they share."""

import functools
from typing import Any

from hpcrl.rl.settings import GifSettings
from hpcrl.runtime.application import Command
from hpcrl.runtime.settings import Config, setting


class ContestOptions(Config):
    games: int = setting(
        40, "Games against each opponent. Each opening is played from both sides.", ge=1, le=10**6
    )


class EvalOptions(ContestOptions):
    eval: GifSettings = GifSettings()


def opponents_setting(players: str) -> Any:
    """Declare the `opponents` of `eval`. `players` says how to name one."""
    return setting(None, f"The opponents, each {players}; null is the rated ladder.", min_length=1)


def shared_commands(
    package: str, players: str, *, eval: type[Config], match: type[Config], play: type[Config]
) -> tuple[Command, ...]:
    """Return the commands with these settings, whose code is in the modules of a game's `package`."""
    evaluating = "Rate a model, or score it against some opponents."
    matching = f"Play a match. Each side is {players}."
    searching = functools.partial(Command, overrides=("search.simulations",))
    return (
        searching("eval", ("RUN",), evaluating, f"{package}.contests:evaluate", eval, several_runs=True),
        searching("match", ("A", "B"), matching, f"{package}.contests:match", match),
        searching("play", ("RUN",), "Play against a model in the terminal.", f"{package}.play:play", play),
        Command("export", ("RUN", "OUT.onnx"), "Write the network as ONNX.", f"{package}.export:export"),
    )
