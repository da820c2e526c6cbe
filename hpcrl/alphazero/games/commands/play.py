"""Any game's side of `play`: the game's own text, and the names of its moves."""

import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np
from rich.console import Console

from hpcrl.alphazero.commands.terminal import WORDS, IllegalMove, TerminalGame
from hpcrl.alphazero.game import SearchResult
from hpcrl.alphazero.games.commands.options import PlayConfig
from hpcrl.alphazero.games.config import playing_config
from hpcrl.alphazero.games.players import network_player
from hpcrl.alphazero.games.rules.base import State
from hpcrl.alphazero.games.training import BoardGame
from hpcrl.alphazero.snapshot import Snapshot
from hpcrl.rl.evaluation.parallel_map import ParallelMap
from hpcrl.runtime.comm.group import finish
from hpcrl.runtime.store.models import read_model

HELP = f"Type a move's name or its number, or {WORDS}."


def play(run: str, given: Mapping[str, Any]) -> None:
    saved = read_model(run, "alphazero")
    config = playing_config(PlayConfig, saved, given)
    game, ranks, threads = BoardGame(config), ParallelMap(config.run), config.run.threads or 1
    network = game.networks.inference(Snapshot.of_model(saved.model), ranks.instance.device, threads)
    if ranks.world.rank:
        return
    player, first = network_player(network, game.encoding, config.search), game.new_state().player

    def think(state: State, rng: np.random.Generator) -> SearchResult:
        return finish(player.search([state], rng))[0]

    person = first if config.side == "first" else 1 - first
    terminal = TerminalGame(TextView(game), think, person, config.run.seed)
    terminal.run(f"You move {config.side}. {HELP}")
    print(f"The moves were {terminal.state.moves}.")


class TextView:
    """An `alphazero.commands.terminal.TerminalView`."""

    def __init__(self, game: BoardGame) -> None:
        self.new_state = game.new_state

    def show(self, console: Console, state: State, hint: int | None) -> None:
        print(f"\n{str(state.position).rstrip()}\n")  # It may have colours of its own.
        if state.outcome is None:
            print(
                textwrap.fill(
                    "  ".join(self.name(state, move) for move in state.position.legal_actions()), 100
                )
            )

    def name(self, state: State, move: int) -> str:
        name = state.position.action_to_string(move)
        return name if name.isdigit() else f"{name}[{move}]"

    def move_named(self, state: State, word: str) -> int:
        names = {move: state.position.action_to_string(move) for move in state.position.legal_actions()}
        # Later entries win. Case can matter, as between the pawn's bxc3 and the bishop's Bxc3.
        moves = {str(move): move for move in names}
        moves |= {name.lower(): move for move, name in names.items()}
        moves |= {name: move for move, name in names.items()}
        for spelling in (word, word.lower()):
            if spelling in moves:
                return moves[spelling]
        raise IllegalMove(f"{word!r} is not a legal move. {HELP}")
