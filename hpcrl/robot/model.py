"""What best.h5 and a checkpoint hold of a model: its spaces, its weights and any image encoder."""

from dataclasses import dataclass

import numpy as np

from hpcrl.envs.batch import Env
from hpcrl.envs.spaces import Spaces
from hpcrl.robot.config import RobotConfig
from hpcrl.robot.learning import normaliser, ppo, sac
from hpcrl.robot.learning.networks import Weights
from hpcrl.runtime import seeds
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.memory import require_memory
from hpcrl.runtime.store.storage import Tree

OPTIONAL = "log_alpha", "input.limit"


@dataclass(frozen=True)
class Model:
    spaces: Spaces
    weights: Weights
    encoder: Tree | None

    @classmethod
    def new(cls, env: Env, config: RobotConfig, encoder: Tree | None, privileged: int = 0) -> "Model":
        """Return an untrained model, the same on every rank. The config must be from `with_task_defaults`.

        SAC's critics have `privileged` inputs more than its policy.
        """
        spaces = Spaces.from_tree(Spaces.of(env).tree())  # This refuses those that a file cannot describe.
        inputs, name = spaces.input_shape[0], config.algorithm.name
        settings = getattr(config, name)
        hidden, batch = settings.hidden, settings.batch
        width = (config.sac.residual_width or 0) if name == "sac" else 0
        floats = np.dot([inputs, *hidden[:-1]], hidden) + (inputs + 4 * width) * width
        floats = floats * 24 + (inputs + sum(hidden) + 4 * width) * batch * 12
        require_memory(4 * float(floats), f"{name}.hidden={hidden} with {name}.batch={batch}", shared=True)
        rng = seeds.stream(config.run.seed, "weights")
        if name == "sac":
            weights = sac.initial_weights(inputs, spaces.outputs, hidden, rng, width, privileged)
        else:
            weights = ppo.initial_weights(inputs, spaces.outputs, hidden, rng)
        return cls(spaces, weights | normaliser.initial_weights(inputs, config), encoder)

    @classmethod
    def from_tree(cls, tree: Tree) -> "Model":
        return cls(Spaces.from_tree(tree), tree["weights"], tree["encoder"])

    def tree(self) -> Tree:
        return {**self.spaces.tree(), "weights": self.weights, "encoder": self.encoder}

    def require_shapes_of(self, other: "Model", *, source: str, fix: str) -> None:
        """Refuse to use this model, which is from `source`, in the place of one with other shapes."""
        self.spaces.require_same(other.spaces, source=source, fix=fix)
        if self._shapes() != other._shapes():
            raise UsageError(
                f"{source} has another algorithm.name, algorithm.recipe or other hidden layers, or with a "
                f"camera another sac.hindsight. {fix}"
            )

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: array.shape for name, array in self.weights.items() if name not in OPTIONAL}
