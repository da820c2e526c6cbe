"""The Smart Game Format, FF[4] with GM[4]: many games in a file, each followed along its first variation."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from hpcrl.gomoku.records.record import InvalidRecord, Point, Record, check_size
from hpcrl.runtime.errors import say_once

CHARSET = rb"CA\[\s*([\w-]{1,30})\s*\]"

_TOKEN = re.compile(r"\s*(?:([();])|([A-Za-z0-9]+)|\[((?:[^\\\]]|\\.)*+)\])", re.DOTALL)
_GAME_START = re.compile(r"\(\s*;")
_RULES = {"0": "freestyle", "1": "standard", "4": "renju", "8": "caro", "9": "caro"}
# The opening rules of tournaments, which servers write in place of the game's.
_RENJU_OPENINGS = re.compile("renju|rif|sakata|soosyrv|taraguchi|tarannikov|yamaguchi")
_GOMOKU_OPENINGS = re.compile("gomoku|swap|pro")  # They are played with and without overlines.
_GO_RULES = ("aga", "chinese", "goe", "ing", "japanese", "korean", "nz")
_GAME_NUMBERS = ("4", "1", "5")  # Gomoku's own, and two that renju editors and servers write.
_RESULTS = {1: "B+1", 0: "0", -1: "W+1"}
_DEFAULT_SIZE = "15"


class _Property(NamedTuple):
    name: str
    value: str
    line: int


def parse(text: str, source: str) -> list[Record]:
    records, position, line = [], 0, 1
    while start := _GAME_START.search(text, position):  # Text around the games is ignored, as SGF asks.
        line += text.count("\n", position, start.start())
        properties, position = _main_line(text, start.start(), line, source)
        records.append(_record(properties, source))
        line += text.count("\n", start.start(), position)
    if not records:
        raise InvalidRecord(source, 1, "expected an SGF game, which starts with '(;'")
    return records


def compose(record: Record) -> str:
    size = f"{record.width}" if record.width == record.height else f"{record.width}:{record.height}"
    rule = next((number for number, name in _RULES.items() if name == record.rule), "")
    result = "" if record.outcome is None else _RESULTS[record.outcome]
    root = {
        "FF": "4",
        "GM": "4",
        "CA": "UTF-8",
        "SZ": size,
        "RU": rule,
        "PB": record.black,
        "PW": record.white,
    }
    root |= {"RE": result, "GC": record.comment}
    escaped = {name: re.sub(r"[\\\]]", r"\\\g<0>", value) for name, value in root.items() if value}
    moves = [
        f";{'BW'[n % 2]}[{chr(ord('a') + x)}{chr(ord('a') + y)}]" for n, (x, y) in enumerate(record.moves)
    ]
    return (
        "(;" + "".join(f"{name}[{value}]" for name, value in escaped.items()) + "\n" + "".join(moves) + ")\n"
    )


def _main_line(text: str, position: int, line: int, source: str) -> tuple[list[_Property], int]:
    """Return the properties up to the first ')', which ends the first variation, and the game's end."""
    properties: list[_Property] = []
    name, depth, on_main_line = "", 0, True
    while token := _TOKEN.match(text, position):
        mark, word, value = token.groups()
        line += text.count("\n", position, token.start(token.lastindex or 0))
        position = token.end()
        if value is not None:
            if not name:
                raise InvalidRecord(source, line, "a value in brackets has no property before it")
            if on_main_line:
                properties.append(_Property(name, re.sub(r"\\\n|\\(.)", r"\1", value, flags=re.DOTALL), line))
            line += value.count("\n")
        elif word:
            name = re.sub("[a-z]", "", word) or word.upper()  # FF[3] spelt AB as AddBlack.
        else:
            name, depth = "", depth + (mark == "(") - (mark == ")")
            on_main_line &= mark != ")"
            if depth == 0:
                return properties, position
    rest = text[position:].lstrip()
    line += text.count("\n", position, len(text) - len(rest)) if rest else 0
    problems = {"": "the game has no closing ')'", "[": "a value has no closing ']'"}
    raise InvalidRecord(source, line, problems.get(rest[:1], f"unexpected {rest[:1]!r}"))


def _record(properties: list[_Property], source: str) -> Record:
    first = {item.name: item for item in reversed(properties)}

    def value(name: str, default: str = "") -> str:
        return first[name].value if name in first else default

    number, rule = value("GM", "4").strip(), value("RU").strip().lower()
    is_go = number == "1" and (rule in _GO_RULES or re.search("[1-9]", value("KM") + value("HA")))
    if is_go or number not in _GAME_NUMBERS:
        raise InvalidRecord(
            source, first["GM"].line, f"GM[{value('GM')[:9]}] is another game; Gomoku is GM[4]"
        )
    size_line = first["SZ"].line if "SZ" in first else 1
    if not (
        sides := re.fullmatch(r"\s*([0-9]{1,9})\s*(?:[:x]\s*([0-9]{1,9})\s*)?", value("SZ", _DEFAULT_SIZE))
    ):
        raise InvalidRecord(source, size_line, f"SZ[{value('SZ')[:20]}] is not a board size")
    width, height = int(sides[1]), int(sides[2] or sides[1])
    check_size(width, height, source, size_line)
    result = value("RE").strip().upper()
    outcome = 0 if result in ("0", "DRAW", "D") else {"B": 1, "W": -1}.get(result.partition("+")[0])
    moves = list(_moves(properties, source))
    return Record(
        width,
        height,
        tuple(point for point, _ in moves),
        _rule(rule),
        value("PB"),
        value("PW"),
        outcome,
        value("GC"),
        source,
        tuple(line for _, line in moves),
    )


def _rule(name: str) -> str | None:
    if name in _RULES.values() or name in _RULES:
        return _RULES.get(name, name)
    if _RENJU_OPENINGS.search(name):
        return "renju"
    if name and not _GOMOKU_OPENINGS.search(name):
        say_once(f"warning: the rule {name[:40]!r} of a record is unknown, so the model's own is assumed.")
    return None


def _moves(properties: list[_Property], source: str) -> Iterator[tuple[Point, int]]:
    placed = {name: [item for item in properties if item.name == name] for name in ("AB", "AW")}
    if len(placed["AB"]) - len(placed["AW"]) not in (0, 1):
        raise InvalidRecord(
            source, (placed["AW"] or placed["AB"])[0].line, "the set-up stones cannot alternate"
        )
    setup = [placed[("AB", "AW")[n % 2]][n // 2] for n in range(len(placed["AB"]) + len(placed["AW"]))]
    played = [item for item in properties if item.name in ("B", "W")]
    while played and not played[-1].value.strip():  # Some programs end a game with a pass.
        played.pop()
    for number, item in enumerate(setup + played):
        letters = item.value.strip().lower()
        if not re.fullmatch("[a-z]{2}", letters):
            raise InvalidRecord(source, item.line, f"{item.name}[{item.value[:20]}] is not a point")
        if item.name[-1] != "BW"[number % 2]:
            raise InvalidRecord(
                source,
                item.line,
                f"move {number + 1} has the wrong colour: black starts, then they alternate",
            )
        yield (ord(letters[0]) - ord("a"), ord(letters[1]) - ord("a")), item.line
