"""A network with its spaces: built by name, checked, and saved in and restored from files."""

import re
from dataclasses import asdict

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete

from hpcrl.actor_critic.architecture import Architecture
from hpcrl.actor_critic.config import ActorCriticConfig, ModelSettings
from hpcrl.actor_critic.networks.builtin import NETWORKS, Dense, DenseInference
from hpcrl.actor_critic.networks.memory import RecurrentInference
from hpcrl.envs.spaces import Spaces
from hpcrl.nn import devices
from hpcrl.nn.optim import Weights, torch_device, weights_of
from hpcrl.rl.inference import TorchInference
from hpcrl.rl.inference.device import DeviceInference
from hpcrl.rl.lookup import look_up
from hpcrl.runtime import seeds
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.heap import keep_freed_memory
from hpcrl.runtime.job import Job
from hpcrl.runtime.store.models import read_model
from hpcrl.runtime.store.storage import Tree

REWARD_SCALE = "hpcrl.reward_scale"  # Among the weights: what the values' rewards were multiplied by.
_DEVICE_ERRORS = "CUDA error|CUBLAS_STATUS|CUDNN_STATUS"  # torch raises these as plain RuntimeErrors.


class Model:
    """A network, and the `inference` that runs it and loads its weights.

    It starts in evaluation mode, so that an action never depends on the rest of its batch.
    """

    def __init__(self, architecture: Architecture, spaces: Spaces, device: torch.device) -> None:
        name = architecture.name
        build = look_up("model.name", name, {"auto": None, **NETWORKS})
        self.is_built_in = name in NETWORKS  # A user's code may do things that a CUDA graph would drop.
        if not self.is_built_in and not (isinstance(build, type) and issubclass(build, torch.nn.Module)):
            raise UsageError(f"model.name={name} must be a subclass of torch.nn.Module.")
        self.name, self.architecture, self.device = name, architecture, device
        self.spaces = spaces_from_tree(_spaces_tree(spaces))  # As a loaded model will have them.
        self.reward_scale = np.ones(1, np.float32)
        try:
            sizes = [architecture] if self.is_built_in else []
            self.network: torch.nn.Module = build(self.spaces.observation, self.spaces.action, *sizes)
            self.network.to(device).eval()
            self._check_outputs()
        except (TypeError, RuntimeError) as error:
            if isinstance(error, torch.OutOfMemoryError) or re.search(_DEVICE_ERRORS, str(error)):
                raise  # No fault of the model's, and perhaps over by the next start.
            raise UsageError(
                f"model.name={name} fails on {spaces_text(spaces)}: {error}. It is built as "
                "Model(observation_space, action_space), and called on a batch of observations."
            ) from error
        self._tensors = self.network.state_dict(keep_vars=True)
        self.inference: TorchInference
        if architecture.memory:
            self.inference = RecurrentInference(self.network)
        elif devices.on_cpu(device):
            self.inference = (DenseInference if type(self.network) is Dense else TorchInference)(self.network)
        else:
            self.inference = DeviceInference(self.network, device, capture=self.is_built_in)

    def example_inputs(self) -> dict[str, torch.Tensor]:
        """Return the network's arguments for two blank observations."""
        blank = np.zeros((2, *self.spaces.input_shape), self.spaces.input_type)
        inputs = {"observations": torch.from_numpy(blank).to(self.device)}
        if self.architecture.memory:
            inputs["memory"] = torch.zeros(2, self.network.memory.width, device=self.device)  # type: ignore
        return inputs

    def weights(self) -> Weights:
        """Return parameters and buffers. On a CPU they are views, which the next update changes."""
        weights = {name: tensor.numpy(force=True) for name, tensor in self._tensors.items()}
        return weights | {REWARD_SCALE: self.reward_scale}

    def tree(self) -> Tree:
        weights = weights_of(self.network) | {REWARD_SCALE: self.reward_scale.copy()}
        return {
            "spaces": _spaces_tree(self.spaces),
            "architecture": asdict(self.architecture),
            "weights": weights,
        }

    def restore(self, tree: Tree, *, source: str, fix: str) -> None:
        """Load a `tree()`. If it does not fit, the error names its `source` and ends with `fix`."""
        require_same_spaces(spaces_from_tree(tree["spaces"]), self.spaces, source=source, fix=fix)
        saved = {name: array.shape for name, array in tree["weights"].items() if name != REWARD_SCALE}
        if saved != {name: tuple(tensor.shape) for name, tensor in self._tensors.items()}:
            raise UsageError(f"the weights in {source} do not fit model.name={self.name}. {fix}")
        self.inference.load(tree["weights"])
        self.reward_scale[:] = tree["weights"].get(REWARD_SCALE, 1)

    def _check_outputs(self) -> None:
        with torch.no_grad():
            outputs = self.network(*self.example_inputs().values())
        shapes = None
        if isinstance(outputs, tuple):
            shapes = [list(getattr(part, "shape", ())) for part in outputs]
        actions = self.spaces.outputs
        if shapes != [[2, actions], [2]] and not self.is_built_in:
            raise UsageError(
                f"model.name={self.name} must return a pair of logits [N, {actions}] and values [N], and for "
                f"N = 2 it returned {shapes or type(outputs).__name__}."
            )


