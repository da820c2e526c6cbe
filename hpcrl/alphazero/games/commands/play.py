"""`play`: a person against a model, in the terminal."""

import contextlib
import signal
import textwrap
import time
from collections.abc import Mapping
from typing import Any

from hpcrl.alphazero.game import SearchResult
from hpcrl.alphazero.games.commands.options import PlayConfig
from hpcrl.alphazero.games.config import playing_config
from hpcrl.alphazero.games.players import network_player
from hpcrl.alphazero.games.training import BoardGame
from hpcrl.alphazero.match import SearchPlayer
from hpcrl.rl.parallel_map import ParallelMap
from hpcrl.runtime import seeds
from hpcrl.runtime.comm.world import finish
from hpcrl.runtime.store.models import read_model

_COMMANDS = "Type a move's name or its number, or hint, undo or quit."


def play(run: str, given: Mapping[str, Any]) -> None:
    saved = read_model(run, "alphazero")
    config = playing_config(PlayConfig, saved.settings, given)
    game, ranks = BoardGame(config), ParallelMap(config.run)
    network = game.inference(saved.model["weights"], ranks.instance.device, config.run.threads or 1)
    if ranks.world.rank:
        return
    terminal = TerminalGame(game, network_player(network, game.encoder, config.search), config)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    print(f"You move {config.side}. {_COMMANDS}")
    with contextlib.suppress(EOFError, KeyboardInterrupt):
        while terminal.take_turn():
            pass
    print(f"\nThe moves were {terminal.state.moves}.")


class TerminalGame:
    def __init__(self, game: BoardGame, player: SearchPlayer, config: PlayConfig) -> None:
        self._game, self._player, self.state = game, player, game.new_state()
        self._person = self.state.player if config.side == "first" else 1 - self.state.player
        self._rng = seeds.stream(config.run.seed, time.time_ns())  # So that it does not repeat one game.

    def take_turn(self) -> bool:
        """Make the model's move, or show the position and obey one line. Returns False to leave."""
        state = self.state
        if state.outcome is None and state.player != self._person:
            result = self._think()
            print(f"hpcrl plays {self._label(result.move)}. Your win rate: {(1 - result.value) / 2:.0%}")
            state.play(result.move)
            return True
        self._show()
        word = input("undo or quit > " if state.outcome is not None else "your move > ").strip()
        if state.outcome is None and (move := self._move_named(word)) is not None:
            state.play(move)
        elif word.lower() == "undo":
            self._undo()
        elif word.lower() in ("quit", "q", "exit") or state.outcome is not None:
            return False
        elif word.lower() == "hint":
            print(f"hpcrl would play {self._label(self._think().move)}.")
        else:
            print(f"{word!r} is not a legal move. {_COMMANDS}")
        return True

    def _move_named(self, word: str) -> int | None:
        position = self.state.position
        names = {action: position.action_to_string(action) for action in position.legal_actions()}
        # Case can matter, as between the pawn's bxc3 and the bishop's Bxc3.
        moves = {str(action): action for action in names} | {name.lower(): a for a, name in names.items()}
        moves |= {name: action for action, name in names.items()}
        return moves.get(word, moves.get(word.lower()))

    def _undo(self) -> None:
        own = [number for number, mover in enumerate(self.state.movers) if mover == self._person]
        if own:
            self.state = self._game.new_state(self.state.moves[: own[-1]])
        else:
            print("You have no move to take back.")

    def _think(self) -> SearchResult:
        return finish(self._player.search([self.state], self._rng))[0]

    def _label(self, action: int) -> str:
        name = self.state.position.action_to_string(action)
        return name if name.isdigit() else f"{name}[{action}]"

    def _show(self) -> None:
        state = self.state
        print(f"\n{str(state.position).rstrip()}\n")
        if state.outcome is None:
            print(textwrap.fill("  ".join(map(self._label, state.position.legal_actions())), 100))
        else:
            print(("A draw.", "You win!", "hpcrl wins.")[-state.outcome if self._person else state.outcome])
