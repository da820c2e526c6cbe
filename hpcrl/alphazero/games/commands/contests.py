"""`eval` and `match`: games from paired openings, spread over the ranks."""

import json
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hpcrl.alphazero import contests
from hpcrl.alphazero.config import PLAYING_SIMULATIONS
from hpcrl.alphazero.games.commands.options import PLAYERS, EvalConfig, GamesConfig, MatchConfig
from hpcrl.alphazero.games.config import playing_config
from hpcrl.alphazero.games.players import RandomPlayer, network_player, rollout_player
from hpcrl.alphazero.games.rules.base import positions_before, sample_games
from hpcrl.alphazero.games.training import BoardGame
from hpcrl.alphazero.match import Match, Player
from hpcrl.rl import commands
from hpcrl.rl.gif import Video, save_gif
from hpcrl.rl.parallel_map import ParallelMap, print_results
from hpcrl.runtime import seeds
from hpcrl.runtime.comm.world import finish, on_every_rank, on_one_rank
from hpcrl.runtime.errors import UsageError, say
from hpcrl.runtime.runner import resolve
from hpcrl.runtime.store.files import output_path, write_output
from hpcrl.runtime.store.models import SavedModel, read_model

BUILT_IN = "untrained", "random", "rollout"
GAMES_TOGETHER = 10  # They share each batch of the network. It is even, so that a pair stays together.
OPENINGS = 200


class Record(NamedTuple):
    players: tuple[str, str]  # Player 0 and player 1.
    moves: list[int]
    outcome: int  # For player 0.


def evaluate(runs: Sequence[str], given: Mapping[str, Any]) -> None:
    def evaluate_model(
        saved: SavedModel, config: EvalConfig, ranks: ParallelMap
    ) -> commands.Evaluation | None:
        contest = Contest(config, given, [str(saved.path), *config.opponents], ranks)
        save_gif(ranks.world, config.eval.gif, contest.video)
        played = [contest.play(number + 1) for number in range(len(config.opponents))]
        if ranks.world.rank:
            return None
        return contests.evaluation("alphazero", list(map(_summary, config.opponents, played)))

    models = commands.read_models(runs, given, "alphazero")
    configs = [playing_config(EvalConfig, saved.settings, given) for saved in models]
    commands.evaluate_models(runs, models, configs, evaluate_model)


def match(first: str, second: str, given: Mapping[str, Any]) -> None:
    if runs := [name for name in (first, second) if not contests.is_built_in(name, BUILT_IN)]:
        config = playing_config(MatchConfig, _read(runs[0]).settings, given)
    else:
        config = resolve.build(MatchConfig, {"search.simulations": PLAYING_SIMULATIONS, **given})
    ranks, name = ParallelMap(config.run), config.out
    contest = Contest(config, given, [first, second], ranks)
    out = on_one_rank(ranks.world, 0, lambda: output_path(name, ".jsonl"), doing="match") if name else None
    records = contest.play(1)
    if ranks.world.rank == 0:
        result = _summary(second, records)
        print_results(contests.table([result]), {"player": first, **result})
        if out:
            lines = (json.dumps({"game": config.game.id, **record._asdict()}) + "\n" for record in records)
            write_output(out, "".join(lines).encode())
            say(f"The games are in {out}.")


class Contest:
    """Games between the first of some players and another. They depend on no rank count."""

    def __init__(
        self, config: GamesConfig, given: Mapping[str, Any], names: Sequence[str], ranks: ParallelMap
    ) -> None:
        self._config, self._given, self._names, self._ranks = config, given, names, ranks
        self._game = on_every_rank(ranks.world, lambda: BoardGame(config), doing="loading the game")
        self._players = on_every_rank(ranks.world, lambda: list(map(self._player, names)), doing="players")
        self._opening_moves = self._varied_length() if config.opening_moves is None else config.opening_moves

    def play(self, opponent: int) -> list[Record]:
        """Return the games, on rank 0. The opponent is player 0 in the odd ones."""
        numbers = range(self._config.games)
        sets = [numbers[first : first + GAMES_TOGETHER] for first in numbers[::GAMES_TOGETHER]]

        def work(share: range) -> Iterator[tuple[int, list[Record]]]:
            for index in share:
                yield index, self._play_together(opponent, sets[index])

        played = self._ranks.map(work, len(sets), f"sets of {GAMES_TOGETHER} games") or []
        return [record for records in played for record in records]

    def video(self) -> Video:
        from hpcrl.alphazero.games.commands.film import text_video

        (record,) = self._play_together(1, range(1))
        positions = positions_before(self._game.rules, record.moves)
        return text_video([*map(str, positions), str(positions[-1].child(record.moves[-1]))])

    def _play_together(self, opponent: int, numbers: range) -> list[Record]:
        seed, game = self._config.run.seed, self._game
        streams = (seeds.stream(seed, "opening", number // 2) for number in numbers)
        states = [game.new_state(game.random_opening(self._opening_moves, stream)) for stream in streams]
        games, rng = Match(states), seeds.stream(seed, "games", numbers.start)
        while not games.over:
            finish(games.advance(self._players[0], self._players[opponent], rng))
        sides = (self._names[0], self._names[opponent]), (self._names[opponent], self._names[0])
        return [Record(sides[n % 2], state.moves, state.outcome or 0) for n, state in enumerate(states)]

    def _varied_length(self) -> int:
        """Return the fewest random moves that give about OPENINGS openings, within a third of a game."""
        rules = self._game.rules
        longest = max(sample_games(rules), key=len)
        choices = [len(position.legal_actions()) for position in positions_before(rules, longest)]
        length = 1 + int(np.searchsorted(np.log(choices).cumsum(), math.log(OPENINGS)))
        return min(length, len(longest) // 3)

    def _player(self, name: str) -> Player:
        config, game = self._config, self._game
        if not contests.is_built_in(name, BUILT_IN):
            saved = _read(name)
            own = playing_config(type(config), saved.settings, self._given)
            if own.game.id != config.game.id:
                raise UsageError(f"{name} plays {own.game.id}, and these games are of {config.game.id}.")
            weights, search = saved.model["weights"], own.search
        elif name.startswith("rollout"):
            return rollout_player(game.encoder, contests.level_of(name, contests.MAX_PLAYOUTS, "playouts"))
        elif name.startswith("random"):
            return RandomPlayer()
        else:
            weights, search = game.starting_weights(), config.search
        network = game.inference(weights, self._ranks.instance.device, config.run.threads or 1)
        return network_player(network, game.encoder, search)


def _read(name: str) -> SavedModel:
    if not os.path.exists(os.path.expanduser(name)):
        raise UsageError(f"{name} does not exist. A player is {PLAYERS}.")
    return read_model(name, "alphazero")


def _summary(opponent: str, records: Sequence[Record]) -> dict[str, Any]:
    return contests.summary(opponent, [record.outcome for record in records])
