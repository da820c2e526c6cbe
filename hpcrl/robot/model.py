"""What best.h5 and a checkpoint hold of a model: its spaces, its weights and any image encoder."""

from dataclasses import dataclass

import numpy as np

from hpcrl.envs.batch import Env
from hpcrl.envs.spaces import Spaces
from hpcrl.robot.config import RobotConfig
from hpcrl.robot.learning import ppo, sac
from hpcrl.robot.learning.networks import Weights
from hpcrl.robot.policy import standardisation
from hpcrl.runtime import seeds
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.memory import require_memory
from hpcrl.runtime.store.storage import Tree


@dataclass(frozen=True)
class Model:
    spaces: Spaces
    weights: Weights
    encoder: Tree | None

    @classmethod
    def new(cls, env: Env, config: RobotConfig, encoder: Tree | None) -> "Model":
        """Return an untrained model, the same on every rank. The config must be from `with_task_defaults`."""
        spaces = Spaces.from_tree(Spaces.of(env).tree())  # This refuses those that a file cannot describe.
        inputs, name = spaces.input_shape[0], config.algorithm.name
        settings = getattr(config, name)
        hidden, batch = settings.hidden, settings.batch
        floats = np.dot([inputs, *hidden[:-1]], hidden) * 24 + (inputs + sum(hidden)) * batch * 12
        require_memory(4 * float(floats), f"{name}.hidden={hidden} with {name}.batch={batch}", shared=True)
        initial_weights = sac.initial_weights if name == "sac" else ppo.initial_weights
        weights = initial_weights(inputs, spaces.outputs, hidden, seeds.stream(config.run.seed, "weights"))
        return cls(spaces, weights | standardisation(np.empty((0, inputs), np.float32)), encoder)

    @classmethod
    def from_tree(cls, tree: Tree) -> "Model":
        return cls(Spaces.from_tree(tree), tree["weights"], tree["encoder"])

    def tree(self) -> Tree:
        return {**self.spaces.tree(), "weights": self.weights, "encoder": self.encoder}

    def require_shapes_of(self, other: "Model", *, source: str, fix: str) -> None:
        """Refuse to use this model, which is from `source`, in the place of one with other shapes."""
        self.spaces.require_same(other.spaces, source=source, fix=fix)
        if self._shapes() != other._shapes():
            raise UsageError(f"{source} has another algorithm.name or other hidden layers. {fix}")

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: array.shape for name, array in self.weights.items() if name != "log_alpha"}
