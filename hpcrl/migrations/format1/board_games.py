"""What Gomoku's files in format 1 have in common with those of the other board games: the roles' states.

Format 1 stored only a network's weights, and told its architecture from their names and shapes.
"""

import json
from collections.abc import Callable
from typing import Any

import numpy as np

from hpcrl.migrations.format1 import trees
from hpcrl.migrations.format1.trees import Settings, Tree

# Takes a network's arrays. Returns its architecture, and its weights, in the same order, and normalisation.
Describe = Callable[[Tree], Tree]


def model(network: Tree, updates: int, observations: list[Any], actions: int) -> Tree:
    """Return the record of a described network. `observations` are the arguments of their Box."""
    spaces = {
        "observations": json.dumps(["Box", *observations]),
        "actions": json.dumps(["Discrete", actions, 0]),
    }
    return network | {
        "updates": updates,
        "spaces": {"0": spaces | {"flatten": False, "masked": True}},
        "architecture": json.dumps(network["architecture"]),
    }


def checkpoint(
    tree: Tree, settings: Settings, describe: Describe, upgrade_model: Callable[[Tree], Tree]
) -> None:
    """Upgrade all but the trainer's `model` and the evaluator's `best`."""
    updates, trainers = tree["counters"]["updates"], trees.states(tree, "trainer")
    for state in trainers:
        # Before positions were counted, every move was one. And before rows were, a window never grew.
        state.setdefault("positions", trainers[0].get("positions", tree["counters"]["steps"]))
        state.setdefault("rows", state["positions"])
    for state in trainers[:1]:
        _trainer(state, describe, upgrade_model)
    for state in trees.states(tree, "evaluator"):
        _evaluator(state, describe, _unused_match_runner(tree, settings))
    for state in trees.states(tree, "monitor"):
        _monitor(state, describe)
    for state in filter(None, trees.states(tree, "selfplay")):  # Only a lone process saved its worker.
        _worker(state, describe, settings, updates)
    for message in (tree["mail"] or {}).values():
        if message["kind"] == "Best":
            message["kind"] = "Chosen" if message["to"] == "monitor" else "Champion"
        if message["kind"] == "Games":
            _complete_games(message["fields"], updates)
        elif message["kind"] == "Challenger":
            message["fields"] = _challenger(message["fields"], describe)
        elif "weights" in message["fields"]:
            message["fields"] = _snapshot(message["fields"], describe)


def _snapshot(old: Tree | None, describe: Describe) -> Any:
    return old and old | describe(old["weights"])


def _challenger(old: Tree | None, describe: Describe) -> Any:
    return old and {"first_update": 0} | _snapshot(old, describe)


def _trainer(state: Tree, describe: Describe, upgrade_model: Callable[[Tree], Tree]) -> None:
    state["pending_samples"] = state.pop("owed")
    state.setdefault("trial_began", 0)
    _learner(state, describe)
    larger: Any = state.setdefault("larger", None)
    if larger:
        _learner(larger, describe)
        larger["model"] = upgrade_model(larger["model"])


def _learner(state: Tree, describe: Describe) -> None:
    state.setdefault("earlier_updates", 0)
    weights = state["unaveraged"] = describe(state.get("unaveraged", state["model"]["weights"]))["weights"]
    for moment in ("mean", "square"):
        state["optimiser"][moment] = _by_name(state["optimiser"][moment], weights)


def _by_name(vector: Any, weights: Tree) -> Tree:
    """Split one of Adam's moments. It had the order of the weights, with a convolution's channels last."""
    parts = np.split(vector, np.cumsum([array.size for array in weights.values()])[:-1])
    moments = {}
    for part, (name, array) in zip(parts, weights.items(), strict=True):
        if array.ndim == 4:
            outputs, inputs, height, width = array.shape
            moments[name] = part.reshape(outputs, height, width, inputs).transpose(0, 3, 1, 2).copy()
        else:
            moments[name] = part.reshape(array.shape)
    return moments


def _evaluator(state: Tree, describe: Describe, unused_match_runner: Tree) -> None:
    champion: Any = state.setdefault("champion", state["best"])  # At first, best.h5 was always the champion.
    state.setdefault("newest", champion)
    state.setdefault("tested_updates", champion["updates"])
    state.setdefault("has_regressed", False)
    state["matches"] = state.pop("referee")
    for key in ("champion", "newest", "candidate"):
        state[key] = _snapshot(state[key], describe)
    takeover = state.get("takeover", {})
    state["takeover"] = {
        "challenger": _challenger(takeover.get("challenger"), describe),
        "playing": _snapshot(takeover.get("playing"), describe),
        "pooled": takeover.get("pooled", []),
        "trial": takeover.get("trial", 0),
        "matches": takeover.get("referee", unused_match_runner),
    }


def _unused_match_runner(checkpoint: Tree, settings: Settings) -> Tree:
    rng = np.random.default_rng([settings["run.seed"], checkpoint["serial"]])
    steps = checkpoint["counters"]["steps"]
    return {"credit": 0.0, "steps_seen": steps, "rng": rng.bit_generator.state, "moves": None}


def _monitor(state: Tree, describe: Describe) -> None:
    if "earlier_model" in state:
        errors = {"error_below": 0.0, "error_above": 0.0}
        state["earlier_model"] = errors | _snapshot(state["earlier_model"], describe)
    elif "playouts" in state:  # Gomoku's ladder had only rollout MCTS.
        state["level"] = {"kind": "rollout", "effort": state.pop("playouts")}
    else:
        state["level"] = state.pop("rung")
    state["tested"], state["matches"] = _snapshot(state["tested"], describe), state.pop("referee")
    for key, value in {"has_beaten_top": False, "is_settled": False, "is_placed": True}.items():
        state.setdefault(key, value)


def _worker(state: Tree, describe: Describe, settings: Settings, updates: int) -> None:
    weights, update = state.pop("weights"), state.pop("update", updates)
    state["network"] = weights and describe(weights) | {"updates": update}
    state["evaluations_since_load"] = state.pop("since_load")
    state["most_games"], _ = state.pop("games")
    for lane in state["lanes"].values():
        lane.setdefault("simulations", settings["search.simulations"])
        lane.setdefault("openings", [])
        _complete_games(lane["playing"], updates)


def _complete_games(games: Tree, updates: int) -> None:
    """Add what Gomoku's games once lacked. Its turns alternate."""
    lengths = games["lengths"]
    added = {
        "values": np.full(len(games["moves"]), np.nan, np.float16),
        "movers": np.array([ply % 2 for length in lengths for ply in range(length)], np.int8),
        "first_updates": np.full(len(lengths), updates, np.int64),
    }
    games |= {name: column for name, column in added.items() if games.get(name) is None}
