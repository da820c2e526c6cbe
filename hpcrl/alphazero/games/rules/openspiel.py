"""OpenSpiel's games (Lanctot et al. 2019, arXiv:1908.09453), whose states are positions as they are."""

import functools
import shlex
from typing import Any

from hpcrl.alphazero.games.rules.base import MOST_ACTIONS, Position, Rules, sample_games, shape_for_networks
from hpcrl.alphazero.games.rules.symmetries import find_symmetries
from hpcrl.envs.multi_agent import OPENSPIEL
from hpcrl.envs.openspiel import IN_PYTHON, blame, load_game
from hpcrl.nn.arrays import Floats
from hpcrl.runtime.errors import UsageError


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
    setting = f"game.id={game_id}"
    game = load_game(game_id, setting, "For one of your own, write my_module:MyGame.")
    with blame(setting):
        reasons = _unsuitable(game)
        if not reasons:
            rules = OpenSpielRules(game_id, game)
            sample_games(rules)  # OpenSpiel checks some parameters only in play.
            return rules
    kind, advice = game.get_type(), ""
    has_tensor = kind.provides_observation_tensor or kind.provides_information_state_tensor
    if has_tensor and kind.dynamics.name != "MEAN_FIELD":
        advice = f" Train it with: hpcrl actor_critic {shlex.quote(f'env.id={OPENSPIEL}{game_id}')}"
    raise UsageError(
        f"{setting} {', and '.join(reasons)}. AlphaZero needs two players who take turns, see everything, "
        f"meet no chance, and win what the other loses.{advice}"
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
