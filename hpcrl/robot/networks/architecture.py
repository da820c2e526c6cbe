"""The choice of SAC's networks and their sizes, and an untrained model that has them."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np

from hpcrl.envs.spaces import Spaces
from hpcrl.nn import encoders
from hpcrl.nn.arrays import Weights
from hpcrl.rl.learning.normaliser import initial_normalisation
from hpcrl.rl.model import Model
from hpcrl.runtime import seeds
from hpcrl.runtime.errors import UsageError

CRITICS = "critics.0", "critics.1"
RESIDUAL_LAYERS = "embed", "widen", "narrow", "head"


@dataclass(frozen=True)
class Architecture:
    """A model's `architecture`. The policy and both critics take the features of one encoder.

    A vector's features are its standardised numbers, and a picture has as many as the last hidden layer.
    """

    encoders: Sequence[str]  # One for each part of an observation. See `nn.encoders`.
    hidden: Sequence[int]  # The layers of the policy, and of plain critics.
    residual_width: int = 0  # Of critics with a residual block. 0 makes them plain.
    privileged: int = 0  # Inputs that only the critics have.
    own: str | None = None  # module:Class, for an encoder of the user's in place of `encoders`.
    method: str = "sac"

    @classmethod
    def of(cls, model: Model) -> "Architecture":
        architecture = cls(**model.architecture)
        if unknown := set(architecture.encoders) - set(encoders.NAMES):
            raise UsageError(f"the model has an encoder that this hpcrl does not know: {min(unknown)}.")
        return architecture

    @property
    def is_dense(self) -> bool:
        """Whether it is nothing but dense layers, and so can do without torch."""
        return list(self.encoders) == [encoders.DENSE]

    def layer_names(self, network: str) -> list[str]:
        """Return the names of the linear layers of the policy or of one of the CRITICS, in order."""
        if network in CRITICS and self.residual_width:
            return [f"{network}.{name}" for name in RESIDUAL_LAYERS]
        return [f"{network}.{2 * number}" for number in range(len(self.hidden) + 1)]

    def widths(self, network: str, features: int, actions: int) -> list[int]:
        """Return that network's inputs, and then each layer's outputs."""
        if network not in CRITICS:
            return [features, *self.hidden, 2 * actions]
        width = self.residual_width
        hidden = [width, 2 * width, width] if width else self.hidden
        return [features + self.privileged + actions, *hidden, 1]


def is_sac(model: Model) -> bool:
    return model.architecture.get("method") == "sac"


def new_model(
    spaces: Spaces, architecture: Architecture, seed: int, *, alpha: float, standardises: bool
) -> Model:
    """Return an untrained model, which the run's seed alone decides."""
    sizes = [0] * len(spaces.parts)
    if not architecture.own:
        sizes = encoders.normalisation_sizes(spaces.parts, architecture.encoders, standardises=standardises)
    normalisation = initial_normalisation(spaces.parts, sizes, standardises=standardises)
    model, rng = Model([spaces], asdict(architecture), {}, normalisation), seeds.stream(seed, "weights")
    if architecture.is_dense:
        arrays = model.arrays | _dense_weights(architecture, spaces, rng)
    else:
        from hpcrl.robot.networks.plain import initial_arrays

        arrays = initial_arrays(model, int(rng.integers(2**63)))
    return model.with_arrays(arrays | {"log_alpha": np.log([alpha], dtype=np.float32)})


def _dense_weights(architecture: Architecture, spaces: Spaces, rng: np.random.Generator) -> Weights:
    """Return weights that are uniform within 1 / sqrt(inputs), like those of torch's linear layers."""
    weights = {}
    for network in ("policy", *CRITICS):
        sizes = itertools.pairwise(architecture.widths(network, spaces.parts[0].size, spaces.outputs))
        for name, (inputs, outputs) in zip(architecture.layer_names(network), sizes, strict=True):
            bound = 1 / math.sqrt(inputs)
            weights[f"{name}.weight"] = rng.uniform(-bound, bound, (outputs, inputs)).astype(np.float32)
            weights[f"{name}.bias"] = rng.uniform(-bound, bound, outputs).astype(np.float32)
    return weights
