"""A network with its spaces: built by name, run on batches, and carried in messages and files."""

import functools
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from hpcrl.actor_critic.config import ActorCriticConfig
from hpcrl.actor_critic.games import Spaces
from hpcrl.actor_critic.naming import look_up
from hpcrl.actor_critic.networks import NETWORKS, Dense
from hpcrl.nn.heap import keep_freed_memory
from hpcrl.nn.optim import Weights, torch_device
from hpcrl.runtime import seeds
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.job import Job
from hpcrl.runtime.store.models import read_model
from hpcrl.runtime.store.storage import Tree

_DEVICE_ERRORS = "CUDA error|CUBLAS_STATUS|CUDNN_STATUS"  # torch raises these as plain RuntimeErrors.


class Model:
    """The network starts in evaluation mode, so an action never depends on the other games of its batch."""

    def __init__(self, name: str, spaces: Spaces, device: torch.device, *, may_import: bool = True) -> None:
        build = look_up("model.name", name, NETWORKS, may_import=may_import)
        if name not in NETWORKS and not (isinstance(build, type) and issubclass(build, torch.nn.Module)):
            raise UsageError(f"model.name={name} must be a subclass of torch.nn.Module.")
        self.name, self.spaces, self.device = name, spaces, device
        self._dtype = spaces.observation.dtype
        try:
            self.network: torch.nn.Module = build(spaces.observation, spaces.action).to(device).eval()
            self._check_outputs()
        except (TypeError, RuntimeError) as error:
            if isinstance(error, torch.OutOfMemoryError) or re.search(_DEVICE_ERRORS, str(error)):
                raise  # No fault of the model's, and perhaps over by the next start.
            raise UsageError(
                f"model.name={name} fails on {spaces}: {error}. It is built as "
                "Model(observation_space, action_space), and called on a batch of observations."
            ) from error
        self._tensors = self.network.state_dict(keep_vars=True)

    def tensor(self, observations: NDArray[Any]) -> torch.Tensor:
        return torch.from_numpy(np.ascontiguousarray(observations, self._dtype)).to(self.device)

    def logits(self, observations: NDArray[Any]) -> NDArray[np.float32]:
        if self._numpy_policy:
            return self._numpy_policy(np.asarray(observations, self._dtype))
        with torch.inference_mode():
            return self.network(self.tensor(observations))[0].cpu().numpy()

    def greedy_actions(self, observations: NDArray[Any]) -> NDArray[np.int64]:
        return self.logits(observations).argmax(1) + self.spaces.action.start

    def weights(self) -> Weights:
        """Return parameters and buffers. On a CPU they are views, which the next update changes."""
        return {name: tensor.numpy(force=True) for name, tensor in self._tensors.items()}

    def set_weights(self, weights: Weights) -> None:
        for name, tensor in self._tensors.items():
            tensor.detach().copy_(torch.from_numpy(weights[name]))

    def tree(self) -> Tree:
        weights = {name: array.copy() for name, array in self.weights().items()}
        return {"spaces": self.spaces.tree(), "weights": weights}

    def restore(self, tree: Tree, *, source: str, fix: str) -> None:
        Spaces.from_tree(tree["spaces"]).require_same(self.spaces, source=source, fix=fix)
        saved = {name: array.shape for name, array in tree["weights"].items()}
        if saved != {name: tuple(tensor.shape) for name, tensor in self._tensors.items()}:
            raise UsageError(f"the weights in {source} do not fit model.name={self.name}. {fix}")
        self.set_weights(tree["weights"])

    @functools.cached_property  # Late, since an optimiser moves the weights.
    def _numpy_policy(self) -> Callable[[NDArray[Any]], NDArray[np.float32]] | None:
        return (
            self.network.numpy_policy() if type(self.network) is Dense and self.device.type == "cpu" else None
        )

    def _check_outputs(self) -> None:
        with torch.no_grad():
            outputs = self.network(self.tensor(np.zeros((2, *self.spaces.observation.shape))))
        actions = int(self.spaces.action.n)
        shapes = (
            [list(getattr(part, "shape", ())) for part in outputs] if isinstance(outputs, tuple) else None
        )
        if shapes != [[2, actions], [2]]:
            raise UsageError(
                f"model.name={self.name} must return a pair of logits [N, {actions}] and values [N], and for "
                f"N = 2 it returned {shapes or type(outputs).__name__}."
            )


def starting_model(job: Job, config: ActorCriticConfig, spaces: Spaces) -> Model:
    """Return the same model on every rank: the checkpoint's, that of run.init_from, or a new one."""
    keep_freed_memory()
    torch.manual_seed(int(seeds.stream(config.run.seed, "weights").integers(2**63)))
    model = Model(config.model.name, spaces, torch_device(job.device, job.threads))
    torch.manual_seed(int(job.random_stream("torch").integers(2**63)))  # For a user's dropout or noise.
    if saved := job.saved("trainer"):
        model.restore(saved[0]["model"], source=config.run.dir, fix="Undo the change, or use a new run.dir.")
    elif source := config.run.init_from:
        tree = read_model(source, "actor_critic").model
        model.restore(tree, source=f"run.init_from={source}", fix="Use the same env.id and model.name.")
    return model
