"""Gomoku's side of `eval` and `match`. The methods are described in `alphazero.commands.arena.Arena`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hpcrl.alphazero.commands import contests
from hpcrl.alphazero.commands.arena import MAX_PLAYOUTS, Arena, level_of
from hpcrl.alphazero.commands.ladder import Rung
from hpcrl.alphazero.match import Player
from hpcrl.alphazero.openings import balanced_openings
from hpcrl.alphazero.snapshot import Snapshot
from hpcrl.gomoku import warm_up
from hpcrl.gomoku.board.game import Game, rules_of
from hpcrl.gomoku.board.shapes import are_exact, layout_of
from hpcrl.gomoku.commands.options import PLAYERS, EvalConfig, MatchConfig
from hpcrl.gomoku.config import MOST_NODES, GomokuConfig, Search
from hpcrl.gomoku.engine.gomocup.external_engine import ExternalEngine, Limits
from hpcrl.gomoku.engine.ladder import rungs_for
from hpcrl.gomoku.engine.players import ClassicalPlayer, NetworkPlayer, RandomPlayer, RolloutPlayer
from hpcrl.gomoku.match import play_out
from hpcrl.gomoku.networks.factory import untrained
from hpcrl.gomoku.networks.inference import Inference, inference_for
from hpcrl.gomoku.openings import random_opening
from hpcrl.gomoku.records.files import destination, read_records, write_records
from hpcrl.gomoku.records.record import InvalidRecord, Record
from hpcrl.gomoku.search.timed_search import TimedPlayer
from hpcrl.gomoku.trained import playing_config
from hpcrl.gomoku.training import Gomoku
from hpcrl.rl.evaluation.gif import Video
from hpcrl.runtime import seeds
from hpcrl.runtime.comm.group import Group, on_every_rank, on_one_rank
from hpcrl.runtime.comm.placement import RoleInstance
from hpcrl.runtime.errors import UsageError, say
from hpcrl.runtime.store.models import SavedModel

ENGINE_MOVE_MS = 1000


def evaluate(runs: Sequence[str], given: Mapping[str, Any]) -> None:
    contests.evaluate(GomokuArena, EvalConfig, runs, given)


def match(first: str, second: str, given: Mapping[str, Any]) -> None:
    contests.match(GomokuArena, MatchConfig, (first, second), given)


class GomokuArena(Arena):
    app, players = Gomoku.app, PLAYERS
    built_in = "untrained", "rollout", "classical", "engine"
    games_together = 1  # An outside engine plays one at a time, and so does a player on the clock.
    playing_config = staticmethod(playing_config)

    def __init__(self, config: Any, instance: RoleInstance) -> None:
        self._config, self._device, self._rules = config, instance.device, rules_of(config.board)
        self._first_network: Inference | None = None  # Of the first trained model among the players.
        self._engines: list[ExternalEngine] = []
        self._has_classical = self._has_timed_search = False
        self._openings: list[list[int]] = []

    def built_in_player(self, name: str) -> Player:
        config, (kind, _, detail) = self._config, name.partition(":")
        move_ms = ENGINE_MOVE_MS if config.move_ms is None else config.move_ms
        if kind == "random":
            return RandomPlayer()
        if kind == "rollout":
            return RolloutPlayer(level_of(name, MAX_PLAYOUTS, "playouts"))
        if kind == "classical":
            return self._classical_player(name, move_ms)
        if kind == "engine":
            engine_ms = move_ms if config.engine_ms is None else config.engine_ms
            limits = Limits(
                engine_ms, config.overtime_ms, config.start_seconds, config.pause_ms, config.engine_nodes
            )
            self._engines.append(ExternalEngine(detail, limits))
            return self._engines[-1]
        return self._network_player(
            self._inference(untrained(config.network, config.run.seed)), config.search
        )

    def model_player(self, name: str, saved: SavedModel, own_config: GomokuConfig) -> Player:
        network = self._inference(Snapshot.of_model(saved.model))
        self._first_network = self._first_network or network
        return self._network_player(network, own_config.search)

    def prepare(self, world: Group) -> None:
        if self._config.engine_ms is not None and not self._engines:
            raise UsageError("engine_ms is for an engine:COMMAND, and none plays. All others get move_ms.")
        on_one_rank(world, 0, self._warm_up, doing="compiling")
        on_every_rank(world, self._warm_up, doing="compiling")
        self._openings = on_one_rank(world, 0, self._read_openings, doing="openings")

    def rungs(self) -> list[Rung]:
        return rungs_for(self._rules)

    def play(self, players: Sequence[Player], names: Sequence[str], numbers: range) -> list[Record]:
        (number,) = numbers
        game = Game(self._rules, self._opening(number // 2))
        rng = seeds.stream(self._config.run.seed, "game", number)
        black, white = (1, 0) if number % 2 else (0, 1)
        forfeit = play_out(game, players[black], players[white], rng)
        if forfeit:
            say(f"game {number + 1} is forfeited: {forfeit}.")
        return [Record.of(game, names[black], names[white], forfeit)]

    def end_match(self) -> None:
        for engine in self._engines:
            engine.close()

    def counts(self, records: Sequence[Record]) -> dict[str, int]:
        return {"forfeits": sum(bool(record.comment) for record in records)}

    def video(self, record: Record) -> Video:
        from hpcrl.gomoku.records.picture import positions

        return Video(positions(record), fps=2)

    def destination(self) -> Path:
        return destination(self._config.out, "match", self._config.games)

    def write(self, path: Path, records: Sequence[Record]) -> None:
        write_records(path, records)

    def _classical_player(self, name: str, move_ms: int) -> Player:
        if not are_exact(self._rules):
            raise UsageError(f"{name} knows rows of up to five, and not board.connect={self._rules.connect}.")
        self._has_classical = True
        if name == "classical":
            return ClassicalPlayer(seconds=move_ms / 1000)
        return ClassicalPlayer(nodes=level_of(name, MOST_NODES, "nodes"))

    def _inference(self, snapshot: Snapshot) -> Inference:
        threads = self._config.run.threads or 1  # One position at a time gains nothing from more.
        return inference_for(snapshot, self._device, threads)

    def _network_player(self, network: Inference, search: Search) -> Player:
        if self._config.move_ms is None:
            return NetworkPlayer(network, search)
        self._has_timed_search = True
        return TimedPlayer(network, search, self._config.move_ms / 1000)

    def _warm_up(self) -> None:
        """Keep compiling and the tables off the players' clocks."""
        layout_of(self._rules)
        if self._has_timed_search:
            warm_up.compile_timed_search()
        if self._has_classical:
            warm_up.compile_classical()

    def _opening(self, pair: int) -> list[int]:
        config = self._config
        if self._openings:
            return self._openings[pair % len(self._openings)]
        rng = seeds.stream(config.run.seed, "opening", pair)
        if config.balanced and self._first_network:
            return balanced_openings(Gomoku(config), self._first_network, 1, rng)[0]
        return random_opening(self._rules, rng)

    def _read_openings(self) -> list[list[int]]:
        board, openings = self._config.board, []
        for record in read_records(self._config.openings, board.size) if self._config.openings else ():
            game = record.replay(board.rule, board.connect)
            if game.rules != self._rules or game.outcome is not None:
                line = record.lines[0] if record.lines else 1
                raise InvalidRecord(record.source, line, "this opening is over, or for another board or rule")
            openings.append(game.moves)
        return openings
