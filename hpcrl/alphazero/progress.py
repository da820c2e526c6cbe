"""What a run shows of itself while it trains, and when it ends."""

from collections.abc import Mapping
from typing import Any

from hpcrl.alphazero import sizes
from hpcrl.alphazero.config import AlphaZeroConfig

SHOWN = {
    "games": "games",
    "steps_per_second": "moves/s",
    "policy_loss": "policy loss",
    "value_loss": "value loss",
    "promotions": "promotions",
    "monitor/elo": "Elo",
    "monitor/result": "monitor",
}
CURVES = ("monitor/elo", "policy_loss", "value_loss", "game_length")


def describe_player(
    config: AlphaZeroConfig, metrics: Mapping[str, Any], opponents: Mapping[str, str], *, anchor: str
) -> str:
    """Return the closing lines: which network best.h5 holds, and how strong the monitor found it.

    opponents: what to put before the name of a level, by a word in that name.
    anchor: the player whose Elo is 0.
    """
    if (updates := metrics.get("best_updates")) is None:
        return ""
    origin = f"best.h5 is the network of update {updates:,}"
    if updates < metrics["updates"]:
        origin += ", since the gate showed later ones to be weaker"
        if "gate/score" in metrics:
            origin += f" (the last that it tested scored {metrics['gate/score']:.0%})"
    if "monitor/updates" not in metrics:
        return f"{origin}. The monitor has not rated it."
    who = "It" if metrics["monitor/updates"] == updates else f"That of update {metrics['monitor/updates']:,}"
    tally, _, level = metrics["monitor/result"].partition(" v ")
    opponent = next((name for word, name in opponents.items() if word in level), "its own network of")
    elo, low, high = (f"{metrics[f'monitor/{name}']:+.0f}" for name in ("elo", "elo_low", "elo_high"))
    simulations = config.monitor.simulations or sizes.simulations(config.search, 0)
    return (
        f"{origin}. {who} scored {metrics['monitor/score']:.0%} ({tally} in wins, draws and losses) against "
        f"{opponent} {level}.\nThat is {elo} Elo ({low} to {high}) at "
        f"{simulations} simulations a move, where 0 is {anchor}.\n"
        "That Elo is from this one opponent. To compare runs use eval, which rates on a whole ladder, and "
        "gives another figure."
    )
