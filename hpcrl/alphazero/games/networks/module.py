"""The residual network, in torch: convolutions for a board, and dense layers for any other observation."""

import torch
from torch import Tensor, nn

from hpcrl.alphazero.games.networks.architecture import Architecture, Layer
from hpcrl.alphazero.snapshot import Snapshot
from hpcrl.nn import devices
from hpcrl.nn.optim import load_weights, torch_device
from hpcrl.rl.inference.device import DeviceInference


def _layer(layer: Layer) -> nn.Linear | nn.Conv2d:
    outputs, inputs, *kernel = layer.shape
    if not kernel:
        return nn.Linear(inputs, outputs)
    return nn.Conv2d(inputs, outputs, kernel[0], padding=kernel[0] // 2)


class ResidualBlock(nn.Module):
    """Two layers. Some also get a bias from the mean over the board (KataGo: Wu 2019, arXiv:1902.10565)."""

    def __init__(self, layers: dict[str, Layer], name: str) -> None:
        super().__init__()
        self.first, self.second = _layer(layers[f"{name}.first"]), _layer(layers[f"{name}.second"])
        self.pooled = _layer(layers[f"{name}.pooled"]) if f"{name}.pooled" in layers else None

    def forward(self, trunk: Tensor) -> Tensor:
        hidden = self.first(trunk)
        if self.pooled:
            hidden += self.pooled(trunk.permute(0, 2, 3, 1).flatten(1, 2).mean(1))[:, :, None, None]
        return self.second(hidden.relu_()).add_(trunk)


class PolicyValueNetwork(nn.Module):
    """It has no batch norm, so an update is the same on any number of ranks."""

    scale: Tensor
    exchange: Tensor

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__()
        architecture = self._architecture = Architecture(**snapshot.architecture)
        layers, blocks = architecture.layers(), range(architecture.blocks)
        for name, array in snapshot.normalisation.items():
            self.register_buffer(name, torch.tensor(array), persistent=False)
        # A corner is not like the centre.
        self.position_embedding = nn.Parameter(torch.empty(architecture.channels, *architecture.inputs[1:]))
        self.stem = _layer(layers["stem"])
        self.blocks = nn.Sequential(*(ResidualBlock(layers, f"blocks.{block}") for block in blocks))
        self.head, self.policy = _layer(layers["head"]), _layer(layers["policy"])
        self.point_policy = _layer(layers["point_policy"]) if architecture.point_actions else None
        self.value_hidden, self.value = _layer(layers["value_hidden"]), _layer(layers["value"])
        load_weights(self, snapshot.weights)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def hidden_matrices(self) -> list[Tensor]:
        return [weight for weight in self.blocks.parameters() if weight.ndim > 1]

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return logits [B, A] and the mover's values [B], for an `Encoder`'s inputs [B, ...]."""
        architecture, inputs = self._architecture, inputs.float() * self.scale
        if limit := architecture.linear_up_to:
            linear = inputs.clamp(-limit, limit)
            inputs = linear + inputs.sign() * (inputs - linear).abs().log1p()
        # Many games show the pieces by colour, and the first layer should tell the mover's own.
        if architecture.is_board:
            inputs = torch.where(inputs[:, :1] > 0, inputs, nn.functional.conv2d(inputs, self.exchange))
            inputs = inputs.contiguous(memory_format=torch.channels_last)
        else:
            inputs = torch.cat([inputs, inputs[:, 1:] * inputs[:, :1]], dim=1)
        trunk = devices.in_bfloat16(self.position_embedding, self._trunk, inputs)
        features = self.head(trunk).relu_().flatten(1)
        logits = self.policy(features)
        if self.point_policy:
            points = self.point_policy(trunk).flatten(1)
            logits = logits + nn.functional.pad(points, (0, architecture.actions - architecture.points))
        return logits, self.value(self.value_hidden(features).relu_()).squeeze(1).tanh()

    def _trunk(self, inputs: Tensor) -> Tensor:
        return self.blocks(self.stem(inputs) + self.position_embedding)


def device_inference(snapshot: Snapshot, device: str, threads: int) -> DeviceInference:
    place = torch_device(device, threads)
    return DeviceInference(PolicyValueNetwork(snapshot).to(place).requires_grad_(False), place)
