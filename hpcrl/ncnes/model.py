"""What a model is made of: an architecture, and an individual's weights and normalisation."""

import functools
import itertools
import json
import math
from dataclasses import asdict, dataclass
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from hpcrl.envs.atari import OBSERVATION_SHAPE
from hpcrl.envs.construction import is_atari
from hpcrl.envs.spaces import Spaces, describe, rebuild
from hpcrl.ncnes.config import NcnesConfig
from hpcrl.runtime.store.storage import Tree

Array = NDArray[Any]

ATARI_LAYERS: tuple[tuple[int, ...], ...] = (32, 4, 8, 8), (64, 32, 4, 4), (64, 64, 3, 3), (512, 3136)


@dataclass(frozen=True)
class Architecture:
    """The shape of a network, with both spaces as `describe` gives them, so acting needs no environment."""

    observations: list[Any]
    actions: list[Any]
    atari: bool
    hidden: list[int]
    normalised: bool

    @classmethod
    def of(cls, env: gymnasium.Env[Any, Any], config: NcnesConfig) -> "Architecture":
        spaces = describe(env.observation_space, bounds=False), describe(env.action_space, bounds=True)
        if is_atari(config.env.id):
            return cls(*spaces, atari=True, hidden=[], normalised=False)
        hidden, normalised = list(config.policy.hidden), config.policy.normalise_observations
        return cls(*spaces, atari=False, hidden=hidden, normalised=normalised)

    @functools.cached_property
    def spaces(self) -> Spaces:
        if self.atari:
            pixels = gymnasium.spaces.Box(0, 255, OBSERVATION_SHAPE, np.uint8)
            return Spaces(pixels, rebuild(self.actions), flatten=False)
        return Spaces(rebuild(self.observations), rebuild(self.actions))

    @property
    def normalised_inputs(self) -> int:
        """How many inputs have running statistics: all or none."""
        return self.spaces.input_shape[0] if self.normalised else 0

    def shapes(self) -> list[list[tuple[int, ...]]]:
        """Return for each layer: weights [out, in, ...], bias, and any batch norm's scale and shift."""
        outputs = self.spaces.outputs
        if self.atari:
            body = [[shape, shape[:1], shape[:1], shape[:1]] for shape in ATARI_LAYERS]
            return [*body, [(outputs, ATARI_LAYERS[-1][0]), (outputs,)]]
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
            return f"the Atari network with {self.actions[1]} actions"
        widths = [*self.spaces.input_shape, *self.hidden, self.spaces.outputs]
        normalised = " with normalised observations" if self.normalised else ""
        return f"a {'-'.join(map(str, widths))} network{normalised} and {self.actions[0]} actions"


@dataclass(frozen=True, eq=False)
class Individual:
    """One network: a sample, a process's mean, or the best model.

    weights: [size] in float32.
    calibration: the data that it normalises by. On Atari that is the reference batch [B, 4, 84, 84], and
        otherwise the moments [3, normalised inputs] of a `RunningMeanStd`.
    """

    weights: Array
    calibration: Array


def pack_model(architecture: Architecture, individual: Individual) -> Tree:
    return {"architecture": json.dumps(asdict(architecture)), **vars(individual)}


def unpack_model(model: Tree) -> tuple[Architecture, Individual]:
    architecture = Architecture(**json.loads(model["architecture"]))
    return architecture, Individual(model["weights"], model["calibration"])
