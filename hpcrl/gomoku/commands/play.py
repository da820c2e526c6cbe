"""`play`: a person against a model, in the terminal."""

import getpass
import signal
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.text import Text

from hpcrl.alphazero.game import SearchResult
from hpcrl.gomoku.board.game import Game, rules_of
from hpcrl.gomoku.board.rules import BLACK, WHITE
from hpcrl.gomoku.commands.options import PlayConfig
from hpcrl.gomoku.engine.model_engine import ModelEngine, serve_inference
from hpcrl.gomoku.engine.remote_inference import RemoteInference
from hpcrl.gomoku.records import pos
from hpcrl.gomoku.records.files import destination, write_records
from hpcrl.gomoku.records.record import Record, name_of, point_of
from hpcrl.gomoku.trained import playing_config
from hpcrl.gomoku.warmup import compile_timed_search
from hpcrl.runtime import seeds
from hpcrl.runtime.comm.world import connect, on_one_rank
from hpcrl.runtime.store.models import read_model

_COMMANDS = "Type a point such as f6, or hint, undo, resign or quit."
_WOOD, _LAST_MOVE, _HINT = "on #c9973f", "on #d1603d", "on #4e9a5b"


def play(run: str, given: Mapping[str, Any]) -> None:
    saved = read_model(run, "gomoku")
    config = playing_config(PlayConfig, saved, given)
    world, weights = connect(), saved.model["weights"]
    out = on_one_rank(world, 0, lambda: destination(config.out, "gomoku", games=1), doing="play")
    if world.rank:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # The first rank saves the game, and then dismisses us.
        serve_inference(world, weights, config)
        return
    with RemoteInference(world) as remote:
        compile_timed_search()
        engine = ModelEngine(weights, config, remote, search_forced=True)
        _play_and_save(TerminalGame(config, engine, timed="search.simulations" not in given), config, out)


def _play_and_save(terminal: "TerminalGame", config: PlayConfig, out: Path) -> None:
    names = (_user_name(), "hpcrl") if config.side == "black" else ("hpcrl", _user_name())
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        while terminal.take_turn():
            if terminal.game.moves:  # After every move, so that a closed terminal loses nothing.
                write_records(out, [Record.of(terminal.game, *names)])
    except (EOFError, KeyboardInterrupt):
        print()
    if out.exists():
        print(f"The game is saved in {out}.")


class TerminalGame:
    def __init__(self, config: PlayConfig, engine: ModelEngine, *, timed: bool) -> None:
        self.game = Game(rules_of(config.board))
        self._engine, self._person = engine, BLACK if config.side == "black" else WHITE
        self._seconds = config.move_ms / 1000 if timed else None
        self._rng = seeds.stream(config.run.seed, time.time_ns())  # So that it does not repeat one game.
        self._console = Console(highlight=False, markup=False)
        self._win_rates: dict[int, float] = {}  # The person's, by ply.
        self._hint: int | None = None
        self._resigned = False
        self._note = f"You are {config.side}, by the {config.board.rule} rule. {_COMMANDS}"

    def take_turn(self) -> bool:
        """Make the model's move, or show the board and obey one line. Returns False to leave."""
        game = self.game
        if game.outcome is None and game.colour != self._person:
            result = self._think()
            game.play(result.move)
            self._win_rates[game.ply] = (1 - result.value) / 2
            self._note = f"{self._note}\nhpcrl plays {self._name(result.move)}.".lstrip()
            return True
        self._show()
        self._note, self._hint = "", None
        word = input("undo or quit > " if game.outcome is not None else "your move > ").strip().lower()
        if word in ("undo", "u"):
            self._undo()
        elif word in ("quit", "q", "exit") or (game.outcome is not None and not word):
            return False
        elif game.outcome is not None:
            self._note = "The game is over."
        elif word in ("hint", "h"):
            result = self._think()
            self._hint, self._win_rates[game.ply] = result.move, (1 + result.value) / 2
            self._note = f"Try {self._name(result.move)}."
        elif word == "resign":
            game.outcome, self._resigned = -1 if self._person == BLACK else 1, True
        else:
            self._note = self._place(word)
        return True

    def _place(self, word: str) -> str:
        """Play the point, or say why not."""
        game, points = self.game, pos.points(word)
        if not points or len(points) > 1:
            return _COMMANDS
        (x, y), rules = points[0], game.rules
        if not (x < rules.width and 0 <= y < rules.height):
            return f"{word} is off the board, which ends at {self._name(rules.area - 1)}."
        if game.stones[y * rules.width + x]:
            return f"{word} is taken."
        if forbidden := game.forbidden(y * rules.width + x):
            return f"{word} is forbidden to black: it makes {forbidden}."
        game.play(y * rules.width + x)
        return ""

    def _undo(self) -> None:
        game = self.game
        if self._resigned:
            game.outcome, self._resigned = None, False
        elif game.ply < (1 if self._person == BLACK else 2):
            self._note = "You have no move to take back."
        else:
            game.undo()
            if game.colour != self._person:
                game.undo()

    def _think(self) -> SearchResult:
        if self._seconds is None:
            return self._engine.search_simulations(self.game, self._rng)
        return self._engine.search_until(time.monotonic() + self._seconds, self.game, self._rng)

    def _name(self, point: int) -> str:
        return name_of(point_of(point, self.game.rules))

    def _show(self) -> None:
        game, console = self.game, self._console
        console.clear()
        console.print(self._board())
        if game.outcome is not None:
            outcome = game.outcome * (1 if self._person == BLACK else -1)
            console.print(("A draw.", "You win!", "hpcrl wins.")[outcome], style="bold")
        elif (rate := self._win_rates.get(game.ply)) is not None:
            filled = round(20 * rate)
            console.print(
                Text.assemble(
                    f"Your win rate: {rate:.0%} ", ("█" * filled, "green"), ("░" * (20 - filled), "red")
                )
            )
        if self._note:
            console.print(self._note)

    def _board(self) -> Text:
        game, rules = self.game, self.game.rules
        in_colour = self._console.color_system is not None and not self._console.no_color
        text = Text("\n   " + "".join(f" {name_of((x, 0))[0]} " for x in range(rules.width)) + "\n")
        for point, stone in enumerate(game.stones):
            if point % rules.width == 0:
                text.append(f"{point // rules.width + 1:>2} ")
            mark = _LAST_MOVE if stone and stone == game.ply else _HINT if point == self._hint else _WOOD
            if in_colour:
                ink = "#6b4a14" if not stone else "#000000" if stone & 1 else "#ffffff"
                text.append(" ● " if stone else " · ", f"{ink} {mark}")
            else:
                sign = "." if not stone else "X" if stone & 1 else "O"
                text.append(f" {sign} " if mark == _WOOD else f"({sign})")
            if point % rules.width == rules.width - 1:
                text.append("\n")
        return text


def _user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "human"
