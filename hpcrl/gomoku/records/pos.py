"""Lists with a game on each line: pos notation (h8i9), or Gomocup's offsets from the centre (0,0, 1,1)."""

import re

from hpcrl.gomoku.records.record import InvalidRecord, Point, Record

_POS = re.compile(r"(?:[a-z][0-9]{1,2})+")
_OFFSETS = re.compile(r"[-+]?[0-9]{1,2}(?:[,;\s]+[-+]?[0-9]{1,2})*[,;\s]*")


def points(text: str) -> tuple[Point, ...] | None:
    """Return the points in pos notation, with or without separators, or None if it is something else."""
    joined = re.sub(r"[\s,;]", "", text.lower())
    if not _POS.fullmatch(joined):
        return None
    return tuple((ord(column) - ord("a"), int(row) - 1) for column, row in re.findall(r"(\D)(\d+)", joined))


def parse(text: str, source: str, size: int) -> list[Record]:
    """Return the games in pos notation, which does not store the board's size."""
    records = []
    for number, whole in enumerate(text.split("\n"), 1):
        if not (line := whole.partition("#")[0].strip()):
            continue
        moves = points(line)
        if not moves and _OFFSETS.fullmatch(line):
            numbers = [int(offset) + size // 2 for offset in re.findall(r"[-+]?[0-9]+", line)]
            moves = None if len(numbers) % 2 else tuple(zip(numbers[::2], numbers[1::2], strict=True))
        if not moves:
            raise InvalidRecord(
                source, number, f"expected moves such as h8i9, or offsets such as 0,0, 1,1, not {line[:40]!r}"
            )
        records.append(Record(size, size, moves, source=source, lines=(number,) * len(moves)))
    if not records:
        raise InvalidRecord(source, 1, "there is no game in it")
    return records
