"""One trainer's share of the most recent positions."""

import math

import numpy as np

from hpcrl.alphazero import sizes
from hpcrl.alphazero.config import Replay
from hpcrl.alphazero.experience import replay_columns
from hpcrl.alphazero.game import Game
from hpcrl.rl.replay import ReplayBuffer
from hpcrl.runtime.errors import say
from hpcrl.runtime.job import Job
from hpcrl.runtime.memory import require_memory
from hpcrl.runtime.store.storage import Tree

MOST_MEMORY = 0.5  # Of a run's memory on a node. Its trainers' windows stop growing there.


class Window:
    """`positions` counts those that all trainers have ever added."""

    def __init__(self, job: Job, game: Game, settings: Replay, saved: list[Tree]) -> None:
        self._job, self._settings, self._trainers = job, settings, job.group.size
        columns = replay_columns(game)
        self.row_bytes = sum(np.empty(*column).nbytes for column in columns.values())
        self._fitting = int(MOST_MEMORY * job.node_memory / job.count_on_node("trainer") / self.row_bytes)
        self.positions: int = saved[0]["positions"] if saved else 0
        self._is_cut = False
        capacity = self._capacity()
        what = f"replay.window={settings.window or capacity * self._trainers}"
        require_memory(capacity * self.row_bytes, what)
        self.rows = ReplayBuffer(capacity, columns)
        if saved:
            self.rows.restore(job.chunks, saved, job.index, self._trainers)
        if len(saved) == self._trainers:
            # The oldest chunk may hold rows that were gone before the window last grew.
            self.rows.keep_newest(saved[job.index]["rows"])

    def __len__(self) -> int:
        """Return about how many positions all trainers hold."""
        return len(self.rows) * self._trainers

    def count(self, positions: int) -> None:
        """Count new positions of all trainers, and make room for more if that is due."""
        self.positions += positions
        if (capacity := self._capacity()) > self.rows.capacity:
            self.rows.grow(capacity)
        if capacity < self._wanted():
            self._report_cut(capacity)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return the numbers of random rows, among the newest `replay.recent` of all positions."""
        settings = self._settings
        recent = math.ceil(max(settings.start, settings.recent * self.positions) / self._trainers)
        oldest = max(0, len(self.rows) - recent) if settings.recent < 1 else 0
        return rng.integers(oldest, len(self.rows), size=count)

    def state(self) -> Tree:
        return {
            "chunks": self.rows.save(self._job.chunks),
            "rows": len(self.rows),
            "positions": self.positions,
        }

    def _wanted(self) -> int:
        return math.ceil(sizes.window(self._settings, self.positions) / self._trainers)

    def _capacity(self) -> int:
        """A size that the user states is kept, or refused."""
        return self._wanted() if self._settings.window else min(self._wanted(), self._fitting)

    def _report_cut(self, capacity: int) -> None:
        """The same seed would learn otherwise with more memory, so the log and the metrics both show it."""
        job, kept = self._job, capacity * self._trainers
        job.metrics.record(window_cut_to=kept)
        if not self._is_cut:
            self._is_cut = True
            say(
                f"warning: the replay window is cut from {self._wanted() * self._trainers:,} positions to "
                f"{kept:,}, which fill half of the {job.node_memory / 2**30:,.1f} GiB that the run has on "
                f"trainer {job.index}'s node. With more memory it would learn differently. "
                f"replay.window={kept} is the same size on any machine."
            )
