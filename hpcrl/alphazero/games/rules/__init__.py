"""A game's rules, from OpenSpiel or from the user's class, behind one interface."""

from hpcrl.alphazero.games.rules.base import Rules, sample_games
from hpcrl.alphazero.games.rules.custom import custom_rules
from hpcrl.alphazero.games.rules.openspiel import openspiel_rules
from hpcrl.runtime.errors import UsageError


def load_rules(game_id: str) -> Rules:
    """Return the rules that `game.id` names, or raise UsageError if they do not suit AlphaZero."""
    is_class = ":" in game_id.partition("(")[0]
    rules = custom_rules(game_id) if is_class else openspiel_rules(game_id)
    if len(set(map(tuple, sample_games(rules)))) == 1:
        raise UsageError(
            f"game.id={game_id}: legal_actions never offers a choice, so there is nothing to learn."
        )
    return rules
