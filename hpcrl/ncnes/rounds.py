"""A round is all the episodes between two changes of the population. A queue hands them out."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields

import numpy as np

from hpcrl.ncnes.config import NcnesConfig
from hpcrl.ncnes.model import Array


@dataclass(frozen=True)
class Round:
    """A row for each episode. Results go to their own rows, so the order of arrival leaves no trace."""

    subjects: Array
    repeats: Array
    done: Array
    seconds: Array
    scores: Array
    steps: Array
    frames: Array
    moments: Array

    @classmethod
    def of(cls, episodes: dict[int, int], watched: int) -> "Round":
        """Plan so many episodes for each subject."""
        subjects = np.repeat(list(episodes), list(episodes.values()))
        repeats = np.concatenate([np.arange(count) for count in episodes.values()])
        results = [np.zeros(len(subjects), dtype) for dtype in (bool, float, float, int, int)]
        return cls(subjects, repeats, *results, np.zeros((len(subjects), 3, watched)))  # type: ignore[call-arg]

    def enter(self, rows: Array, outcomes: dict[str, Array], seconds: float) -> None:
        for name, values in outcomes.items():
            getattr(self, name)[rows] = values
        self.seconds[rows] = seconds * outcomes["steps"] / outcomes["steps"].sum()
        self.done[rows] = True

    @property
    def training(self) -> "Round":
        return Round(*(getattr(self, field.name)[self.subjects >= 0] for field in fields(self)))

    def test_scores(self) -> dict[int, Array]:
        tested = np.unique(self.subjects[self.subjects < 0]).tolist()
        return {subject: self.scores[self.subjects == subject] for subject in tested}


def players_among(config: NcnesConfig, evaluators: int) -> list[int]:
    """Return the evaluators that play, in the order in which to use them: the coordinator's own last."""
    first = 0 if evaluators <= config.parallel.shared_up_to else 1
    most = {"serial": 1, "population": config.evolution.samples, "individual": evaluators}
    return [*range(1, evaluators), 0][: min(evaluators - first, most[config.parallel.mode])]


def stages(config: NcnesConfig, subjects: Array, done: Array) -> list[Array]:
    """Return the unplayed rows, in groups with a barrier between them. Tests, often the longest, go first."""
    rows = np.flatnonzero(~done)
    if config.parallel.mode != "population":
        return [rows] if len(rows) else []
    processes = np.maximum(subjects[rows] // config.evolution.samples, -1)
    return [rows[processes == process] for process in np.unique(processes)]


class WorkQueue:
    """Gives a player its next rows when it has finished the last, so long episodes hold nobody else up."""

    def __init__(self, stages: Sequence[Array], players: Sequence[int], batch: int) -> None:
        self._stages, self._batch = deque(stages), batch
        self._players, self._free = len(players), deque(players)
        self._waiting: Array = np.empty(0, int)

    @property
    def finished(self) -> bool:
        return self._at_barrier and not self._stages

    def assignments(self) -> Iterator[tuple[int, Array]]:
        """Yield a player and its rows, for as long as there are both."""
        if self._at_barrier and self._stages:
            self._waiting = self._stages.popleft()
        while self._free and len(self._waiting):
            # Shares shrink towards the end, so that players finish together (guided self-scheduling).
            count = min(self._batch, math.ceil(len(self._waiting) / (2 * self._players - 1)))
            rows, self._waiting = self._waiting[:count], self._waiting[count:]
            yield self._free.popleft(), rows

    def release(self, player: int) -> None:
        self._free.append(player)

    @property
    def _at_barrier(self) -> bool:
        return not len(self._waiting) and len(self._free) == self._players
