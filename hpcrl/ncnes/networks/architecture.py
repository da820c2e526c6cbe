"""What a model is made of: an architecture, and an individual's weights and normalisation."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Any, Self

import gymnasium
from numpy.typing import NDArray

from hpcrl.envs.construction import is_atari
from hpcrl.envs.spaces import Spaces
from hpcrl.ncnes.config import PAPER_CHANNELS, NcnesConfig
from hpcrl.rl.model import Model

Array = NDArray[Any]


@dataclass(frozen=True, eq=False)
class Architecture:
    """The shape of a network. `normalised` says that it standardises its inputs by running statistics."""

    spaces: Spaces
    atari: bool
    hidden: list[int]
    normalised: bool
    channels: int = PAPER_CHANNELS  # Of the first convolution, on Atari.

    @classmethod
    def of(cls, env: gymnasium.Env[Any, Any], config: NcnesConfig) -> Self:
        atari = is_atari(config.env.id)
        spaces = Spaces.of(env, flatten=not atari)
        spaces.tree()  # This refuses spaces that no network can take.
        if atari:
            return cls(spaces, atari=True, hidden=[], normalised=False, channels=config.policy.channels)
        hidden, normalised = list(config.policy.hidden), config.policy.normalise_observations
        return cls(spaces, atari=False, hidden=hidden, normalised=normalised)

    @property
    def values(self) -> dict[str, Any]:
        """What a model's record holds as its architecture."""
        values = {"atari": self.atari, "hidden": self.hidden, "normalised": self.normalised}
        return values | {"channels": self.channels} if self.atari else values

    @property
    def normalised_inputs(self) -> int:
        """How many inputs have running statistics: all or none."""
        return self.spaces.input_shape[0] if self.normalised else 0

    def shapes(self) -> list[list[tuple[int, ...]]]:
        """Return for each layer: weights [out, in, ...], bias, and any batch norm's scale and shift."""
        outputs = self.spaces.outputs
        if self.atari:
            first, later, units = self.channels, 2 * self.channels, 16 * self.channels
            layers = (first, 4, 8, 8), (later, first, 4, 4), (later, later, 3, 3), (units, later * 7 * 7)
            body: list[list[tuple[int, ...]]] = [[shape, shape[:1], shape[:1], shape[:1]] for shape in layers]
            return [*body, [(outputs, units), (outputs,)]]
        widths = itertools.pairwise([*self.spaces.input_shape, *self.hidden, outputs])
        return [[(after, before), (after,)] for before, after in widths]

    @property
    def size(self) -> int:
        return sum(math.prod(shape) for layer in self.shapes() for shape in layer)

    def layers(self, weights: Array) -> list[list[Array]]:
        """Cut weights [..., size] into the arrays of `shapes`, which keep the leading dimensions."""
        layers: list[list[Array]] = []
        end = 0
        for shapes in self.shapes():
            layers.append([])
            for shape in shapes:
                start, end = end, end + math.prod(shape)
                layers[-1].append(weights[..., start:end].reshape(*weights.shape[:-1], *shape))
        return layers

    def __str__(self) -> str:
        if self.atari:
            return f"the Atari network with {self.channels} channels and {self.spaces.outputs} actions"
        widths = [*self.spaces.input_shape, *self.hidden, self.spaces.outputs]
        normalised = " with normalised observations" if self.normalised else ""
        actions = type(self.spaces.action).__name__
        return f"a {'-'.join(map(str, widths))} network{normalised} and {actions} actions"


@dataclass(frozen=True, eq=False)
class Individual:
    """One network: a sample, a process's mean, or the best model.

    weights: [size] in float32.
    normalisation: on Atari the reference batch [B, 4, 84, 84] of virtual batch normalisation, and
        otherwise the moments [3, normalised inputs] of a `RunningMeanStd`.
    """

    weights: Array
    normalisation: Array


def to_record(architecture: Architecture, individual: Individual, *, masked: bool) -> Model:
    spaces = replace(architecture.spaces, masked=masked)
    normalisation = {"reference_batch" if architecture.atari else "moments": individual.normalisation}
    return Model([spaces], architecture.values, {"vector": individual.weights}, normalisation)


def from_record(model: Model) -> tuple[Architecture, Individual]:
    (normalisation,) = model.normalisation.values()
    architecture = Architecture(model.spaces, **model.architecture)
    return architecture, Individual(model.weights["vector"], normalisation)