def starting_model(job: Job, config: ActorCriticConfig, spaces: Spaces) -> Model:
    """Return the same model on every rank: the checkpoint's, that of run.init_from, or a new one."""
    keep_freed_memory()
    torch.manual_seed(int(seeds.stream(config.run.seed, "weights").integers(2**63)))
    earlier, source, fix = None, config.run.dir, "Undo the change, or use a new run.dir."
    architecture = Architecture.of(config.model, spaces)
    if saved := job.saved("trainer"):
        earlier = saved[0]["model"]
        architecture = saved_architecture(earlier, config.model.name)
    elif config.run.init_from:
        pretrained = read_model(config.run.init_from, "actor_critic")
        earlier, source = pretrained.model, f"run.init_from={config.run.init_from}"
        fix = "Use the same env.id, env.drop and model.name."
        theirs = saved_architecture(earlier, pretrained.settings["model"]["name"])
        if _agrees(config.model, theirs):  # Or else its weights will not fit, which is reported.
            architecture = theirs
    model = Model(architecture, spaces, torch_device(job.device, job.threads))
    torch.manual_seed(int(job.random_stream("torch").integers(2**63)))  # For a user's dropout or noise.
    if earlier:
        model.restore(earlier, source=source, fix=fix)
    return model


def saved_architecture(tree: Tree, name: str) -> Architecture:
    """Return the architecture of a `Model.tree()` that was trained with this `model.name`."""
    if ":" in name or "architecture" not in tree:  # Only a setting may name a user's class.
        return Architecture.of_format_1(name, spaces_from_tree(tree["spaces"]))
    architecture = Architecture(**tree["architecture"])
    if architecture.name not in NETWORKS:
        raise UsageError(f"the model has a network that this hpcrl does not know: {architecture.name}.")
    return architecture


def _agrees(settings: ModelSettings, architecture: Architecture) -> bool:
    is_named = settings.name == architecture.name or (
        settings.name == "auto" and architecture.name in NETWORKS
    )
    has_memory = settings.memory != "none"
    return is_named and settings.width in (None, architecture.width) and has_memory == architecture.memory


def spaces_text(spaces: Spaces) -> str:
    """Describe all of the spaces that weights depend on."""
    dtype = np.dtype(spaces.input_type)
    return f"{dtype} observations {list(spaces.input_shape)} and {spaces.outputs} actions"


def require_same_spaces(trained: Spaces, found: Spaces, *, source: str, fix: str) -> None:
    old, new = spaces_text(trained), spaces_text(found)
    if old != new:
        raise UsageError(f"{source} was trained on {old}, and this environment has {new}. {fix}")


def spaces_from_tree(tree: Tree) -> Spaces:
    observation = Box(tree["low"], tree["high"], dtype=tree["low"].dtype)
    return Spaces(observation, Discrete(tree["actions"], start=tree["first_action"]), flatten=False)


def _spaces_tree(spaces: Spaces) -> Tree:
    """Return the spaces as files hold them: unlike `Spaces.tree`, with the bounds that networks scale by."""
    observation, action = spaces.observation, spaces.action
    assert isinstance(observation, Box) and isinstance(action, Discrete)
    with np.errstate(over="ignore"):
        low, high = observation.low.astype(spaces.input_type), observation.high.astype(spaces.input_type)
    return {"low": low, "high": high, "actions": int(action.n), "first_action": int(action.start)}
