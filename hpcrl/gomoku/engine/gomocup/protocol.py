"""The engine's side of the Gomocup protocol: lines in, replies out. Knows nothing of search."""

import re
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import hpcrl
from hpcrl.gomoku.config import LARGEST_BOARD, SMALLEST_BOARD, RuleName

OWN, OPPONENT, BLOCKED = 1, 2, 3
DEFAULT_TURN_MS = 5000
_UNLIMITED_MS = 2**31 - 1
_MOVES_TO_GO = 20  # Each move may take this share of the match's remaining time.
_NUMBER_KEYS = ("timeout_turn", "timeout_match", "time_left", "max_memory", "rule")
_BLOCKS = ("BOARD", "SWAP2BOARD", "YXBOARD")  # Commands whose lines run on to DONE.


@dataclass(frozen=True)
class MoveRequest:
    """A position in which the engine is to move."""

    width: int
    height: int
    rule: RuleName
    stones: dict[int, int]  # OWN, OPPONENT or BLOCKED, by point, in the order of play.
    deadline: float  # By time.monotonic(), with a margin already taken off.
    max_memory: int  # In bytes; 0 is unlimited.


class CommandError(Exception):
    """A known command failed, and changed nothing."""


class Session:
    def __init__(
        self, choose: Callable[[MoveRequest], tuple[int, str]], rule: RuleName, started: float
    ) -> None:
        """`choose` returns a point and a remark. The match clock runs from `started`, the process's start."""
        self._choose, self._default_rule = choose, rule
        self._width = self._height = 0
        self._stones: dict[int, int] = {}
        self._info: dict[str, int] = {}
        self._unusable: dict[str, str] = {}
        self._seconds_used = time.monotonic() - started

    def replies(self, lines: Iterable[str]) -> Iterator[str]:
        """Yield the lines to write, until END or the end of the input."""
        commands = (text for line in lines if (text := line.replace("\ufeff", "").strip()))
        for line in commands:
            word, *rest = line.split(maxsplit=1)
            word, argument, block = word.upper(), "".join(rest), []
            if word in _BLOCKS:
                for inner in commands:
                    if inner.upper() in ("DONE", "END"):
                        word = "END" if inner.upper() == "END" else word
                        break
                    block.append(inner)
                else:
                    return
            if word == "END":
                return
            try:
                yield from self._answer(word, argument, block)
            except CommandError as error:
                yield f"ERROR {error}"

    def _answer(self, word: str, argument: str, block: list[str]) -> list[str]:
        match word:
            case "ABOUT":
                return [f'name="hpcrl", version="{hpcrl.__version__}", author="the hpcrl maintainers"']
            case "INFO":
                key, _, value = " ".join(argument.lower().split()).partition(" ")
                self._note(key, value)
                return []
            case "START":
                return self._start(*_numbers(argument, 1) * 2)
            case "RECTSTART":
                return self._start(*_numbers(argument, 2))
            case "RESTART" | "BEGIN" | "TURN" | "BOARD" | "TAKEBACK" | "PLAY" if not self._width:
                raise CommandError(f"{word} needs a START first")
            case "RESTART":
                return self._start(self._width, self._height)
            case "BEGIN":
                return self._move(self._stones)
            case "TURN":
                x, y = _numbers(argument, 2)
                return self._move(self._stones | {self._free(x, y, self._stones): OPPONENT})
            case "BOARD":
                return self._move(self._position(block))
            case "PLAY":
                x, y = _numbers(argument, 2)
                self._stones[self._free(x, y, self._stones)] = OWN
                return [f"{x},{y}"]
            case "TAKEBACK":
                x, y = _numbers(argument, 2)
                if not self._stones.pop(self._free(x, y, {}), None):
                    raise CommandError(f"there is no stone on {x},{y}")
                return ["OK"]
        return [f"UNKNOWN command {word[:40]!a}"]

    def _start(self, width: int, height: int) -> list[str]:
        if not (SMALLEST_BOARD <= width <= LARGEST_BOARD and SMALLEST_BOARD <= height <= LARGEST_BOARD):
            raise CommandError(f"the board's sides must be from {SMALLEST_BOARD} to {LARGEST_BOARD}")
        if self._width:  # A new game in the same process has a new clock.
            self._seconds_used = 0.0
            self._info.pop("time_left", None)
        self._width, self._height, self._stones = width, height, {}
        return ["OK"]

    def _note(self, key: str, value: str) -> None:
        if key not in _NUMBER_KEYS:
            return
        if re.fullmatch(r"-?[0-9]{1,19}" if key == "time_left" else r"[0-9]{1,19}", value):
            self._info[key] = int(value)
            self._unusable.pop(key, None)
        else:
            self._unusable[key] = f"INFO {key} {value[:40]!a} is not usable, and is ignored"

    def _position(self, block: list[str]) -> dict[int, int]:
        stones: dict[int, int] = {}
        for line in block:
            x, y, owner = _numbers(line, 3)
            if owner not in (OWN, OPPONENT, BLOCKED):
                raise CommandError(f"the third number of {x},{y},{owner} must be 1, 2 or 3")
            stones[self._free(x, y, stones)] = owner
        return stones

    def _free(self, x: int, y: int, stones: dict[int, int]) -> int:
        if not (0 <= x < self._width and 0 <= y < self._height):
            raise CommandError(f"{x},{y} is off the board")
        if y * self._width + x in stones:
            raise CommandError(f"{x},{y} is taken")
        return y * self._width + x

    def _move(self, stones: dict[int, int]) -> list[str]:
        began = time.monotonic()
        if self._unusable:
            problems, self._unusable = self._unusable, {}
            raise CommandError("; ".join(problems.values()))
        if len(stones) == self._width * self._height:
            raise CommandError("the board is full")
        memory = self._info.get("max_memory", 0)
        point, remark = self._choose(
            MoveRequest(self._width, self._height, self._rule(), stones, began + self._seconds(), memory)
        )
        self._stones = stones | {point: OWN}
        spent = time.monotonic() - began
        self._seconds_used += spent
        if self._info.get("time_left", _UNLIMITED_MS) < _UNLIMITED_MS:  # In case no new figure comes.
            self._info["time_left"] -= int(spent * 1000) + 1
        return [f"MESSAGE {remark}", f"{point % self._width},{point // self._width}"]

    def _rule(self) -> RuleName:
        if "rule" not in self._info:
            return self._default_rule
        bits = self._info["rule"]
        if bits >= 8:
            raise CommandError(f"rule {bits} is not played; freestyle (0), standard (1) and renju (4) are")
        return "renju" if bits & 4 else "standard" if bits & 1 else "freestyle"

    def _seconds(self) -> float:
        """Return the time for this move, less a margin for the pipe and the scheduler."""
        turn = self._info.get("timeout_turn", DEFAULT_TURN_MS) / 1000
        if "time_left" in self._info:
            turn = min(turn, self._info["time_left"] / 1000 / _MOVES_TO_GO)
        elif self._info.get("timeout_match"):
            turn = min(turn, (self._info["timeout_match"] / 1000 - self._seconds_used) / _MOVES_TO_GO)
        return max(0.0, 0.92 * turn - 0.02)


def _numbers(text: str, count: int) -> list[int]:
    parts = re.split(r"\s*,\s*|\s+", text)
    if len(parts) != count or not all(re.fullmatch(r"-?[0-9]{1,9}", part) for part in parts):
        raise CommandError(f"expected {('a number', 'x,y', 'x,y,owner')[count - 1]}, not {text[:40]!a}")
    return [int(part) for part in parts]
