"""Piskvork's PSQ: a header, one-based moves, and perhaps two names, a status and a league."""

import re

from hpcrl.gomoku.records.record import InvalidRecord, Point, Record, check_size

_HEADER = re.compile(r"piskvorky\s*(\d{1,9})\s*x\s*(\d{1,9})(?:\s*,[^,]*,\s*(\d))?", re.IGNORECASE | re.ASCII)
_MOVE = re.compile(r"(-?\d{1,9})\s*,\s*(-?\d{1,9})\s*(?:,\s*(?:-?\d+(?:\.\d*)?)?)?", re.ASCII)
_LEAGUE = re.compile(r"-?\d+\s*,\s*(freestyle|fastgame|standard|renju|caro)", re.IGNORECASE | re.ASCII)
_STATUS = re.compile(r"-?\d+", re.ASCII)
_UNNAMED = "?"


def parse(text: str, source: str) -> Record:
    lines = [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    first, header = lines[0] if lines else (1, "")
    if not (sizes := _HEADER.match(header)):
        raise InvalidRecord(source, first, "expected a header such as 'Piskvorky 15x15, 11:11, 0'")
    width, height = int(sizes[1]), int(sizes[2])
    check_size(width, height, source, first)
    moves: list[Point] = []
    while len(moves) + 1 < len(lines) and (move := _MOVE.fullmatch(lines[len(moves) + 1][1])):
        moves.append((int(move[1]) - 1, int(move[2]) - 1))
    trailer = lines[len(moves) + 1 :]
    if trailer and not _LEAGUE.match(trailer[0][1]):
        starts_like_a_move = re.match(r"\d+\s*[,;\t]", trailer[0][1])
        if starts_like_a_move or any(_MOVE.fullmatch(line) for _, line in trailer):
            raise InvalidRecord(
                source, trailer[0][0], f"expected a move as x,y,ms, not {trailer[0][1][:40]!r}"
            )
    rule = next((league[1].lower() for _, line in trailer if (league := _LEAGUE.match(line))), None)
    names = ["" if line == _UNNAMED else line for _, line in trailer[:2] if not _LEAGUE.match(line)]
    if len(names) < 2 or (len(trailer) == 2 and _STATUS.fullmatch(names[1])):
        names = ["", ""]
    black, white = names[::-1] if sizes[3] == "1" else names
    numbers = tuple(number for number, _ in lines[1 : len(moves) + 1])
    rule = "freestyle" if rule == "fastgame" else rule
    return Record(width, height, tuple(moves), rule, black, white, source=source, lines=numbers)


def compose(record: Record) -> str:
    """Return a record as PSQ, which has no place for a result or a comment."""
    lines = [f"Piskvorky {record.width}x{record.height}, 11:11, 0"]
    lines += [f"{x + 1},{y + 1},0" for x, y in record.moves]
    lines += [_name_line(record.black), _name_line(record.white), "-1"]
    lines += [f"0,{record.rule.capitalize()}"] if record.rule else []
    return "".join(line + "\r\n" for line in lines)


def _name_line(name: str) -> str:
    line = " ".join(name.split()) or _UNNAMED
    return f"'{line}'" if re.match(r"-?\d+\s*[,;]", line) else line  # Or it would be read as a move.
