"""The manager's side of the Gomocup protocol: any outside engine as a player."""

import contextlib
import os
import re
import select
import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hpcrl.gomoku.board.game import Game
from hpcrl.gomoku.match import Forfeit
from hpcrl.runtime.comm.launcher import without_launcher
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.world import Steps

_MOVE = re.compile(r"(SUGGEST\s+)?(-?[0-9]{1,9})\s*,\s*(-?[0-9]{1,9})")
_LONGEST_LINE = 2**16


class Limits(NamedTuple):
    move_ms: int
    overtime_ms: int  # A move that is this much later forfeits the game.
    start_seconds: float
    pause_ms: int  # After a move. Rapfi drops a command that comes too soon, and then waits for ever.
    nodes: int | None


class ExternalEngine:
    """Plays one game at a time. After a forfeit its process is ended, and the next game gets a new one."""

    def __init__(self, command: str, limits: Limits) -> None:
        try:
            self._command = [command] if shutil.which(command) else shlex.split(command)
        except ValueError as error:
            raise UsageError(f"engine:{command} cannot be split into words: {error}.") from error
        if not self._command or not shutil.which(os.path.expanduser(self._command[0])):
            raise UsageError(
                f"engine:{command} is not a program that can be run. Check its path and permissions."
            )
        self._command[0] = os.path.expanduser(self._command[0])
        self._limits, self._ready_at = limits, 0.0
        self._process: subprocess.Popen[bytes] | None = None
        self._unread = b""
        self._game: Game | None = None
        self.work = 0

    def choose(self, games: Sequence[Game], rng: np.random.Generator) -> Steps[list[int]]:
        (game,) = games
        try:
            move = self._ask(game)
        except Forfeit:
            self.close()
            raise
        yield None
        return [move]

    def close(self) -> None:
        if process := self._process:
            with contextlib.suppress(Forfeit, subprocess.TimeoutExpired):
                self._tell("END")
                process.wait(1)
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)  # The session that we gave it, with any children.
            with process:
                self._process, self._game, self._unread = None, None, b""

    def _ask(self, game: Game) -> int:
        width, height = game.rules.width, game.rules.height
        time.sleep(max(0.0, self._ready_at - time.monotonic()))
        if game is self._game:
            request = [f"TURN {game.moves[-1] % width},{game.moves[-1] // width}"]
        else:
            self._begin(game)
            stones = [f"{p % width},{p // width},{1 + (game.ply - n) % 2}" for n, p in enumerate(game.moves)]
            request = ["BOARD", *stones, "DONE"] if stones else ["BEGIN"]
        self._tell("INFO time_left 2147483647", *request)
        deadline = time.monotonic() + (self._limits.move_ms + self._limits.overtime_ms) / 1000
        while not (move := _MOVE.fullmatch(self._line(deadline))) or move[1]:
            if move:
                self._tell(f"PLAY {move[2]},{move[3]}")
        self._ready_at = time.monotonic() + self._limits.pause_ms / 1000
        x, y = int(move[2]), int(move[3])
        if not (0 <= x < width and 0 <= y < height) or game.stones[y * width + x]:
            raise Forfeit(f"played {x},{y}, which is taken or off the board")
        return y * width + x

    def _begin(self, game: Game) -> None:
        """Some engines do not clear their board on BOARD, so each game follows a RESTART or a launch."""
        rules = game.rules
        with contextlib.suppress(Forfeit):
            if self._process and self._is_accepted("RESTART"):
                self._game = game
        if self._game is not game:
            self.close()
            self._launch()
            square = rules.width == rules.height
            if not self._is_accepted(
                f"START {rules.width}" if square else f"RECTSTART {rules.width},{rules.height}"
            ):
                raise Forfeit("refused the board")
            self._game = game
        self._tell(
            f"INFO timeout_turn {self._limits.move_ms}",
            "INFO timeout_match 0",
            "INFO game_type 1",
            f"INFO rule {rules.rule}",
        )
        if self._limits.nodes:
            self._tell(f"INFO max_node {self._limits.nodes}")

    def _launch(self) -> None:
        try:
            self._process = subprocess.Popen(
                self._command,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=without_launcher(os.environ),
                start_new_session=True,
            )
        except OSError as error:
            raise Forfeit(f"could not be started ({error.strerror})") from error
        assert self._process.stdin
        os.set_blocking(self._process.stdin.fileno(), False)  # An engine that never reads must not hold us.

    def _is_accepted(self, command: str) -> bool:
        self._tell(command)
        deadline = time.monotonic() + self._limits.start_seconds
        while not (line := self._line(deadline)).startswith(("OK", "ERROR", "UNKNOWN")):
            pass
        return line.startswith("OK")

    def _tell(self, *lines: str) -> None:
        assert self._process and self._process.stdin
        try:
            self._process.stdin.write("".join(line + "\n" for line in lines).encode())
        except OSError as error:
            raise Forfeit("crashed") from error

    def _line(self, deadline: float) -> str:
        assert self._process and self._process.stdout
        while b"\n" not in self._unread:
            left = deadline - time.monotonic()
            if left <= 0 or not select.select([self._process.stdout], [], [], min(left, 3600))[0]:
                raise Forfeit("ran out of time")
            if not (data := self._process.stdout.read(_LONGEST_LINE)):
                raise Forfeit("crashed")
            self._unread = self._unread[-_LONGEST_LINE:] + data
        line, _, self._unread = self._unread.partition(b"\n")
        return line.decode(errors="replace").strip().upper()
