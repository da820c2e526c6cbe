"""Training: keeps a window of recent positions, learns at a fixed ratio to play, and offers candidates."""

import math
from typing import Any

import numpy as np

from hpcrl.alphazero import sizes
from hpcrl.alphazero.archive import Archive
from hpcrl.alphazero.config import AlphaZeroConfig
from hpcrl.alphazero.experience import Games
from hpcrl.alphazero.game import load_game
from hpcrl.alphazero.learning.batches import Batches
from hpcrl.alphazero.learning.learner import Learner
from hpcrl.alphazero.model import starting_snapshot
from hpcrl.alphazero.roles.messages import Candidate, Challenger, LastCandidate, Takeover
from hpcrl.alphazero.roles.window import Window
from hpcrl.alphazero.snapshot import Snapshot
from hpcrl.nn.distributed import data_parallel
from hpcrl.nn.optim import torch_device
from hpcrl.runtime.errors import UsageError, say
from hpcrl.runtime.job import Job
from hpcrl.runtime.memory import require_memory
from hpcrl.runtime.scaling import share_of
from hpcrl.runtime.world import IDLE, Loop, Steps

HARMLESS_LAG = 1000  # In updates. A young run's games take a large share of it.
# A larger network more than doubles the cost of training, so it has this long to pass: a share of the steps.
TRIAL_SHARE, SHORTEST_TRIAL = 1 / 8, 250_000
RETRY_FACTOR = 4  # After one has failed, the next waits until the steps have grown so many times.


