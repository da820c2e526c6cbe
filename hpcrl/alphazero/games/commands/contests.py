"""`eval` and `match`: games from paired openings, spread over the ranks."""

import json
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hpcrl.alphazero.commands import contests, destinations, ladder
from hpcrl.alphazero.config import PLAYING_SIMULATIONS
from hpcrl.alphazero.games.commands.options import PLAYERS, EvalConfig, GamesConfig, MatchConfig
from hpcrl.alphazero.games.config import Search, playing_config
from hpcrl.alphazero.games.ladder import rungs_for
from hpcrl.alphazero.games.players import RandomPlayer, network_player, rollout_player
from hpcrl.alphazero.games.rules.base import positions_before, sample_games
from hpcrl.alphazero.games.training import BoardGame
from hpcrl.alphazero.match import Match, Player
from hpcrl.rl import commands
from hpcrl.rl.gif import Video, save_gif
from hpcrl.rl.inference import Weights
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
        contest = Contest(config, given, str(saved.path), ranks)
        if not config.opponents:
            return _rate(contest, config, ranks)
        contest.invite(config.opponents)
        save_gif(ranks.world, config.eval.gif, partial(contest.video, config.opponents[0]))
        played = list(map(contest.play, config.opponents))
        if ranks.world.rank:
            return None
        return contests.score_of("alphazero", played, list(map(contests.summary, config.opponents, played)))

    models, given = commands.read_models(runs, given, "alphazero"), ladder.with_simulations(given)
    configs = [playing_config(EvalConfig, saved.settings, given) for saved in models]
    commands.evaluate_models(runs, models, configs, evaluate_model)


def _rate(contest: "Contest", config: EvalConfig, ranks: ParallelMap) -> commands.Evaluation | None:
    rungs = rungs_for(contest.game.rules)
    contest.invite([rung.opponent for rung in rungs], built_in=True)
    save_gif(ranks.world, config.eval.gif, partial(contest.video, rungs[-1].opponent))
    played = [contest.play(rung.opponent, rung.handicap, series) for series, rung in enumerate(rungs)]
    return None if ranks.world.rank else contests.rating_of("alphazero", rungs, played)


def match(first: str, second: str, given: Mapping[str, Any]) -> None:
    if runs := [name for name in (first, second) if not contests.is_built_in(name, BUILT_IN)]:
        config = playing_config(MatchConfig, _read(runs[0]).settings, given)
    else:
        config = resolve.build(MatchConfig, {"search.simulations": PLAYING_SIMULATIONS, **given})
    ranks, name = ParallelMap(config.run), config.out
    contest = Contest(config, given, first, ranks)
    contest.invite([second])

    def check_out() -> Path | None:
        return destinations.require_new(output_path(name, ".jsonl")) if name else None

    out = on_one_rank(ranks.world, 0, check_out, doing="match")
    records = contest.play(second)
    if ranks.world.rank == 0:
        result = contests.summary(second, records)
        print_results(contests.table([result]), {"player": first, **result})
        if out:
            out = destinations.unused(out)  # Another match may have taken it meanwhile.
            lines = (json.dumps({"game": config.game.id, **record._asdict()}) + "\n" for record in records)
            write_output(out, "".join(lines).encode())
            say(f"The games are in {out}.")


class Contest:
    """One player's games against others. They depend on no rank count."""

    def __init__(self, config: GamesConfig, given: Mapping[str, Any], name: str, ranks: ParallelMap) -> None:
        self._config, self._given, self._name, self._ranks = config, given, name, ranks
        self.game = on_every_rank(ranks.world, lambda: BoardGame(config), doing="loading the game")
        self._own = on_every_rank(ranks.world, lambda: self._player(name), doing="players")
        self._opponents: dict[str, Player] = {}
        self._opening_moves = self._varied_length() if config.opening_moves is None else config.opening_moves

    def invite(self, names: Sequence[str], *, built_in: bool = False) -> None:
        """Make these opponents. With `built_in`, no path of the same name stands in for one."""
        make = self._built_in_player if built_in else self._player
        self._opponents = on_every_rank(
            self._ranks.world, lambda: {n: make(n) for n in names}, doing="players"
        )

    def play(self, opponent: str, handicap: float = 0.0, series: int = 0) -> list[Record]:
        """Return the games, on rank 0. The opponent is player 0 in the odd ones.

        Each `series` has openings of its own.
        """
        player = ladder.Handicapped(self._own, RandomPlayer(), handicap) if handicap else self._own
        games = self._config.games
        numbers = range(2 * games * series, 2 * games * series + games)
        sets = [numbers[first : first + GAMES_TOGETHER] for first in range(0, games, GAMES_TOGETHER)]

        def work(share: range) -> Iterator[tuple[int, list[Record]]]:
            for index in share:
                yield index, self._play_together(player, opponent, sets[index])

        played = self._ranks.map(work, len(sets), f"sets of {GAMES_TOGETHER} games") or []
        return [record for records in played for record in records]

    def video(self, opponent: str) -> Video:
        from hpcrl.alphazero.games.commands.film import text_video

        (record,) = self._play_together(self._own, opponent, range(1))
        positions = positions_before(self.game.rules, record.moves)
        return text_video([*map(str, positions), str(positions[-1].child(record.moves[-1]))])

    def _play_together(self, player: Player, opponent: str, numbers: range) -> list[Record]:
        seed, game = self._config.run.seed, self.game
        streams = (seeds.stream(seed, "opening", number // 2) for number in numbers)
        states = [game.new_state(game.random_opening(self._opening_moves, stream)) for stream in streams]
        games, rng = Match(states), seeds.stream(seed, "games", numbers.start)
        while not games.over:
            finish(games.advance(player, self._opponents[opponent], rng))
        sides = (self._name, opponent), (opponent, self._name)
        return [Record(sides[n % 2], state.moves, state.outcome or 0) for n, state in enumerate(states)]

    def _varied_length(self) -> int:
        """Return the fewest random moves that give about OPENINGS openings, within a third of a game."""
        rules = self.game.rules
        longest = max(sample_games(rules), key=len)
        choices = [len(position.legal_actions()) for position in positions_before(rules, longest)]
        length = 1 + int(np.searchsorted(np.log(choices).cumsum(), math.log(OPENINGS)))
        return min(length, len(longest) // 3)

    def _player(self, name: str) -> Player:
        if contests.is_built_in(name, BUILT_IN):
            return self._built_in_player(name)
        config, saved = self._config, _read(name)
        own = playing_config(type(config), saved.settings, self._given)
        if own.game.id != config.game.id:
            raise UsageError(f"{name} plays {own.game.id}, and these games are of {config.game.id}.")
        return self._network_player(saved.model["weights"], own.search)

    def _built_in_player(self, name: str) -> Player:
        if name.startswith("rollout"):
            return rollout_player(
                self.game.encoder, contests.level_of(name, contests.MAX_PLAYOUTS, "playouts")
            )
        if name.startswith("random"):
            return RandomPlayer()
        return self._network_player(self.game.starting_weights(), self._config.search)

    def _network_player(self, weights: Weights, search: Search) -> Player:
        network = self.game.inference(weights, self._ranks.instance.device, self._config.run.threads or 1)
        return network_player(network, self.game.encoder, search)


def _read(name: str) -> SavedModel:
    if not os.path.exists(os.path.expanduser(name)):
        raise UsageError(f"{name} does not exist. A player is {PLAYERS}.")
    return read_model(name, "alphazero")
