"""The torch network as an `Inference`: one input, and the outputs that choose an action."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from hpcrl.nn import devices
from hpcrl.nn.encoders.inputs import from_bytes
from hpcrl.nn.encoders.layers import Encoder
from hpcrl.nn.optim import torch_device
from hpcrl.rl.inference import Future, TorchInference
from hpcrl.rl.inference.device import DeviceInference
from hpcrl.rl.model import Model
from hpcrl.rl.on_policy.networks.plain import Network, Own, build_network
from hpcrl.runtime.heap import keep_freed_memory


class TorchActing:
    """Its outputs are the policy's, the `log_std`, and any next memory. See `policy.with_memory`.

    for_training: pictures are encoded in the trainer's precision, which may be lower and faster.
    """

    def __init__(self, model: Model, device: str, threads: int | None, *, for_training: bool = False) -> None:
        if threads:
            keep_freed_memory()
        place = torch_device(device, threads) if threads else torch.device(device)
        self._network = build_network(model, place)
        for module in self._network.modules():
            if isinstance(module, Encoder):
                module.training = for_training  # Its own flag alone: a batch norm stays as it is.
        acting, is_built_in = _Acting(self._network), not isinstance(self._network, Own)
        # A user's code may do things that a CUDA graph would drop.
        self._inference = (
            TorchInference(acting)
            if devices.on_cpu(place)
            else DeviceInference(acting, place, capture=is_built_in)
        )

    def submit(self, inputs: NDArray[Any]) -> Future:
        return self._inference.submit(inputs)

    def load(self, weights: Mapping[str, NDArray[Any]]) -> None:
        self._network.load(weights)


class _Acting(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, inputs: Tensor) -> tuple[Tensor, ...]:
        network, spaces, memory = self.network, self.network.spaces, None
        if size := 4 * network.memory_width:
            memory = from_bytes(inputs[:, :size], has_bytes=False)
            inputs = from_bytes(inputs[:, size:], spaces.input_type is np.uint8).view(-1, *spaces.input_shape)
        outputs, _, *next_memory = network(inputs, memory)
        log_std = (
            outputs[:, :0] if network.log_std is None else network.log_std.detach().expand(len(outputs), -1)
        )
        return outputs, log_std, *next_memory
