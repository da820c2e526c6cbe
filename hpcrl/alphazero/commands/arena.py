"""What `eval` and `match` need of a game, and the names of players."""

import os
from collections.abc import Container, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Protocol

from hpcrl.alphazero.commands.ladder import Rung
from hpcrl.alphazero.match import Player
from hpcrl.alphazero.scores import Finished
from hpcrl.rl.evaluation.gif import Video
from hpcrl.runtime.comm.group import Group
from hpcrl.runtime.comm.placement import RoleInstance
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.store.models import SavedModel

MAX_PLAYOUTS = 1_000_000


class Arena(Protocol):
    """One game's players, openings and records. Every rank builds one, with a command's settings."""

    app: ClassVar[str]
    built_in: ClassVar[tuple[str, ...]]  # The kinds of player that need no model, such as rollout.
    players: ClassVar[str]  # All ways to name a player, as words for the user.
    games_together: ClassVar[int]  # In one call of `play`. It is 1, or even.

    def __init__(self, config: Any, instance: RoleInstance) -> None: ...

    @staticmethod
    def playing_config(model: type[Any], saved: SavedModel | None, given: Mapping[str, Any]) -> Any:
        """Return the settings to play by: the given ones, over those of a model if one plays."""

    def built_in_player(self, name: str) -> Player:
        """Return a player of one of the `built_in` kinds, or the one called random."""

    def model_player(self, name: str, saved: SavedModel, own_config: Any) -> Player: ...

    def prepare(self, world: Group) -> None:
        """Get ready for games between the players made so far. All ranks call this together."""

    def rungs(self) -> list[Rung]:
        """Return the ladder of `eval`."""

    def play(self, players: Sequence[Player], names: Sequence[str], numbers: range) -> Sequence[Finished]:
        """Return the records of these games between two players. The second is player 0 in the odd ones.

        Games 2n and 2n + 1 have the same opening, and all chance follows from the numbers and the seed.
        """

    def end_match(self) -> None:
        """Stop any programs that players have started."""

    def counts(self, records: Sequence[Any]) -> dict[str, int]:
        """Return the game's own figures of a match."""

    def video(self, record: Any) -> Video: ...

    def destination(self) -> Path | None:
        """Return where a match's games go, if anywhere. Raise UsageError if they cannot go there."""

    def write(self, path: Path, records: Sequence[Any]) -> None: ...


def is_built_in(name: str, kinds: Container[str]) -> bool:
    """Tell whether a name such as rollout:1000 is a built-in player's. A path of that name wins."""
    return name.partition(":")[0] in kinds and not os.path.exists(name)


def level_of(name: str, most: int, unit: str) -> int:
    """Return the number in a name such as rollout:1000."""
    kind, _, detail = name.partition(":")
    digits = detail.replace("_", "")
    if not (digits.isascii() and digits.isdigit() and 1 <= int(digits[:12]) <= most):
        raise UsageError(f"{name} needs from 1 to {most:,} {unit}, as in {kind}:1000.")
    return int(digits)
