"""OpenSpiel's games (Lanctot et al. 2019, arXiv:1908.09453), whose states are positions as they are."""

import functools
import re
from typing import Any

from hpcrl.alphazero.games.rules.base import MOST_ACTIONS, Position, Rules, sample_games, shape_for_networks
from hpcrl.alphazero.games.rules.symmetries import find_symmetries
from hpcrl.nn.arrays import Floats
from hpcrl.runtime.errors import UsageError, import_extra, suggestion

IN_PYTHON = "python_"  # The names of OpenSpiel's games that are not in C++ begin so.


class OpenSpielRules(Rules):
    def __init__(self, game_id: str, game: Any) -> None:
        from open_spiel.python.observation import make_observation

        self.id, self.game, self.actions = game_id, game, game.num_distinct_actions()
        self.is_compiled = IN_PYTHON not in game_id
        self.shape = shape_for_networks(game.observation_tensor_shape(), self.actions)
        self._observer: Any = make_observation(game)  # Over ten times as fast as `observation_tensor`.
        self._start = game.new_initial_state()
        self.symmetries = find_symmetries(self)

    def start(self) -> Position:
        return self._start

    def observe(self, position: Any, player: int) -> Floats:
        self._observer.set_from(position, player)
        return self._observer.tensor

    def position_of(self, given: Any) -> Position | None:
        import pyspiel

        if not isinstance(given, pyspiel.State):
            return None
        if _identity(given.get_game()) != _identity(self.game):
            raise UsageError(f"the state is of {given.get_game()}, and the model plays {self.id}.")
        return given


@functools.cache
def openspiel_rules(game_id: str) -> OpenSpielRules:
    pyspiel = import_extra("pyspiel", "openspiel")
    if re.search(r"file\w*\s*=", game_id):  # The id may come from a model file.
        raise UsageError(f"game.id={game_id} reads a file, and no such game suits AlphaZero.")
    name = game_id.partition("(")[0]
    if IN_PYTHON in game_id or name not in pyspiel.registered_names():
        import_extra("open_spiel.python.games", "openspiel")  # Importing them registers them.
    if name not in pyspiel.registered_names():
        raise UsageError(
            f"game.id={game_id}: OpenSpiel has no such game. {suggestion(name, pyspiel.registered_names())} "
            "For one of your own, write my_module:MyGame."
        )
    try:
        game = pyspiel.load_game(game_id)
        if not (reasons := _unsuitable(game)):
            rules = OpenSpielRules(game_id, game)
            sample_games(rules)  # OpenSpiel checks some parameters only in play.
            return rules
    except (RuntimeError, ValueError, LookupError) as error:
        raise UsageError(f"game.id={game_id} cannot be loaded: {' '.join(str(error).split())}") from error
    raise UsageError(
        f"game.id={game_id} {', and '.join(reasons)}. AlphaZero needs two players who take turns, see "
        "everything, meet no chance, and win what the other loses."
    )


def _unsuitable(game: Any) -> list[str]:
    kind, players = game.get_type(), game.num_players()
    # Chess960 calls itself deterministic, and draws its start.
    has_chance = kind.chance_mode.name != "DETERMINISTIC" or game.new_initial_state().is_chance_node()
    faults = {
        f"has {players} player{'' if players == 1 else 's'}": players != 2,
        "is not played in turns": kind.dynamics.name != "SEQUENTIAL",
        "has chance moves": has_chance,
        "hides information": kind.information.name == "IMPERFECT_INFORMATION",
        "is not zero-sum": kind.utility.name not in ("ZERO_SUM", "CONSTANT_SUM"),
        "gives no observation tensor for a network": not kind.provides_observation_tensor,
        f"has over {MOST_ACTIONS:,} actions": game.num_distinct_actions() > MOST_ACTIONS,
    }
    return [reason for reason, applies in faults.items() if applies]


def _identity(game: Any) -> tuple[str, dict[str, Any]]:
    kind = game.get_type()
    return kind.short_name, kind.parameter_specification | game.get_parameters()
