"""`analyse`: the win rate and the better move through a recorded game."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hpcrl.alphazero.commands import destinations
from hpcrl.alphazero.snapshot import Snapshot
from hpcrl.gomoku.board.game import Game
from hpcrl.gomoku.commands.options import AnalyseConfig
from hpcrl.gomoku.engine.players import NetworkPlayer
from hpcrl.gomoku.networks.inference import inference_for
from hpcrl.gomoku.records import picture, pos
from hpcrl.gomoku.records.files import read_records
from hpcrl.gomoku.records.record import Record, name_of, point_of
from hpcrl.gomoku.trained import playing_config
from hpcrl.rl.evaluation.parallel_map import ParallelMap, print_results
from hpcrl.runtime import seeds
from hpcrl.runtime.comm.group import finish
from hpcrl.runtime.errors import UsageError, say
from hpcrl.runtime.store.files import write_atomically
from hpcrl.runtime.store.models import read_model

BETTER_BY, MISTAKE = 0.05, 0.2  # In the mover's win rate. Smaller differences are the search's own noise.


def analyse(run: str, source: str, given: Mapping[str, Any]) -> None:
    saved = read_model(run, "gomoku")
    config = playing_config(AnalyseConfig, saved, given)
    is_typed = not os.path.exists(source) and pos.points(source)
    out = Path(config.out or ("analysis" if is_typed else Path(source).stem) + ".png").expanduser()
    if out.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise UsageError(f"out={out} must end in .png, .svg or .pdf.")
    size = config.board.size
    records = pos.parse(source, "the command line", size) if is_typed else read_records(source, size)
    if config.game > len(records):
        raise UsageError(f"game={config.game}, but {source} holds {len(records)}.")
    record = records[config.game - 1]
    game = record.replay(config.board.rule, config.board.connect)

    ranks = ParallelMap(config.run)
    player = NetworkPlayer(
        inference_for(Snapshot.of_model(saved.model), ranks.instance.device),
        config.search,
        search_forced=True,
    )

    def analyse_position(played: int) -> tuple[int, tuple[float, int | None]]:
        """Return black's win rate after so many moves, and the move that the search would play."""
        position = Game(game.rules, game.moves[:played])
        if played == len(game.moves) and position.outcome is not None:
            return played, ((position.outcome + 1) / 2, None)
        (found,) = finish(player.search([position], seeds.stream(config.run.seed, played)))
        return played, ((1 + found.value * (-1) ** played) / 2, found.move)

    results = ranks.map(lambda numbers: map(analyse_position, numbers), len(game.moves) + 1, "positions")
    if results:
        _report(record, game, results, out if config.out else destinations.unused(out))


def _report(record: Record, game: Game, results: list[tuple[float, int | None]], out: Path) -> None:
    rates = [rate for rate, _ in results]
    rows: list[list[Any]] = [["move", "player", "played", "black wins", "better", "cost"]]
    moves, mistakes = [], {}
    for number, (move, (_, best)) in enumerate(zip(game.moves, results, strict=False), 1):
        cost = (rates[number - 1] - rates[number]) * (1 if number % 2 else -1)
        better = (
            point_of(best, game.rules) if best is not None and best != move and cost >= BETTER_BY else None
        )
        if better and cost >= MISTAKE:
            mistakes[number] = better
        played, colour = name_of(record.moves[number - 1]), "black" if number % 2 else "white"
        advice = [name_of(better), f"{cost:.0%}"] if better else ["", ""]
        rows.append([number, colour, played, f"{rates[number]:.0%}", *advice])
        moves.append(
            {"played": played, "black_win_rate": round(rates[number], 4), "better": advice[0] or None}
        )
    write_atomically(out, picture.draw(record, rates, mistakes, out.suffix[1:].lower()))
    print_results(
        rows, {"black": record.black, "white": record.white, "outcome": game.outcome, "moves": moves}
    )
    say(f"The picture is {out}.")
