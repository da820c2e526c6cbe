"""Training: keeps a window of recent positions, learns at a fixed ratio to play, and offers candidates."""

import math
from typing import Any

import numpy as np

from hpcrl.alphazero import sizes
from hpcrl.alphazero.config import AlphaZeroConfig
from hpcrl.alphazero.experience import Games, replay_columns
from hpcrl.alphazero.game import load_game
from hpcrl.alphazero.learning import Batch, Learner, make_batch
from hpcrl.alphazero.roles.messages import Candidate, Challenger, LastCandidate, Takeover
from hpcrl.nn.optim import load_weights, torch_device, weights_of
from hpcrl.rl.replay import ReplayBuffer
from hpcrl.rl.scaling import share_of
from hpcrl.runtime.errors import UsageError, say
from hpcrl.runtime.job import Job
from hpcrl.runtime.memory import memory_limit, require_memory
from hpcrl.runtime.world import IDLE, Loop, Steps

BATCH_PER_CPU_TRAINER, BATCH_PER_GPU_TRAINER = 64, 512  # With trainer.batch_by_ranks.
HARMLESS_LAG = 1000  # In updates. A young run's games take a large share of it.
WINDOWS_MEMORY = 0.5  # The share of a node's memory at which its trainers' windows stop growing.


class Trainer:
    """Each trainer owns a share of the window and of every batch. All hold the same network."""

    def __init__(self, job: Job, config: AlphaZeroConfig) -> None:
        self._job, self._config, self._rng = job, config, job.random_stream()
        self._device = torch_device(job.device, job.threads)
        self._game, trainers = load_game(config), job.group.size
        self._steps = job.counters.steps  # Over all trainers, as are the games and the positions.
        if self._batch_size < trainers:
            raise UsageError(
                f"trainer.batch_size={self._batch_size} is too small to share among {trainers} trainers."
            )
        self._unarchived: list[dict[str, Any]] = []
        self._pending_samples = 0.0  # Positions to draw before more games are taken.
        saved = job.saved()
        first = saved[0] if saved else {}
        self._games, self._positions = 0, first.get("positions", 0)
        columns = replay_columns(self._game)
        self._row_bytes = sum(np.empty(*column).nbytes for column in columns.values())
        require_memory(self._capacity() * self._row_bytes, f"replay.window={self._capacity() * trainers}")
        require_memory(self._own_batch_size * self._row_bytes * 16, f"trainer.batch_size={self._batch_size}")
        self._replay = ReplayBuffer(self._capacity(), columns)

        weights = first["model"]["weights"] if saved else self._game.starting_weights()
        self._learner = Learner(
            self._game, weights, config.trainer, self._device, first.get("earlier_updates", 0)
        )
        # The last network of a smaller size, which goes on playing until the learner's has taken over.
        self._playing = Candidate(**first["playing"]) if first.get("playing") else None
        self._offered_updates: int = first.get("offered_updates", 0)
        if saved:
            self._learner.optimiser.restore(saved[0]["optimiser"])
            self._pending_samples, self._games = saved[0]["owed"], saved[0]["games"]
            self._replay.restore(job.chunks, saved, job.index, trainers)
            if (
                len(saved) == trainers
            ):  # Its oldest chunk may hold rows that were gone before the window grew.
                self._replay.keep_newest(saved[job.index].get("rows", len(self._replay)))
            self._positions = saved[0].get("positions", len(self._replay) * trainers)
            load_weights(self._learner.network, saved[0].get("unaveraged", weights))
        elif config.replay.records:
            self._seed_window(config.replay.records)
        if job.resumes_exactly:
            self._rng.bit_generator.state = saved[0]["rng"]

    @property
    def _batch_size(self) -> int:
        job, settings = self._job, self._config.trainer
        each = BATCH_PER_CPU_TRAINER if job.device_of("trainer") == "cpu" else BATCH_PER_GPU_TRAINER
        by_steps = max(job.group.size, sizes.batch_size(self._config.trainer, self._steps))
        return settings.batch_size or (each * job.group.size if settings.batch_by_ranks else by_steps)

    @property
    def _own_batch_size(self) -> int:
        return share_of(self._batch_size, self._job.index, self._job.group.size)

    def run(self) -> Loop:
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
            self._positions += int(positions)
            if positions and self._capacity() > self._replay.capacity:
                self._replay.grow(self._capacity())
            self._pending_samples += replay.reuse * int(positions)
            job.advance(steps=moves)
            if job.index == 0 and games:
                job.metrics.record(games=self._games, window=len(self._replay) * job.group.size)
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
            job.publish(LastCandidate(**vars(self._playing or self._newest())), to=["evaluator"])

    def state(self) -> dict[str, Any]:
        if self._unarchived:
            columns = {
                name: np.concatenate([part[name] for part in self._unarchived])
                for name in self._unarchived[0]
            }
            self._job.chunks.archive(columns | dict(self._game.description))
            self._unarchived = []
        state: dict[str, Any] = {
            "chunks": self._replay.save(self._job.chunks),
            "rows": len(self._replay),
            "rng": self._rng.bit_generator.state,
        }
        if self._job.index == 0:
            self._require_finite_network()
            optimiser = self._learner.optimiser.state()
            state |= {
                "model": vars(self._newest()),
                "playing": self._playing and vars(self._playing),
                "earlier_updates": self._learner.earlier_updates,
                "offered_updates": self._offered_updates,
                "unaveraged": weights_of(self._learner.network),
                "optimiser": optimiser,
                "positions": self._positions,
                "owed": self._pending_samples,
                "games": self._games,
            }
        return state

    def _require_finite_network(self) -> None:
        """Raise if the last update has made the network diverge, so that it is never saved."""
        if len(self._replay):
            self._learner.finite_log_policy(self._batch(np.zeros(1, int), np.zeros(1, int)))

    def _seed_window(self, records: str) -> None:
        job, replay = self._job, self._config.replay
        games, report = self._game.recorded_games()
        self._replay.add(
            {name: rows[job.index :: job.group.size] for name, rows in games.positions(self._game).items()}
        )
        self._pending_samples = replay.reuse * len(games.moves)
        self._positions = math.ceil(len(games.moves) / replay.recent)  # So that all of them are drawn.
        if job.index == 0:
            say(f"Seeding the window from {records}: {report}.")

    def _capacity(self) -> int:
        """Return the rows that this trainer's share of the window should hold by now."""
        job = self._job
        wanted = math.ceil(sizes.window(self._config.replay, self._positions) / job.group.size)
        fitting = int(WINDOWS_MEMORY * memory_limit() / job.count_on_node("trainer") / self._row_bytes)
        return wanted if self._config.replay.window else min(wanted, fitting)

    def _without_stale(self, games: Games) -> Games:
        """Return the games, with nothing to learn from those whose first weights were too old."""
        most = self._config.replay.max_lag
        if games.first_updates is None or self._config.selfplay.follow == "best":
            return games
        lags = self._offered_updates - games.first_updates
        is_stale = lags > (max(HARMLESS_LAG, most * self._offered_updates) if most else math.inf)
        self._job.metrics.average(policy_lag=lags.mean(), stale_games=is_stale.mean())
        return games.without_targets(is_stale) if is_stale.any() else games

    def _is_short(self) -> bool:
        return len(self._replay) * self._job.group.size < self._config.replay.start

    def _take_games(self) -> tuple[int, int, int]:
        """Take games until an update is due. The rest stay queued, which holds the workers back.

        Returns the games, their moves, and the positions among those that are to be learned from.
        """
        job, games, moves, positions = self._job, 0, 0, 0
        for played in job.received(Games):
            rows = self._without_stale(played).positions(self._game, self._config.replay.value_lambda)
            self._replay.add(rows)
            self._unarchived.append(
                {name: getattr(played, name) for name in ("moves", "lengths", "outcomes")}
            )
            games, moves = games + len(played.lengths), moves + len(played.moves)
            positions += len(rows["result"])
            for length, outcome in zip(played.lengths, played.outcomes, strict=True):
                job.metrics.average(game_length=length, black_score=(outcome + 1) / 2)
            if positions * self._config.replay.reuse >= self._own_batch_size:
                break
        return games, moves, positions

    def _update(self) -> Steps[None]:
        job, count = self._job, self._own_batch_size
        replay = self._config.replay
        recent = math.ceil(max(replay.start, replay.recent * self._positions) / job.group.size)
        oldest = max(0, len(self._replay) - recent) if replay.recent < 1 else 0
        numbers = self._rng.integers(oldest, len(self._replay), size=count)
        batch = self._batch(numbers, self._rng.integers(self._game.symmetries, size=count))
        publishes = (self._learner.updates + 1) % self._config.trainer.publish_every == 0
        metrics = yield from self._learner.update(batch, self._batch_size, job.group, diagnose=publishes)
        self._pending_samples -= self._batch_size
        job.advance(updates=1)
        job.metrics.average(**metrics)
        if publishes:
            self._grow_network()
            self._publish()

    def _grow_network(self) -> None:
        """Go on with a larger network once the run has outgrown this one. All trainers decide alike."""
        newest = self._newest()
        if self._game.is_outgrown(newest.weights, self._steps):
            larger = self._game.grown(newest.weights, self._steps)
            self._learner = Learner(self._game, larger, self._config.trainer, self._device, newest.updates)
            self._playing = self._playing or newest

    def _batch(self, numbers: np.ndarray, symmetries: np.ndarray) -> Batch:
        return make_batch(self._game, self._replay.take(numbers), symmetries, self._device)

    def _newest(self) -> Candidate:
        return Candidate(self._learner.averaged_weights(), self._learner.updates)

    def _publish(self) -> None:
        job, config = self._job, self._config
        if self._playing and (passed := job.newest(Takeover)) and passed.updates > self._playing.updates:
            self._playing = None
        self._offered_updates = self._playing.updates if self._playing else self._learner.updates
        if job.index:
            return
        newest, workers = self._newest(), ["selfplay"] if config.selfplay.follow == "newest" else []
        job.publish(self._playing or newest, to=["evaluator", *workers])
        if self._playing:
            job.publish(Challenger(**vars(newest)), to=["evaluator"])
        job.metrics.record(
            parameters=len(self._learner.optimiser.parameters),
            simulations=sizes.simulations(config.search, self._steps),
            batch_size=self._batch_size,
        )
