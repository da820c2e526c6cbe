"""What a policy is made of: an architecture, a flat vector of weights, and a calibration."""

import itertools
import json
import math
from dataclasses import asdict, dataclass
from typing import Any

from gymnasium.spaces import flatdim
from numpy.typing import NDArray

from hpcrl.envs import spaces
from hpcrl.runtime.store.storage import Tree

Array = NDArray[Any]

ATARI_LAYERS = (32, 4, 8, 8), (64, 32, 4, 4), (64, 64, 3, 3), (512, 3136)


@dataclass(frozen=True)
class Architecture:
    observations: list[Any]  # Both spaces as `spaces.describe` gives them, so that acting needs no task.
    actions: list[Any]
    atari: bool
    hidden: list[int]
    normalised: bool

    @property
    def inputs(self) -> int:
        return flatdim(spaces.rebuild(self.observations))

    def shapes(self) -> list[list[tuple[int, ...]]]:
        """Return for each layer: weights [out, in, ...], bias, and any batch norm's scale and shift."""
        outputs = flatdim(spaces.rebuild(self.actions))
        if self.atari:
            body: list[list[tuple[int, ...]]] = [[shape, *[shape[:1]] * 3] for shape in ATARI_LAYERS]
            return [*body, [(outputs, ATARI_LAYERS[-1][0]), (outputs,)]]
        widths = itertools.pairwise([self.inputs, *self.hidden, outputs])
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
        widths = [self.inputs, *(layer[0][0] for layer in self.shapes())]
        normalised = " with normalised observations" if self.normalised else ""
        return f"a {'-'.join(map(str, widths))} network{normalised} and {self.actions[0]} actions"


@dataclass(frozen=True, eq=False)
class Policy:
    """weights: [size] in float32.

    calibration: the data that the network standardises by. On Atari it is the reference batch
    [B, 4, 84, 84]. Otherwise it is the count, sum and sum of squares [3, inputs] of the observations so
    far, or [3, 0] if they are not normalised.
    """

    weights: Array
    calibration: Array


def pack_model(architecture: Architecture, policy: Policy) -> Tree:
    return {"architecture": json.dumps(asdict(architecture)), **vars(policy)}


def unpack_model(model: Tree) -> tuple[Architecture, Policy]:
    return Architecture(**json.loads(model["architecture"])), Policy(model["weights"], model["calibration"])
