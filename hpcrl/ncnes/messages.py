"""What the coordinator and the evaluators tell each other. No weights are in any of it."""

from dataclasses import dataclass

from hpcrl.ncnes.model import Array

# Whose episode it is. A subject from 0 up is a sample: process * samples + its number in the process.
BEST = -1
CHALLENGER = -2  # The last sample that broke the training record.
LEADING_MEAN = -3  # Of the process with the highest average fitness in the last generation.


@dataclass(frozen=True)
class Task:
    ticket: int  # Names the round. A task replaces one under way, whose round has been given up.
    generation: int
    stream: str  # Of the seeds of test episodes.
    rows: Array  # In the round.
    subjects: Array
    repeats: Array


@dataclass(frozen=True)
class Result:
    ticket: int
    evaluator: int
    rows: Array
    seconds: float
    outcomes: dict[str, Array]


@dataclass(frozen=True)
class Change:
    """To all evaluators, between rounds. They adopt first, then keep the challenger, then update."""

    generation: int
    adopt: int | None = None  # The subject that becomes the best model.
    challenger: int | None = None
    fitness: Array | None = None  # [processes, samples]. Without it, nothing is updated.
    progress: float = 0.0
    moments: Array | None = None


@dataclass(frozen=True)
class Ready:
    """From the first evaluator, once every node holds the current distributions."""

    batch: int
    watched: int  # Inputs whose moments come with each episode.
    deviation: float  # The average standard deviation.
    distance: float  # The average over pairs of processes and coordinates.


@dataclass(frozen=True)
class Dismissal:
    """Evaluators stop on this and not on `job.stopping`, so that none leaves in the middle of a change."""
