"""`export` and `games`: a run's network and its self-play archive, in formats that other tools read."""

from collections import deque
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from hpcrl.alphazero.archive import read_archive
from hpcrl.alphazero.snapshot import Snapshot
from hpcrl.gomoku.board.game import rules_of
from hpcrl.gomoku.board.rules import RENJU
from hpcrl.gomoku.commands.options import ArchiveConfig
from hpcrl.gomoku.config import GomokuConfig
from hpcrl.gomoku.networks.onnx_model import to_onnx
from hpcrl.gomoku.records.files import check_destination, write_records
from hpcrl.gomoku.records.record import Record
from hpcrl.gomoku.trained import playing_config
from hpcrl.rl.export import MASK_NOTE, with_action_mask, write_onnx
from hpcrl.runtime.errors import UsageError, say
from hpcrl.runtime.store.models import read_model


def export(run: str, out: str, given: Mapping[str, Any]) -> None:
    saved = read_model(run, "gomoku")
    rules = rules_of(playing_config(GomokuConfig, saved, given).board)
    description = "planes [batch, C, height, width] in; logits [batch, points], value [batch] out."
    snapshot = Snapshot.of_model(saved.model)
    if rules.rule == RENJU:  # The graph sees which points are taken, but not which are forbidden.
        any_board: Any = ("points",)
        note = description + MASK_NOTE
        write_onnx(out, lambda: with_action_mask(to_onnx(snapshot, rules), "logits", any_board), note)
    else:
        write_onnx(out, lambda: to_onnx(snapshot, rules), description)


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
    """Yield every game that reached a trainer, in the order in which they were archived."""
    for chunk in read_archive(run, "gomoku"):
        size, rule = chunk["board"]["size"], chunk["board"]["rule"]
        points = [(x, y) for y in range(size) for x in range(size)]
        for moves, outcome in zip(
            np.split(chunk["moves"], np.cumsum(chunk["lengths"])[:-1]), chunk["outcomes"], strict=True
        ):
            yield Record(
                size, size, tuple(points[move] for move in moves), rule, "hpcrl", "hpcrl", int(outcome)
            )
