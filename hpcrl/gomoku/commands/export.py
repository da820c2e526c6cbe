"""`export` and `games`: a run's network and its self-play archive, in formats that other tools read."""

from collections import deque
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from hpcrl.gomoku.board.game import rules_of
from hpcrl.gomoku.commands.options import ArchiveConfig
from hpcrl.gomoku.config import GomokuConfig
from hpcrl.gomoku.network.onnx_model import to_onnx
from hpcrl.gomoku.records.files import check_destination, write_records
from hpcrl.gomoku.records.record import Record
from hpcrl.gomoku.trained import playing_config
from hpcrl.rl.export import write_onnx
from hpcrl.runtime.errors import UsageError, say
from hpcrl.runtime.store import storage
from hpcrl.runtime.store.models import read_model


def export_network(run: str, out: str, given: Mapping[str, Any]) -> None:
    saved = read_model(run, "gomoku")
    rules = rules_of(playing_config(GomokuConfig, saved, given).board)
    description = "planes [batch, C, height, width] in; logits [batch, points], value [batch] out."
    write_onnx(out, lambda: to_onnx(saved.model["weights"], rules), description)


def export_games(run: str, out: str, given: Mapping[str, Any]) -> None:
    config = playing_config(ArchiveConfig, read_model(run, "gomoku"), given)
    records = deque(archived_games(Path(run).expanduser()), maxlen=config.last)
    if not records:
        raise UsageError(
            f"{run} has no archive. Give a run directory that has finished a game and a checkpoint."
        )
    write_records(check_destination(out, len(records)), records)
    say(f"Wrote {len(records):,} games to {out}.")


def archived_games(run: Path) -> Iterator[Record]:
    """Yield every game that reached a trainer, by checkpoint and then by trainer."""
    for path in sorted(run.glob("archive/*.h5")):
        chunk = storage.read(path)
        size, rule = chunk["board"]["size"], chunk["board"]["rule"]
        points = [(x, y) for y in range(size) for x in range(size)]
        for moves, outcome in zip(
            np.split(chunk["moves"], np.cumsum(chunk["lengths"])[:-1]), chunk["outcomes"], strict=True
        ):
            yield Record(
                size, size, tuple(points[move] for move in moves), rule, "hpcrl", "hpcrl", int(outcome)
            )
