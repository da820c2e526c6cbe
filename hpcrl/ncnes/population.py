"""The search distributions and the kept policies, of which a node holds one copy.

Noise is drawn afresh from its address wherever it is needed. The address includes a block of coordinates,
so a rank can update its blocks without drawing the noise of the others.
"""

from collections.abc import Iterator

import numpy as np

from hpcrl.ncnes import learning
from hpcrl.ncnes.config import PARAMETER_LIMIT, NcnesConfig
from hpcrl.ncnes.messages import BEST, CHALLENGER, LEADING_MEAN, Change
from hpcrl.ncnes.model import Architecture, Array, Policy
from hpcrl.runtime import seeds

BLOCK = 16_384  # Coordinates. Changing this changes every run's noise.
KEPT = {BEST: "best", CHALLENGER: "challenger"}


def first_arrays(
    config: NcnesConfig, architecture: Architecture, calibration: Array, weights: Array | None = None
) -> dict[str, Array]:
    """Return the arrays of a new population, whose means are all `weights` if there are any."""
    settings = config.evolution
    spread, deviation = (PARAMETER_LIMIT, 2.0) if architecture.atari else (0.5, 0.5)
    spread = spread if settings.initial_range is None else settings.initial_range
    mean = np.empty((settings.processes, architecture.size), np.float32)
    for process, row in enumerate(mean):
        rng = seeds.stream(config.run.seed, "mean", process)
        row[:] = rng.uniform(-spread, spread, len(row)) if weights is None else weights
    arrays = {
        "mean": mean,
        "deviation": np.full_like(mean, settings.initial_deviation or deviation),
        "calibration": calibration,
        "leader": np.zeros(1, int),
    }
    for name in KEPT.values():
        arrays |= {name: mean[0], f"{name}_calibration": calibration}
    return arrays


class Population:
    def __init__(self, config: NcnesConfig, arrays: dict[str, Array]) -> None:
        self._seed, self._settings, self.arrays = config.run.seed, config.evolution, arrays
        self.mean, self.deviation = arrays["mean"], arrays["deviation"]
        self.blocks = -(-self.mean.shape[1] // BLOCK)

    def policy(self, subject: int, generation: int = 0) -> Policy:
        """Only a sample needs the generation. The others' arrays are views, good until the next change."""
        if subject >= 0:
            parts = [self._sample(subject, generation, block) for block in range(self.blocks)]
            return Policy(np.concatenate(parts), self.arrays["calibration"])
        if subject == LEADING_MEAN:
            return Policy(self.mean[self.arrays["leader"][0]], self.arrays["calibration"])
        return Policy(self.arrays[KEPT[subject]], self.arrays[f"{KEPT[subject]}_calibration"])

    def change_block(self, change: Change, utility: Array | None, block: int) -> None:
        """Do all of a change that lies in one block. No other block is read."""
        span = _span(block)
        if change.adopt is not None:
            self.arrays["best"][span] = self.policy(change.adopt).weights[span]
        if change.challenger is not None:
            self.arrays["challenger"][span] = self._sample(change.challenger, change.generation, block)
        if utility is not None:
            update = learning.UPDATES[self._settings.update]
            rates = learning.scheduled_rates(self._settings, change.progress)
            noise = self._all_noise(change.generation, block)
            self.mean[:, span], self.deviation[:, span] = update(
                self.mean[:, span], self.deviation[:, span], noise, utility, rates
            )

    def change_the_rest(self, change: Change) -> None:
        """One rank of a node does this, after all blocks, since those go by the old leader."""
        if change.adopt is not None:
            self.arrays["best_calibration"][:] = self.policy(change.adopt).calibration
        if change.challenger is not None:
            self.arrays["challenger_calibration"][:] = self.arrays["calibration"]
        if change.moments is not None and change.moments.size:
            self.arrays["calibration"] += change.moments
        if change.fitness is not None:
            self.arrays["leader"][0] = change.fitness.mean(axis=1).argmax()

    def measure_block(self, block: int) -> tuple[float, float]:
        """Return this block's share of the average deviation and of the average distance."""
        mean, deviation = self.mean[:, _span(block)], self.deviation[:, _span(block)]
        processes, size = self.mean.shape
        pairs = max(1, processes * (processes - 1) // 2)
        total = float(deviation.sum(dtype=np.float64))
        return total / processes / size, learning.total_distance(mean, deviation) / pairs / size

    def _sample(self, subject: int, generation: int, block: int) -> Array:
        process, number = divmod(subject, self._settings.samples)
        noise, span = self._noise(generation, process, number, block), _span(block)
        return learning.sample(self.mean[process, span], self.deviation[process, span], noise)

    def _all_noise(self, generation: int, block: int) -> Iterator[Array]:
        for process in range(len(self.mean)):
            numbers = range(self._settings.samples)
            yield np.stack([self._noise(generation, process, number, block) for number in numbers])

    def _noise(self, generation: int, process: int, number: int, block: int) -> Array:
        rng = seeds.stream(self._seed, "noise", generation, process, number, block)
        return rng.standard_normal(min(BLOCK, self.mean.shape[1] - block * BLOCK), np.float32)


def _span(block: int) -> slice:
    return slice(block * BLOCK, (block + 1) * BLOCK)
