"""Records in files and folders."""

import os
import time
from collections.abc import Iterable
from pathlib import Path

from hpcrl.alphazero.commands import destinations
from hpcrl.gomoku.records import pos, psq, sgf
from hpcrl.gomoku.records.record import Record
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.settings.text import read_text
from hpcrl.runtime.store.files import write_atomically

MAX_FILE_BYTES = 64 * 2**20
SUFFIXES = (".psq", ".sgf", ".pos")


def read_records(place: str | Path, size: int) -> list[Record]:
    """Read a file, or every record file below a folder. `size` is for pos notation, which stores none."""
    path = Path(place).expanduser()
    if os.path.isdir(path):
        files = [
            p for p in sorted(path.rglob("*")) if p.suffix.lower() in SUFFIXES and not p.name.startswith(".")
        ]
        if not files:
            raise UsageError(f"{path} holds no {', '.join(SUFFIXES)} files.")
        return [record for file in files if file.is_file() for record in read_records(file, size)]
    text = read_text(path, limit=MAX_FILE_BYTES, declaration=sgf.CHARSET).replace("\xa0", " ")
    # Content decides before the name does: programs save all three as .txt.
    start, suffix = text.lstrip().lower(), path.suffix.lower()
    if start.startswith("piskvorky") or (suffix == ".psq" and not start.startswith("(")):
        return [psq.parse(text, str(path))]
    if start.startswith("(") or suffix == ".sgf":
        return sgf.parse(text, str(path))
    return pos.parse(text, str(path), size)


def check_destination(place: str | Path, games: int) -> Path:
    """Refuse, before any game is played, a place where records cannot go or would replace others."""
    path = Path(place).expanduser()
    if path.suffix.lower() == ".psq" and games > 1:
        raise UsageError(
            f"{path} can hold one game, not {games}. Name an .sgf file, or a folder for PSQ files."
        )
    return destinations.require_new(path, may_be_empty_folder=path.suffix.lower() not in (".sgf", ".psq"))


def destination(place: str | None, stem: str, games: int) -> Path:
    """Return the checked place, or without one a new, dated .sgf file in the current directory."""
    return check_destination(
        place or destinations.unused(Path(time.strftime(f"{stem}-%Y%m%d-%H%M%S.sgf"))), games
    )


def write_records(path: Path, records: Iterable[Record]) -> None:
    """Write one .sgf file, one .psq file, or for any other name a folder of numbered .psq files."""
    if path.suffix.lower() == ".sgf":
        write_atomically(path, "".join(map(sgf.compose, records)).encode(errors="replace"))
        return
    for number, record in enumerate(records, 1):
        file = path if path.suffix.lower() == ".psq" else path / f"{number:06d}.psq"
        write_atomically(file, psq.compose(record).encode(errors="replace"), durable=False)
