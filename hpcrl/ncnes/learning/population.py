"""The search distributions and the kept individuals, of which a node holds one copy.

Noise is drawn afresh from its address wherever it is needed. The address includes a block of coordinates,
so a rank can update its blocks without drawing the noise of the others.
"""

import math
from collections.abc import Iterator

import numpy as np

from hpcrl.ncnes.config import NcnesConfig
from hpcrl.ncnes.learning import nes
from hpcrl.ncnes.networks.architecture import Architecture, Array, Individual
from hpcrl.ncnes.roles.messages import BEST, CHALLENGER, MEAN_POLICY, Update
from hpcrl.rl.learning.moments import RunningMeanStd
from hpcrl.runtime import seeds

BLOCK = 16_384  # Coordinates. Changing this changes every run's noise.
OUTPUT_RANGE, OUTPUT_DEVIATION = 0.1, 0.8  # Of what a layer gives for standardised inputs.
KEPT = {BEST: "best", CHALLENGER: "challenger"}


def initial_arrays(
    config: NcnesConfig, architecture: Architecture, normalisation: Array, weights: Array | None = None
) -> dict[str, Array]:
    """Return the arrays of a new population, whose means are all `weights` if there are any."""
    settings = config.evolution
    spread = _by_layer(architecture)[0] if settings.initial_range is None else settings.initial_range
    deviation = settings.initial_deviation or _by_layer(architecture)[1]
    mean = np.empty((settings.processes, architecture.size), np.float32)
    for process, row in enumerate(mean):
        rng = seeds.stream(config.run.seed, "mean", process)
        row[:] = rng.uniform(-spread, spread, len(row)) if weights is None else weights
    arrays = {
        "mean": mean,
        "deviation": np.full_like(mean, deviation),
        "normalisation": normalisation,
        "leader": np.zeros(1, int),
    }
    for name in KEPT.values():
        arrays |= {name: mean[0], f"{name}_normalisation": normalisation}
    return arrays


def _by_layer(architecture: Architecture) -> tuple[Array, Array]:
    """Return each weight's first range and deviation, such that no layer's outputs depend on its size.

    Hidden units start as varied features, and the outputs near zero, as in augmented random search (Mania
    et al. 2018, arXiv:1803.07055).
    """
    spread, deviation = [], []
    for depth, (weights, _) in enumerate(shapes := architecture.shapes()):
        outputs, inputs = weights[0], weights[1] + 1
        size = np.full(outputs * inputs, inputs**-0.5)
        spread.append(size * (math.sqrt(3) if depth < len(shapes) - 1 else OUTPUT_RANGE))
        deviation.append(size * OUTPUT_DEVIATION)
    return np.concatenate(spread), np.concatenate(deviation)


class Population:
    """The arrays are `mean` and `deviation` [processes, size], the samples' `normalisation`, the `leader` [1]
    whose mean is the mean policy, and the weights and normalisation of the best model and of the challenger.
    """

    def __init__(self, config: NcnesConfig, arrays: dict[str, Array]) -> None:
        self._seed, self._settings, self.arrays = config.run.seed, config.evolution, arrays
        self.mean, self.deviation = arrays["mean"], arrays["deviation"]
        self.blocks = math.ceil(self.mean.shape[1] / BLOCK)

    def individual(self, individual_id: int, generation: int = 0) -> Individual:
        """Return a sample of a generation, or views of another individual that last until the next update."""
        if individual_id >= 0:
            parts = [self._sample(individual_id, generation, block) for block in range(self.blocks)]
            return Individual(np.concatenate(parts), self.arrays["normalisation"])
        if individual_id == MEAN_POLICY:
            return Individual(self.mean[self.arrays["leader"][0]], self.arrays["normalisation"])
        return Individual(
            self.arrays[KEPT[individual_id]], self.arrays[f"{KEPT[individual_id]}_normalisation"]
        )

    def update_block(self, update: Update, utility: Array | None, block: int) -> None:
        """Apply an update to the weights of one block. No other block is read."""
        span = _span(block)
        if update.new_best is not None:
            self.arrays["best"][span] = self.individual(update.new_best).weights[span]
        if update.challenger is not None:
            self.arrays["challenger"][span] = self._sample(update.challenger, update.generation, block)
        if utility is not None:
            rule = nes.UPDATES[self._settings.update]
            rates = nes.scheduled_rates(self._settings, update.progress)
            noise = self._all_noise(update.generation, block)
            self.mean[:, span], self.deviation[:, span] = rule(
                self.mean[:, span], self.deviation[:, span], noise, utility, rates
            )

    def finish_update(self, update: Update) -> None:
        """Update the normalisations and the leader. One rank of a node does this, after all the blocks."""
        if update.new_best is not None:
            self.arrays["best_normalisation"][:] = self.individual(update.new_best).normalisation
        if update.challenger is not None:
            self.arrays["challenger_normalisation"][:] = self.arrays["normalisation"]
        if update.moments is not None and update.moments.size:
            RunningMeanStd(self.arrays["normalisation"]).merge(RunningMeanStd(update.moments))
        if update.fitness is not None:
            self.arrays["leader"][0] = update.fitness.mean(axis=1).argmax()

    def measure_block(self, block: int) -> tuple[float, float]:
        """Return this block's share of the average deviation and of the average distance."""
        mean, deviation = self.mean[:, _span(block)], self.deviation[:, _span(block)]
        processes, size = self.mean.shape
        pairs = max(1, processes * (processes - 1) // 2)
        total = float(deviation.sum(dtype=np.float64))
        return total / processes / size, nes.total_distance(mean, deviation) / pairs / size

    def _sample(self, sample_id: int, generation: int, block: int) -> Array:
        process, number = divmod(sample_id, self._settings.samples)
        noise, span = self._noise(generation, process, number, block), _span(block)
        return nes.sample(self.mean[process, span], self.deviation[process, span], noise)

    def _all_noise(self, generation: int, block: int) -> Iterator[Array]:
        for process in range(len(self.mean)):
            numbers = range(self._settings.samples)
            yield np.stack([self._noise(generation, process, number, block) for number in numbers])

    def _noise(self, generation: int, process: int, number: int, block: int) -> Array:
        is_mirror = self._settings.mirrored and number % 2 == 1  # Brockhoff et al. 2010.
        rng = seeds.stream(
            self._seed, "noise", generation, process, number - 1 if is_mirror else number, block
        )
        noise = rng.standard_normal(min(BLOCK, self.mean.shape[1] - block * BLOCK), np.float32)
        return -noise if is_mirror else noise


def _span(block: int) -> slice:
    return slice(block * BLOCK, (block + 1) * BLOCK)
