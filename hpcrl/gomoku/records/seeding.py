"""Recorded games as experience, to fill the replay window of a new run."""

from collections import Counter

import numpy as np

from hpcrl.alphazero.experience import Games
from hpcrl.gomoku.board.game import rules_of
from hpcrl.gomoku.config import Board
from hpcrl.gomoku.records.files import read_records
from hpcrl.runtime.errors import UsageError


def recorded_games(place: str, board: Board, most_positions: int) -> tuple[Games, str]:
    """Return the finished games on this board and rule, with each played move as its policy, and a report."""
    rules, games, positions = rules_of(board), [], 0
    skipped: Counter[str] = Counter()
    for record in read_records(place, board.size):
        game = record.replay(board.rule, board.connect)
        game.outcome = record.outcome if game.outcome is None else game.outcome
        if (record.width, record.height) != (board.size, board.size):
            skipped["on another board"] += 1
        elif game.rules != rules or record.rule not in (None, board.rule):
            skipped["under another rule"] += 1
        elif game.outcome is None or not game.moves:
            skipped["without a result"] += 1
        elif positions >= most_positions:
            skipped["beyond replay.window"] += 1
        else:
            games.append(game)
            positions += len(game.moves)
    report = f"{len(games):,} games with {positions:,} positions"
    report += "".join(f", {count:,} skipped {reason}" for reason, count in skipped.items())
    if not games:
        raise UsageError(
            f"replay.records={place} has {report}. This run is {board.rule} on {board.size}x{board.size}."
        )
    certain = np.eye(rules.area, dtype=np.float32)
    return Games.of([(game, [certain[move] for move in game.moves]) for game in games], rules.area), report
