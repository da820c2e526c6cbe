"""What the coordinator and the evaluators tell each other. Individuals travel as ids, never as weights."""

from dataclasses import dataclass

from hpcrl.ncnes.networks.architecture import Array
from hpcrl.rl.info import Means

# The ids of the individuals that get tested. One from 0 up is a sample: process * samples + its number.
BEST = -1  # The best model so far.
CHALLENGER = -2  # The last sample whose fitness was the highest yet.
MEAN_POLICY = -3  # The mean of the process with the highest average fitness in the last generation.


@dataclass(frozen=True)
class Task:
    """Some rows of a `Round` to play. It replaces a task under way, whose round has been given up."""

    round_number: int
    generation: int
    seed_stream: str  # The random stream that test episodes take their seeds from.
    rows: Array
    ids: Array
    repeats: Array


@dataclass(frozen=True)
class Result:
    round_number: int
    evaluator: int
    rows: Array
    seconds: float
    columns: dict[str, Array]
    infos: list[Means]  # Each row's means of the keys in env.log.


@dataclass(frozen=True)
class Update:
    """A change to the population, sent to all evaluators between rounds, and applied in the fields' order."""

    generation: int
    new_best: int | None = None  # An id, like the challenger.
    challenger: int | None = None
    fitness: Array | None = None  # [processes, samples]. Without it, the distributions stay as they are.
    progress: float = 0.0
    moments: Array | None = None  # [3, normalised inputs] of the generation's observations


@dataclass(frozen=True)
class Ready:
    """From the first evaluator, once every node holds the current distributions."""

    batch: int  # The most episodes in a task.
    normalised_inputs: int
    deviation: float  # The average standard deviation.
    distance: float  # The average over pairs of processes and coordinates.


@dataclass(frozen=True)
class Shutdown:
    """Evaluators stop on this and not on `job.stopping`, so that none leaves in the middle of an update."""
