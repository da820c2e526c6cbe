"""`eval` and `match`: games from paired openings, spread over the ranks."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from hpcrl.alphazero.commands import contests, destinations, ladder
from hpcrl.alphazero.match import Player
from hpcrl.alphazero.openings import balanced_openings
from hpcrl.gomoku import warmup
from hpcrl.gomoku.board.game import Game, rules_of
from hpcrl.gomoku.board.shapes import are_exact, layout_of
from hpcrl.gomoku.commands.options import PLAYERS, EvalConfig, GamesConfig, MatchConfig
from hpcrl.gomoku.config import MOST_NODES
from hpcrl.gomoku.engine.gomocup.external_engine import ExternalEngine, Limits
from hpcrl.gomoku.engine.ladder import rungs_for
from hpcrl.gomoku.engine.players import ClassicalPlayer, NetworkPlayer, RandomPlayer, RolloutPlayer
from hpcrl.gomoku.match import play_out
from hpcrl.gomoku.network.inference import Inference, inference_for
from hpcrl.gomoku.network.weights import random_weights
from hpcrl.gomoku.openings import random_opening
from hpcrl.gomoku.records.files import destination, read_records, write_records
from hpcrl.gomoku.records.record import InvalidRecord, Record
from hpcrl.gomoku.search.timed_search import TimedPlayer
from hpcrl.gomoku.trained import playing_config
from hpcrl.gomoku.training import Gomoku
from hpcrl.rl import commands
from hpcrl.rl.gif import Video, save_gif
from hpcrl.rl.parallel_map import ParallelMap, print_results
from hpcrl.runtime import seeds
from hpcrl.runtime.comm.world import on_every_rank, on_one_rank
from hpcrl.runtime.errors import UsageError, say
from hpcrl.runtime.runner import resolve
from hpcrl.runtime.store.models import SavedModel, read_model

BUILT_IN = "untrained", "rollout", "classical", "engine"
ENGINE_MOVE_MS = 1000


def evaluate(runs: Sequence[str], given: Mapping[str, Any]) -> None:
    def evaluate_model(
        saved: SavedModel, config: EvalConfig, ranks: ParallelMap
    ) -> commands.Evaluation | None:
        if not config.opponents:
            return _rate(saved, config, given, ranks)
        contest = Contest(config, given, [str(saved.path), *config.opponents], ranks)
        save_gif(ranks.world, config.eval.gif, lambda: _video(contest.one_game(1, 0)))
        played = [contest.play(number + 1) for number in range(len(config.opponents))]
        if ranks.world.rank:
            return None
        return contests.score_of("gomoku", played, list(map(_summary, config.opponents, played)))

    models, given = commands.read_models(runs, given, "gomoku"), ladder.with_simulations(given)
    configs = [playing_config(EvalConfig, saved, given) for saved in models]
    commands.evaluate_models(runs, models, configs, evaluate_model)


def _rate(
    saved: SavedModel, config: EvalConfig, given: Mapping[str, Any], ranks: ParallelMap
) -> commands.Evaluation | None:
    rungs = rungs_for(rules_of(config.board))
    names = [str(saved.path), *(rung.opponent for rung in rungs)]
    contest = Contest(config, given, names, ranks, built_in_opponents=True)
    save_gif(ranks.world, config.eval.gif, lambda: _video(contest.one_game(len(rungs), 0)))
    played = [contest.play(series + 1, rung.handicap, series) for series, rung in enumerate(rungs)]
    return None if ranks.world.rank else contests.rating_of("gomoku", rungs, played)


def match(first: str, second: str, given: Mapping[str, Any]) -> None:
    model = next((name for name in (first, second) if not contests.is_built_in(name, BUILT_IN)), None)
    if model:
        config = playing_config(MatchConfig, read_model(model, "gomoku"), given)
    else:
        config = resolve.build(MatchConfig, given)
    ranks = ParallelMap(config.run)
    contest = Contest(config, given, [first, second], ranks)
    out = on_one_rank(ranks.world, 0, lambda: destination(config.out, "match", config.games), doing="match")
    records = contest.play(1)
    if ranks.world.rank == 0:
        out = destinations.unused(out, may_be_empty_folder=True)  # Another match may have taken it meanwhile.
        result = _summary(second, records)
        print_results(contests.table([result]), {"player": first, **result, "records": str(out)})
        write_records(out, records)
        say(f"The games are in {out}.")


class Contest:
    """Some players by name, and the first one's games against another.

    With `built_in_opponents`, no path of the same name stands in for one.
    """

    def __init__(
        self,
        config: GamesConfig,
        given: Mapping[str, Any],
        names: Sequence[str],
        ranks: ParallelMap,
        *,
        built_in_opponents: bool = False,
    ) -> None:
        self._config, self._given, self._names = config, given, names
        self._rules = rules_of(config.board)
        self._ranks, world = ranks, ranks.world
        self._first_network: Inference | None = None  # Of the first trained model among the players.

        def make_players() -> list[Player]:
            return [self._player(names[0]), *(self._player(name, built_in_opponents) for name in names[1:])]

        self._players = on_every_rank(world, make_players, doing="players")
        on_one_rank(world, 0, self._warm_up, doing="compiling")
        on_every_rank(world, self._warm_up, doing="compiling")
        self._openings = on_one_rank(world, 0, self._read_openings, doing="openings")

    def play(self, opponent: int, handicap: float = 0.0, series: int = 0) -> list[Record]:
        """Return the games, on rank 0. The opponent has black in the odd ones. They depend on no rank count.

        Each `series` has openings of its own.
        """

        def work(numbers: range) -> Iterator[tuple[int, Record]]:
            for number in numbers:
                yield number, self.one_game(opponent, 2 * self._config.games * series + number, handicap)

        with contextlib.ExitStack() as cleanup:
            for player in self._players:
                if isinstance(player, ExternalEngine):
                    cleanup.callback(player.close)
            return self._ranks.map(work, self._config.games, "games") or []

    def one_game(self, opponent: int, number: int, handicap: float = 0.0) -> Record:
        seed, game = self._config.run.seed, Game(self._rules, self._opening(number // 2))
        players = list(self._players)
        if handicap:
            players[0] = ladder.Handicapped(players[0], RandomPlayer(), handicap)
        black, white = (opponent, 0) if number % 2 else (0, opponent)
        forfeit = play_out(game, players[black], players[white], seeds.stream(seed, "game", number))
        if forfeit:
            say(f"game {number + 1} is forfeited: {forfeit}.")
        return Record.of(game, self._names[black], self._names[white], forfeit)

    def _opening(self, pair: int) -> list[int]:
        config = self._config
        if self._openings:
            return self._openings[pair % len(self._openings)]
        rng = seeds.stream(config.run.seed, "opening", pair)
        if config.balanced and self._first_network:
            return balanced_openings(Gomoku(config), self._first_network, 1, rng)[0]
        return random_opening(self._rules, rng)

    def _warm_up(self) -> None:
        """Keep compiling and the tables off the players' clocks."""
        layout_of(self._rules)
        if any(isinstance(player, TimedPlayer) for player in self._players):
            warmup.compile_timed_search()
        if any(isinstance(player, ClassicalPlayer) for player in self._players):
            warmup.compile_classical()

    def _player(self, name: str, is_built_in: bool = False) -> Player:
        config, instance = self._config, self._ranks.instance
        is_built_in = is_built_in or contests.is_built_in(name, BUILT_IN)
        kind, _, detail = name.partition(":") if is_built_in else ("run", "", "")
        if kind == "rollout":
            return RolloutPlayer(contests.level_of(name, contests.MAX_PLAYOUTS, "playouts"))
        move_ms = ENGINE_MOVE_MS if config.move_ms is None else config.move_ms
        if kind == "classical":
            if not are_exact(self._rules):
                raise UsageError(
                    f"{name} knows rows of up to five, and not board.connect={self._rules.connect}."
                )
            if name == kind:
                return ClassicalPlayer(seconds=move_ms / 1000)
            return ClassicalPlayer(nodes=contests.level_of(name, MOST_NODES, "nodes"))
        if kind == "engine":
            limits = Limits(
                move_ms, config.overtime_ms, config.start_seconds, config.pause_ms, config.engine_nodes
            )
            return ExternalEngine(detail, limits)
        if kind == "untrained":
            weights, search = random_weights(config.network, config.run.seed), config.search
        elif not os.path.exists(os.path.expanduser(name)):
            raise UsageError(f"{name} does not exist. A player is {PLAYERS}.")
        else:
            saved = read_model(name, "gomoku")
            weights, search = saved.model["weights"], playing_config(type(config), saved, self._given).search
        threads = config.run.threads or 1  # One position at a time gains nothing from more.
        network = inference_for(weights, instance.device, threads)
        if kind == "run" and not self._first_network:
            self._first_network = network
        if config.move_ms is None:
            return NetworkPlayer(network, search)
        return TimedPlayer(network, search, config.move_ms / 1000)

    def _read_openings(self) -> list[list[int]]:
        board, openings = self._config.board, []
        for record in read_records(self._config.openings, board.size) if self._config.openings else ():
            game = record.replay(board.rule, board.connect)
            if game.rules != self._rules or game.outcome is not None:
                line = record.lines[0] if record.lines else 1
                raise InvalidRecord(record.source, line, "this opening is over, or for another board or rule")
            openings.append(game.moves)
        return openings


def _video(record: Record) -> Video:
    from hpcrl.gomoku.records.picture import positions

    return Video(positions(record), fps=2)


def _summary(opponent: str, records: Sequence[Record]) -> dict[str, Any]:
    forfeits = sum(bool(record.comment) for record in records)
    return contests.summary(opponent, records, forfeits=forfeits)
