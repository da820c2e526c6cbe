"""`eval` and `match`: games from paired openings, spread over the ranks."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from hpcrl.alphazero.commands import destinations, ladder, results
from hpcrl.alphazero.commands.arena import Arena, is_built_in
from hpcrl.alphazero.match import Player
from hpcrl.alphazero.scores import Finished
from hpcrl.rl.evaluation import commands
from hpcrl.rl.evaluation.gif import Video, save_gif
from hpcrl.rl.evaluation.parallel_map import ParallelMap, print_results
from hpcrl.runtime.comm.group import on_every_rank, on_one_rank
from hpcrl.runtime.errors import UsageError, say
from hpcrl.runtime.store.models import SavedModel, model_path, read_model


def evaluate(kind: type[Arena], settings: type[Any], runs: Sequence[str], given: Mapping[str, Any]) -> None:
    """Score each run against the `opponents`, or without any rate it on the game's ladder."""

    def evaluate_model(saved: SavedModel, config: Any, ranks: ParallelMap) -> commands.Evaluation | None:
        contest = Contest(kind, config, given, str(saved.path), ranks)
        return (_score if config.opponents else _rate)(contest, config, ranks)

    models, given = commands.read_models(runs, given, kind.app), ladder.with_simulations(given)
    configs = [kind.playing_config(settings, saved, given) for saved in models]
    commands.evaluate_models(runs, models, configs, evaluate_model)


def match(kind: type[Arena], settings: type[Any], names: Sequence[str], given: Mapping[str, Any]) -> None:
    """Play two players against each other, by the settings of the first that is a model."""
    first, second = names
    runs = [name for name in names if not is_built_in(name, kind.built_in)]
    config = kind.playing_config(settings, _read(kind, runs[0]) if runs else None, given)
    ranks = ParallelMap(config.run)
    contest = Contest(kind, config, given, first, ranks)
    contest.invite([second])
    out = on_one_rank(ranks.world, 0, contest.arena.destination, doing="match")
    records = contest.play(second)
    if ranks.world.rank:
        return
    summary = {"player": first, **contest.summary(second, records)}
    if out:
        out = destinations.unused(out, may_be_empty_folder=True)  # Another match may have taken it meanwhile.
        summary["records"] = str(out)
    print_results(results.table([summary]), summary)
    if out:
        contest.arena.write(out, records)
        say(f"The games are in {out}.")


class Contest:
    """One player's games against others. They depend on no rank count."""

    def __init__(
        self, kind: type[Arena], config: Any, given: Mapping[str, Any], name: str, ranks: ParallelMap
    ) -> None:
        self._config, self._given, self._name, self._ranks = config, given, name, ranks
        self.arena = on_every_rank(
            ranks.world, lambda: kind(config, ranks.instance), doing="loading the game"
        )
        self._own = on_every_rank(ranks.world, lambda: self._player(name), doing="players")
        self._opponents: dict[str, Player] = {}

    def invite(self, names: Sequence[str], *, built_in: bool = False) -> None:
        """Make these opponents. With `built_in`, no path of the same name stands in for one."""
        make, world = self.arena.built_in_player if built_in else self._player, self._ranks.world
        self._opponents = on_every_rank(world, lambda: {name: make(name) for name in names}, doing="players")
        self.arena.prepare(world)

    def play(self, opponent: str, handicap: float = 0.0, series: int = 0) -> list[Finished]:
        """Return the games, on rank 0. The opponent is player 0 in the odd ones.

        Each `series` has openings of its own.
        """
        arena, games, together = self.arena, self._config.games, self.arena.games_together
        own = (
            ladder.Handicapped(self._own, arena.built_in_player("random"), handicap)
            if handicap
            else self._own
        )
        players, names = (own, self._opponents[opponent]), (self._name, opponent)
        numbers = range(2 * games * series, 2 * games * series + games)
        sets = [numbers[first : first + together] for first in range(0, games, together)]

        def work(share: range) -> Iterator[tuple[int, Sequence[Finished]]]:
            for index in share:
                yield index, arena.play(players, names, sets[index])

        try:
            played = self._ranks.map(
                work, len(sets), f"sets of {together} games" if together > 1 else "games"
            )
        finally:
            arena.end_match()
        return [record for records in played or () for record in records]

    def summary(self, opponent: str, records: Sequence[Finished]) -> dict[str, Any]:
        return results.summary(opponent, records, **self.arena.counts(records))

    def video(self, opponent: str) -> Video:
        (record,) = self.arena.play((self._own, self._opponents[opponent]), (self._name, opponent), range(1))
        return self.arena.video(record)

    def _player(self, name: str) -> Player:
        arena = self.arena
        if is_built_in(name, arena.built_in):
            return arena.built_in_player(name)
        saved = _read(type(arena), name)
        return arena.model_player(name, saved, arena.playing_config(type(self._config), saved, self._given))


def _score(contest: Contest, config: Any, ranks: ParallelMap) -> commands.Evaluation | None:
    contest.invite(config.opponents)
    save_gif(ranks.world, config.eval.gif, lambda: contest.video(config.opponents[0]))
    played = [contest.play(opponent) for opponent in config.opponents]
    if ranks.world.rank:
        return None
    return results.score_of(contest.arena.app, played, list(map(contest.summary, config.opponents, played)))


def _rate(contest: Contest, config: Any, ranks: ParallelMap) -> commands.Evaluation | None:
    rungs = contest.arena.rungs()
    contest.invite([rung.opponent for rung in rungs], built_in=True)
    save_gif(ranks.world, config.eval.gif, lambda: contest.video(rungs[-1].opponent))
    played = [contest.play(rung.opponent, rung.handicap, series) for series, rung in enumerate(rungs)]
    if ranks.world.rank:
        return None
    say("Compare this rating only with eval's of the same game, board and rule, and not with the monitor's.")
    return results.rating_of(contest.arena.app, rungs, played)


def _read(kind: type[Arena], name: str) -> SavedModel:
    if not os.path.exists(model_path(name)):
        raise UsageError(f"{name} does not exist. A player is {kind.players}.")
    return read_model(name, kind.app)
