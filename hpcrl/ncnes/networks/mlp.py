"""Linear policies and tanh MLPs, with many individuals in one pass."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hpcrl.envs.masks import Masks
from hpcrl.ncnes.networks.architecture import Architecture, Array, Individual
from hpcrl.rl.learning.moments import INPUT_LIMIT, RunningMeanStd
from hpcrl.rl.policy import MaskedPolicy, PolicyOutput

MIN_VARIANCE = 1e-8


@dataclass(frozen=True)
class MlpBatch:
    """The networks of the B episodes that are still under way."""

    episodes: Array  # [B], their numbers among those that began together
    layers: list[list[Array]]  # weights [B, out, in] and bias [B, out]
    scaling: Array  # [2, B, normalised inputs]: the shift and the scale

    def __getitem__(self, rows: Array) -> "MlpBatch":
        layers = [[array.take(rows, axis=0) for array in layer] for layer in self.layers]
        return MlpBatch(self.episodes[rows], layers, self.scaling.take(rows, axis=1))


class MlpPolicy(MaskedPolicy):
    """Individual i plays episode i, or a lone individual plays them all.

    Each row is a matrix product of its own, so its bits do not depend on which others share the batch.
    """

    def __init__(self, architecture: Architecture, individuals: Sequence[Individual]) -> None:
        self._normalised_inputs, self._layout = architecture.normalised_inputs, architecture.spaces.layout
        layers = architecture.layers(np.stack([individual.weights for individual in individuals]))
        scalings = [RunningMeanStd(one.normalisation).shift_and_scale(MIN_VARIANCE) for one in individuals]
        self._networks = MlpBatch(np.arange(len(individuals)), layers, np.stack(scalings, axis=1))
        self.moments: Array  # [episodes, 3, normalised inputs]: a RunningMeanStd's, for each latest episode

    def act(
        self, observations: Array, state: MlpBatch | None, rng: object, masks: Masks | None = None
    ) -> PolicyOutput:
        """Return the outputs [B, outputs] for float32 observations [B, inputs]."""
        if state is None:
            state = self._begin(len(observations))
        if self._normalised_inputs:
            terms = np.ones_like(observations), observations, np.square(observations, dtype=np.float64)
            self.moments[state.episodes] += np.stack(terms, axis=1)
            shift, scale = state.scaling
            observations = np.clip((observations - shift) * scale, -INPUT_LIMIT, INPUT_LIMIT)
        signal = observations
        for depth, (weights, bias) in enumerate(state.layers):
            if depth > 0:
                signal = np.tanh(signal)
            signal = (weights @ signal[:, :, None])[:, :, 0] + bias
        if masks is not None:
            signal = self._layout.masked(signal, masks)
        return PolicyOutput(signal, state=state)

    def _begin(self, count: int) -> MlpBatch:
        self.moments = np.zeros((count, 3, self._normalised_inputs))
        individuals = np.broadcast_to(self._networks.episodes, count)
        return replace(self._networks[individuals], episodes=np.arange(count))
