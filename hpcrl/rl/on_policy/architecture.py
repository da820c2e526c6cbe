"""The choice of a network and its sizes, and an untrained model that has them."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace

import numpy as np

from hpcrl.envs.spaces import Spaces
from hpcrl.nn import encoders
from hpcrl.nn.arrays import Weights
from hpcrl.rl.learning.normaliser import initial_normalisation
from hpcrl.rl.model import Earlier, Model
from hpcrl.runtime import seeds
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.memory import require_memory

# A nearly uniform policy. Values of zero leave it so until a reward comes: random ones would not.
POLICY_GAIN, VALUE_GAIN = 0.01, 0.0


@dataclass(frozen=True)
class Architecture:
    """A model's `architecture`. Each part of an observation has an encoder, and several share a layer."""

    encoders: Sequence[str] = field(default_factory=list)  # See `nn.encoders`.
    hidden: Sequence[int] = field(default_factory=list)  # The layers of a dense encoder.
    activation: str = "tanh"  # Of those.
    width: int = 0  # The features of a picture, and of the layer that several parts share.
    has_value_trunk: bool = False  # The value has a dense encoder of its own.
    memory: bool = False
    normalised: bool = False  # Observations are standardised by the run's statistics.
    state_size: int = 0  # The last so many inputs are seen by the value's trunk alone.
    own: str | None = None  # module:Class, for a network of the user's in place of all that.

    @classmethod
    def of(cls, model: Model) -> "Architecture":
        architecture = cls(**model.architecture)
        if unknown := set(architecture.encoders) - set(encoders.NAMES):
            raise UsageError(f"the model has an encoder that this hpcrl does not know: {min(unknown)}.")
        return architecture

    @property
    def is_dense(self) -> bool:
        """Whether it is nothing but dense layers, and so can do without torch."""
        return list(self.encoders) == [encoders.DENSE] and not self.memory

    def dense_layers(self, spaces: Spaces) -> list[list[tuple[str, int]]]:
        """Return a dense network as chains of layers, each with its name and width. Values come last."""

        def chain(trunk: str, head: str, outputs: int) -> list[tuple[str, int]]:
            hidden = [(f"{trunk}.parts.0.{2 * number}", width) for number, width in enumerate(self.hidden)]
            return [*hidden, (head, outputs)]

        if self.has_value_trunk:
            return [chain("trunk", "policy", spaces.outputs), chain("value_trunk", "value", 1)]
        return [chain("trunk", "heads", spaces.outputs + 1)]


def new_model(
    spaces: Spaces, architecture: Architecture, seed: int, *, subtracts_mean: bool = False
) -> Model:
    """Return an untrained model, which the run's seed alone decides. See `encoders.normalisation_sizes`."""
    spaces = Spaces.from_tree(spaces.tree())  # As a loaded model will have them.
    sizes = [0] * len(spaces.parts)
    if not architecture.own:
        standardises = architecture.normalised
        sizes = encoders.normalisation_sizes(
            spaces.parts, architecture.encoders, standardises=standardises, subtracts_mean=subtracts_mean
        )
    normalisation = initial_normalisation(spaces.parts, sizes, standardises=architecture.normalised)
    model, rng = Model([spaces], asdict(architecture), {}, normalisation), seeds.stream(seed, "weights")
    if architecture.is_dense:
        return model.with_arrays(model.arrays | _dense_weights(architecture, spaces, rng))
    from hpcrl.rl.on_policy.networks.plain import initial_arrays

    return model.with_arrays(initial_arrays(model, int(rng.integers(2**63))))


def fitting_model(earlier: Earlier, spaces: Spaces) -> Model:
    """Return an earlier model for a run in these spaces, or refuse it."""
    model = earlier.model
    model.spaces.require_same(spaces, source=earlier.source, fix=earlier.fix)
    if not earlier.is_pretrained:
        spaces = replace(model.spaces, masked=model.spaces.masked or spaces.masked)
    return replace(model, tasks=[Spaces.from_tree(spaces.tree())], notes={})


def _dense_weights(architecture: Architecture, spaces: Spaces, rng: np.random.Generator) -> Weights:
    """Return orthogonal weights and zero biases."""
    widths = [spaces.parts[0].size, *architecture.hidden, spaces.outputs]
    require_memory(64 * sum(map(math.prod, itertools.pairwise(widths))), f"dense layers of {widths[1:-1]}")
    weights = {"log_std": np.zeros(spaces.layout.numbers, np.float32)} if spaces.layout.numbers else {}
    for chain in architecture.dense_layers(spaces):
        inputs = spaces.parts[0].size - (0 if chain[-1][0] == "value" else architecture.state_size)
        for name, outputs in chain:
            gains = np.full((outputs, 1), POLICY_GAIN if name == chain[-1][0] else math.sqrt(2))
            if name in ("value", "heads"):
                gains[-1] = VALUE_GAIN
            if spaces.layout.mask_size:  # Choices are learnt sooner with rows this long, and gaits later.
                gains *= math.sqrt(max(1, outputs / inputs))
            weights[f"{name}.weight"] = (gains * _orthogonal(outputs, inputs, rng)).astype(
                np.float32, order="C"
            )
            weights[f"{name}.bias"], inputs = np.zeros(outputs, np.float32), outputs
    return weights


def _orthogonal(rows: int, columns: int, rng: np.random.Generator) -> np.ndarray:
    """Return a random orthogonal matrix."""
    basis, triangle = np.linalg.qr(rng.standard_normal((max(rows, columns), min(rows, columns))))
    basis *= np.sign(np.diag(triangle))
    return basis if rows >= columns else basis.T
