"""Any game's side of `eval` and `match`. The methods are described in `alphazero.commands.arena.Arena`."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hpcrl.alphazero.commands import contests, destinations
from hpcrl.alphazero.commands.arena import MAX_PLAYOUTS, Arena, level_of
from hpcrl.alphazero.commands.ladder import Rung
from hpcrl.alphazero.games.commands.options import PLAYERS, EvalConfig, MatchConfig
from hpcrl.alphazero.games.config import BoardGameConfig, Search, playing_config
from hpcrl.alphazero.games.ladder import rungs_for
from hpcrl.alphazero.games.players import RandomPlayer, network_player, rollout_player
from hpcrl.alphazero.games.rules.base import positions_before, sample_games
from hpcrl.alphazero.games.training import BoardGame
from hpcrl.alphazero.match import Match, Player
from hpcrl.alphazero.snapshot import Snapshot
from hpcrl.rl.evaluation.gif import Video
from hpcrl.runtime import seeds
from hpcrl.runtime.comm.group import Group, finish
from hpcrl.runtime.comm.placement import RoleInstance
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.store.files import output_path, write_output
from hpcrl.runtime.store.models import SavedModel

OPENINGS = 200


def evaluate(runs: Sequence[str], given: Mapping[str, Any]) -> None:
    contests.evaluate(BoardGameArena, EvalConfig, runs, given)


def match(first: str, second: str, given: Mapping[str, Any]) -> None:
    contests.match(BoardGameArena, MatchConfig, (first, second), given)


class Record(NamedTuple):
    players: tuple[str, str]  # Player 0 and player 1.
    moves: list[int]
    outcome: int  # For player 0.


class BoardGameArena(Arena):
    app, players = BoardGame.app, PLAYERS
    built_in = "untrained", "random", "rollout"
    games_together = 10  # They share each batch of the network.
    playing_config = staticmethod(playing_config)

    def __init__(self, config: Any, instance: RoleInstance) -> None:
        self._config, self._device, self._game = config, instance.device, BoardGame(config)
        self._opening_moves = self._varied_length() if config.opening_moves is None else config.opening_moves

    def built_in_player(self, name: str) -> Player:
        if name.startswith("rollout"):
            return rollout_player(self._game.encoding, level_of(name, MAX_PLAYOUTS, "playouts"))
        if name.startswith("random"):
            return RandomPlayer()
        return self._network_player(self._game.networks.new(), self._config.search)

    def model_player(self, name: str, saved: SavedModel, own_config: BoardGameConfig) -> Player:
        theirs, ours = own_config.game.id, self._config.game.id
        if theirs != ours:
            raise UsageError(f"{name} plays {theirs}, and these games are of {ours}.")
        return self._network_player(Snapshot.of_model(saved.model), own_config.search)

    def prepare(self, world: Group) -> None:
        pass

    def rungs(self) -> list[Rung]:
        return rungs_for(self._game.rules)

    def play(self, players: Sequence[Player], names: Sequence[str], numbers: range) -> list[Record]:
        seed, game, (first, second) = self._config.run.seed, self._game, players
        streams = (seeds.stream(seed, "opening", number // 2) for number in numbers)
        states = [game.new_state(game.random_opening(self._opening_moves, stream)) for stream in streams]
        games, rng = Match(states), seeds.stream(seed, "games", numbers.start)
        while not games.over:
            finish(games.advance(first, second, rng))
        sides = (names[0], names[1]), (names[1], names[0])
        return [Record(sides[n % 2], state.moves, state.outcome or 0) for n, state in enumerate(states)]

    def end_match(self) -> None:
        pass

    def counts(self, records: Sequence[Record]) -> dict[str, int]:
        return {}

    def video(self, record: Record) -> Video:
        from hpcrl.alphazero.games.commands.film import text_video

        positions = positions_before(self._game.rules, record.moves)
        return text_video([*map(str, positions), str(positions[-1].child(record.moves[-1]))])

    def destination(self) -> Path | None:
        return destinations.require_new(output_path(self._config.out, ".jsonl")) if self._config.out else None

    def write(self, path: Path, records: Sequence[Record]) -> None:
        lines = (json.dumps({"game": self._config.game.id, **record._asdict()}) + "\n" for record in records)
        write_output(path, "".join(lines).encode())

    def _varied_length(self) -> int:
        """Return the fewest random moves that give about OPENINGS openings, within a third of a game."""
        rules = self._game.rules
        longest = max(sample_games(rules), key=len)
        choices = [len(position.legal_actions()) for position in positions_before(rules, longest)]
        length = 1 + int(np.searchsorted(np.log(choices).cumsum(), math.log(OPENINGS)))
        return min(length, len(longest) // 3)

    def _network_player(self, snapshot: Snapshot, search: Search) -> Player:
        network = self._game.networks.inference(snapshot, self._device, self._config.run.threads or 1)
        return network_player(network, self._game.encoding, search)
