"""`play`: a person against a model, in the terminal."""

import signal
import time
from collections.abc import Callable, Iterable
from typing import Any, Protocol

import numpy as np
from rich.console import Console
from rich.text import Text

from hpcrl.alphazero.game import SearchResult, State
from hpcrl.runtime import seeds

WORDS = "hint, undo, resign or quit"
BAR_WIDTH = 20


class IllegalMove(Exception):
    """The person has typed something that cannot be played. The message says why."""


class TerminalView(Protocol):
    """A game's positions and moves as text."""

    def new_state(self, moves: Iterable[int] = ()) -> State: ...

    def show(self, console: Console, state: Any, hint: int | None) -> None: ...

    def name(self, state: Any, move: int) -> str: ...

    def move_named(self, state: Any, word: str) -> int:
        """Return the move that the person means, or raise IllegalMove."""


class TerminalGame:
    """person: the player that the person is, 0 or 1. think: searches a position."""

    def __init__(
        self,
        view: TerminalView,
        think: Callable[[Any, np.random.Generator], SearchResult],
        person: int,
        seed: int,
    ) -> None:
        self._view, self._think, self._person = view, think, person
        self.state: Any = view.new_state()
        self._rng = seeds.stream(seed, time.time_ns())  # So that it does not repeat one game.
        self._console = Console(highlight=False, markup=False, emoji=False, soft_wrap=True)
        self._win_rates: dict[int, float] = {}  # The person's, by the number of moves.
        self._hint: int | None = None
        self._has_resigned = False
        self._notes: list[str] = []  # To show under the next board.

    def run(self, greeting: str, after_turn: Callable[[], None] = lambda: None) -> None:
        """Play until the person quits, or the input ends."""
        self._notes.append(greeting)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            while self._take_turn():
                after_turn()
        except (EOFError, KeyboardInterrupt):
            print()

    def _take_turn(self) -> bool:
        """Make the model's move, or show the position and obey one line. Returns False to leave."""
        state, is_over = self.state, self.state.outcome is not None
        if not is_over and state.player != self._person:
            result = self._think(state, self._rng)
            self._notes.append(f"hpcrl plays {self._view.name(state, result.move)}.")
            state.play(result.move)
            self._win_rates[len(state.moves)] = (1 - result.value) / 2
            return True
        self._show()
        self._notes, self._hint = [], None
        word = input("undo or quit > " if is_over else "your move > ").strip()
        if is_over:
            return self._obey(word.lower() or "quit", otherwise="The game is over.")
        try:
            state.play(self._view.move_named(state, word))  # First, since a move may be called h or q.
        except IllegalMove as refusal:
            return self._obey(word.lower(), otherwise=str(refusal))
        return True

    def _obey(self, word: str, otherwise: str) -> bool:
        state = self.state
        if word in ("quit", "q", "exit"):
            return False
        if word in ("undo", "u"):
            self._undo()
        elif word in ("hint", "h") and state.outcome is None:
            result = self._think(state, self._rng)
            self._hint, self._win_rates[len(state.moves)] = result.move, (1 + result.value) / 2
            self._notes.append(f"Try {self._view.name(state, result.move)}.")
        elif word == "resign" and state.outcome is None:
            state.outcome, self._has_resigned = -self._winning_outcome, True
        else:
            self._notes.append(otherwise)
        return True

    @property
    def _winning_outcome(self) -> int:
        return 1 if self._person == 0 else -1

    def _undo(self) -> None:
        own = [number for number, mover in enumerate(self.state.movers) if mover == self._person]
        if self._has_resigned:
            self.state.outcome, self._has_resigned = None, False
        elif own:
            self.state = self._view.new_state(self.state.moves[: own[-1]])
        else:
            self._notes.append("You have no move to take back.")

    def _show(self) -> None:
        state, console = self.state, self._console
        self._view.show(console, state, self._hint)
        if state.outcome == 0:
            console.print("A draw.", style="bold")
        elif state.outcome is not None:
            console.print(
                "You win!" if state.outcome == self._winning_outcome else "hpcrl wins.", style="bold"
            )
        elif (rate := self._win_rates.get(len(state.moves))) is not None:
            filled = round(BAR_WIDTH * rate)
            bar = ("█" * filled, "green"), ("░" * (BAR_WIDTH - filled), "red")
            console.print(Text.assemble(f"Your win rate: {rate:.0%} ", *bar))
        for note in self._notes:
            console.print(note)
