"""SAC's networks in plain torch: any encoders, or one of the user's own."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from hpcrl.envs.spaces import Spaces
from hpcrl.nn import devices, encoders
from hpcrl.nn.arrays import Weights
from hpcrl.nn.dense.kernels import NORM_EPSILON
from hpcrl.nn.encoders import inputs, layers
from hpcrl.nn.optim import torch_device, weights_of
from hpcrl.rl import own_network
from hpcrl.rl.inference import Inference, TorchInference
from hpcrl.rl.inference.device import DeviceInference
from hpcrl.rl.model import Model
from hpcrl.robot.networks.architecture import CRITICS, Architecture
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.heap import keep_freed_memory

CPU = torch.device("cpu")


class Actor(nn.Module):
    """The encoder and the policy. It maps encoded observations to means and log deviations [N, 2 * A]."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        architecture, spaces = Architecture.of(model), model.spaces
        self.spaces, self.is_own = spaces, bool(architecture.own)
        names = [encoders.DENSE] * len(spaces.parts) if architecture.own else architecture.encoders
        self.normalisation = inputs.Normalisation(spaces.parts, names, model.normalisation)
        self.encoder: nn.Module
        if architecture.own:
            self.encoder, self.width = _own_encoder(architecture.own, spaces)
        else:
            self.encoder = layers.Encoder(
                spaces.parts, names, hidden=[], activation="relu", picture_width=architecture.hidden[-1]
            )
            self.width = self.encoder.width
        self._vector_size = spaces.parts[0].size if names[0] == encoders.DENSE else 0
        self.policy = _plain(architecture.widths("policy", self.width, spaces.outputs))

    def features(self, parts: Sequence[Tensor]) -> Tensor:
        if self.is_own:
            return self.encoder(own_network.inputs(self.spaces, parts))
        features = self.encoder(self.normalisation(parts))
        if self._vector_size == self.width:
            return features
        # As in SAC-AE (Yarats et al. 2021, arXiv:1910.01741), so that pictures' features keep their size.
        vector, pictures = features[:, : self._vector_size], features[:, self._vector_size :]
        return torch.cat(
            [vector, functional.layer_norm(pictures, [self.width - self._vector_size]).tanh()], 1
        )

    def forward(self, observations: Tensor) -> tuple[Tensor]:
        return (self.policy(self.features(inputs.split(observations, self.spaces.parts))),)


class Network(Actor):
    """Also has the critics, which map features, privileged inputs and actions to values [N, 1]."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        architecture = Architecture.of(model)
        critic = _Residual if architecture.residual_width else _plain
        self.critics = nn.ModuleList(
            critic(architecture.widths(name, self.width, self.spaces.outputs)) for name in CRITICS
        )
        self.log_alpha = nn.Parameter(torch.zeros(1))


class _Residual(nn.Module):
    """One residual block between normalisations, in SimBa's layout (Lee et al. 2025, arXiv:2410.09754)."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        count, width, wide, _, outputs = widths
        self.embed, self.widen = nn.Linear(count, width), nn.Linear(width, wide)
        self.narrow, self.head = nn.Linear(wide, width), nn.Linear(width, outputs)

    def forward(self, rows: Tensor) -> Tensor:
        features = self.embed(rows)
        features = features + self.narrow(self.widen(_rms_norm(features)).relu())
        return self.head(_rms_norm(features))


def built(kind: type[Actor], model: Model, device: torch.device) -> Any:
    """Return a model's `Actor` or `Network` with its weights, in evaluation mode."""
    with torch.random.fork_rng(devices=[]):  # Building it draws from the caller's stream.
        network = kind(model)
    arrays = model.arrays
    if any(
        name not in arrays or arrays[name].shape != one.shape for name, one in network.state_dict().items()
    ):
        name = Architecture.of(model).own or "auto"
        raise UsageError(f"the model's weights do not fit model.name={name}. Has the class changed since?")
    load(network, arrays)
    return network.to(device).eval()


def load(network: nn.Module, arrays: Mapping[str, NDArray[Any]]) -> None:
    """Copy arrays in place, so that views of them, an optimiser's or a graph's, stay valid."""
    with torch.no_grad():
        for name, tensor in network.state_dict(keep_vars=True).items():
            tensor.copy_(torch.from_numpy(arrays[name]))


def initial_arrays(model: Model, seed: int) -> Weights:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return weights_of(Network(model))


def torch_acting(model: Model, device: str, threads: int | None) -> Inference:
    """Return the `Actor` as an `Inference`. Without `threads`, torch is left as it is."""
    if threads:
        keep_freed_memory()
    place = torch_device(device, threads) if threads else torch.device(device)
    actor = built(Actor, model, place)
    if devices.on_cpu(place):
        return TorchInference(actor)
    return DeviceInference(actor, place, capture=not actor.is_own)  # A graph may drop some of a user's code.


def _plain(widths: Sequence[int]) -> nn.Sequential:
    return layers.dense(widths[:-1], "relu").append(nn.Linear(widths[-2], widths[-1]))


def _rms_norm(features: Tensor) -> Tensor:
    return functional.rms_norm(features, [features.shape[1]], eps=NORM_EPSILON)


def _own_encoder(name: str, spaces: Spaces) -> tuple[nn.Module, int]:
    """Return a user's encoder, and the number of its features."""
    with own_network.blame(name, spaces), torch.no_grad():
        encoder = own_network.build(name, spaces).eval()
        features = encoder(own_network.inputs(spaces, own_network.blank_parts(spaces, CPU)))
    if not (isinstance(features, Tensor) and features.dtype == torch.float32 and features.shape[:-1] == (2,)):
        found = f"{features.dtype} {list(features.shape)}" if isinstance(features, Tensor) else None
        raise UsageError(
            f"for SAC, model.name={name} must return float32 features [N, F], and for N = 2 it returned "
            f"{found or type(features).__name__}."
        )
    return encoder, features.shape[1]