class Trainer:
    """Each trainer owns a share of the window and of every batch. All hold the same network."""

    def __init__(self, job: Job, config: AlphaZeroConfig) -> None:
        self._job, self._config, self._rng = job, config, job.random_stream()
        self._device = torch_device(job.device, job.threads)
        self._game, trainers = load_game(config), job.group.size
        self._steps = job.counters.steps  # Over all trainers, as are the games.
        if self._batch_size < trainers:
            raise UsageError(
                f"trainer.batch_size={self._batch_size} is too small to share among {trainers} trainers."
            )
        self._pending_samples = 0.0  # Positions to draw before more games are taken.
        self._games, saved = 0, job.saved()
        # The network comes first, since it tells whether a resumed game still has its shapes.
        first = Snapshot.of_model(saved[0]["model"]) if saved else starting_snapshot(self._game, config.run)
        sizes.require_network_memory(sum(array.nbytes for array in first.weights.values()), trains=True)
        if saved:
            self._learner = Learner.restored(self._game, saved[0], config.trainer, self._device)
        else:
            self._learner = Learner(self._game, first, config.trainer, self._device)
        self._window = Window(job, self._game, config.replay, saved)
        self._archive = Archive(job, self._game.description, saved)
        self._batches = Batches(self._game, self._window.rows, self._device)
        require_memory(
            self._own_batch_size * self._window.row_bytes * 16, f"trainer.batch_size={self._batch_size}"
        )

        self._larger: Learner | None = None  # It learns from the same batches until it takes over.
        self._trial_began = 0  # The step at which the last one started, unless it took over.
        if saved:
            self._pending_samples, self._games = saved[0]["pending_samples"], saved[0]["games"]
            self._trial_began = saved[0]["trial_began"]
            if larger := saved[0]["larger"]:
                self._larger = Learner.restored(self._game, larger, config.trainer, self._device)
        elif recorded := self._game.recorded_games():
            self._seed_window(*recorded)
        if job.resumes_exactly:
            self._rng.bit_generator.state = saved[0]["rng"]

    @property
    def _batch_size(self) -> int:
        settings = self._config.trainer
        return settings.batch_size or max(self._job.group.size, sizes.batch_size(settings, self._steps))

    @property
    def _own_batch_size(self) -> int:
        return share_of(self._batch_size, self._job.index, self._job.group.size)

    def run(self) -> Loop:
        return data_parallel(self._job, self._config.run, self._train())

    def _train(self) -> Loop:
        job, replay = self._job, self._config.replay
        if not job.resumes_exactly:
            self._publish()
        short = yield from job.group.any(self._is_short())
        while True:
            # While any window is short, all take games: workers serve the trainers in turn.
            wanted = not job.stopping and (short or self._pending_samples < self._batch_size)
            taken = self._take_games() if wanted else (0, 0, 0)
            totals = yield from job.group.sum(np.array([*taken, self._is_short(), job.stopping]))
            games, moves, positions, short, stopping = totals
            self._games += int(games)
            self._steps += int(moves)
            self._window.count(int(positions))
            self._pending_samples += replay.reuse * int(positions)
            job.advance(steps=moves)
            if job.index == 0 and games:
                job.metrics.record(games=self._games, window=len(self._window))
            if stopping:
                break
            if not short and self._pending_samples >= self._batch_size:
                yield from self._update()
                yield None
            elif games:
                yield None
            else:
                if job.group.size > 1:  # Or idle trainers would reduce non-stop.
                    yield from job.pause(0.01)
                yield IDLE
        if job.index == 0:
            self._require_finite_network()
            job.publish(LastCandidate(**vars(self._learner.snapshot())), to=["evaluator"])

    def state(self) -> dict[str, Any]:
        state = self._archive.state() | self._window.state() | {"rng": self._rng.bit_generator.state}
        if self._job.index == 0:
            self._require_finite_network()
            state |= self._learner.state() | {
                "larger": self._larger and self._larger.state(),
                "trial_began": self._trial_began,
                "pending_samples": self._pending_samples,
                "games": self._games,
            }
        return state

    def _require_finite_network(self) -> None:
        """Raise if the last update has made the network diverge, so that it is never saved."""
        if len(self._window):
            for learner in filter(None, (self._learner, self._larger)):
                learner.finite_log_policy(self._batches.make(np.zeros(1, int), np.zeros(1, int)))

    def _seed_window(self, games: Games, report: str) -> None:
        job, replay = self._job, self._config.replay
        self._window.rows.add(
            {name: rows[job.index :: job.group.size] for name, rows in games.positions(self._game).items()}
        )
        self._pending_samples = replay.reuse * len(games.moves)
        self._window.count(math.ceil(len(games.moves) / replay.recent))  # So that all of them are drawn.
        if job.index == 0:
            say(f"Seeding the window from {report}.")

    def _without_stale(self, games: Games) -> Games:
        """Return the games, with nothing to learn from those whose first weights were too old."""
        most = self._config.replay.max_lag
        if self._config.selfplay.follow == "best":
            return games
        lags = self._learner.updates - games.first_updates
        is_stale = lags > (max(HARMLESS_LAG, most * self._learner.updates) if most else math.inf)
        self._job.metrics.average(policy_lag=lags.mean(), stale_games=is_stale.mean())
        return games.without_targets(is_stale) if is_stale.any() else games

    def _is_short(self) -> bool:
        return len(self._window) < self._config.replay.start

    def _take_games(self) -> tuple[int, int, int]:
        """Take games until an update is due. The rest stay queued, which holds the workers back.

        Returns the games, their moves, and the positions among those that are to be learned from.
        """
        job, games, moves, positions = self._job, 0, 0, 0
        for played in job.received(Games):
            rows = self._without_stale(played).positions(self._game, self._config.replay.value_lambda)
            self._window.rows.add(rows)
            self._archive.add(played)
            games, moves = games + len(played.lengths), moves + len(played.moves)
            positions += len(rows["result"])
            for length, outcome in zip(played.lengths, played.outcomes, strict=True):
                job.metrics.average(game_length=length, black_score=(outcome + 1) / 2)
            if positions * self._config.replay.reuse >= self._own_batch_size:
                break
        return games, moves, positions

    def _update(self) -> Steps[None]:
        job, count = self._job, self._own_batch_size
        numbers = self._window.draw(count, self._rng)
        batch = self._batches.make(numbers, self._rng.integers(self._game.encoding.symmetries, size=count))
        publishes = (self._learner.updates + 1) % self._config.trainer.publish_every == 0
        if self._larger:
            yield from self._larger.update(batch, self._batch_size, job.group)
        metrics = yield from self._learner.update(batch, self._batch_size, job.group, diagnose=publishes)
        self._pending_samples -= self._batch_size
        job.advance(updates=1)
        job.metrics.average(**metrics)
        if publishes:
            yield from self._grow_network()
            self._publish()

    def _grow_network(self) -> Steps[None]:
        """Start a larger network when one is due, and change to it once it has passed.

        One that does not pass in time is dropped, and the next must wait.
        """
        began = self._trial_began
        if self._larger:
            passed = self._job.newest(Takeover)
            is_about_it = passed is not None and passed.updates >= self._larger.earlier_updates
            if (yield from self._job.group.any(is_about_it)):
                self._learner, self._larger, self._trial_began = self._larger, None, 0
            elif self._steps - began > max(SHORTEST_TRIAL, TRIAL_SHARE * began):
                self._larger = None
        elif self._steps >= RETRY_FACTOR * began:
            grown = self._game.networks.grown(self._learner.snapshot(), self._steps)
            if grown:
                self._larger = Learner(self._game, grown, self._config.trainer, self._device)
                self._trial_began = self._steps

    def _publish(self) -> None:
        job, config = self._job, self._config
        if job.index:
            return
        workers = ["selfplay"] if config.selfplay.follow == "newest" else []
        job.publish(Candidate(**vars(self._learner.snapshot())), to=["evaluator", *workers])
        if larger := self._larger:
            challenger = Challenger(**vars(larger.snapshot()), first_update=larger.earlier_updates)
            job.publish(challenger, to=["evaluator"])
        job.metrics.record(
            parameters=len(self._learner.optimiser.parameters),
            simulations=sizes.simulations(config.search, self._steps),
            batch_size=self._batch_size,
        )
