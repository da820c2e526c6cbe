"""The networks, in torch. They have no batch norm, so an update is the same on any number of ranks."""

import torch
from torch import Tensor, nn

from hpcrl.alphazero.snapshot import Snapshot
from hpcrl.gomoku.networks.architecture import VALUE_UNITS, Architecture
from hpcrl.gomoku.networks.linenet.module import LineNetwork
from hpcrl.nn import devices
from hpcrl.nn.optim import load_weights, torch_device
from hpcrl.rl.inference.device import DeviceInference


class ResidualBlock(nn.Module):
    def __init__(self, channels: int, dilation: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(channels, channels, 3, padding=dilation, dilation=dilation)
        self.second = nn.Conv2d(channels, channels, 3, padding=1)

    def forward(self, trunk: Tensor) -> Tensor:
        return self.second(self.first(trunk).relu_()).add_(trunk).relu_()


class ConvolutionalNetwork(nn.Module):
    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__()
        architecture = Architecture(**snapshot.architecture)
        channels, side = architecture.channels, architecture.stem_size
        self.stem = nn.Conv2d(architecture.planes.total, channels, side, padding=side // 2)
        blocks = (ResidualBlock(channels, architecture.dilation) for _ in range(architecture.blocks))
        self.blocks = nn.Sequential(*blocks)
        self.policy = nn.Conv2d(channels, 1, 1)
        self.value_hidden = nn.Linear(2 * channels, VALUE_UNITS)
        self.value = nn.Linear(VALUE_UNITS, 1)
        load_weights(self, snapshot.weights)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def hidden_matrices(self) -> list[Tensor]:
        return [weight for weight in self.blocks.parameters() if weight.ndim > 1]

    def forward(self, planes: Tensor) -> tuple[Tensor, Tensor]:
        """Return logits [B, A] and values [B] for planes [B, C, height, width]."""
        planes = planes.to(self.stem.weight.dtype).contiguous(memory_format=torch.channels_last)
        trunk = devices.in_bfloat16(self.stem.weight, lambda: self.blocks(self.stem(planes).relu_()))
        points = trunk.permute(0, 2, 3, 1).flatten(1, 2)  # [B, A, C], without a copy.
        assert self.policy.bias is not None
        logits = points @ self.policy.weight.flatten() + self.policy.bias
        pooled = points.sum(1) / points.shape[1], points.max(1).values  # These have the cheapest gradients.
        hidden = self.value_hidden(torch.cat(pooled, dim=1)).relu_()
        return logits, self.value(hidden).squeeze(1).tanh()


def torch_network(snapshot: Snapshot) -> LineNetwork | ConvolutionalNetwork:
    return LineNetwork(snapshot) if snapshot.architecture["lines"] else ConvolutionalNetwork(snapshot)


class HalfInference(DeviceInference):
    def __init__(self, snapshot: Snapshot, device: str, threads: int) -> None:
        place = torch_device(device, threads)
        super().__init__(torch_network(snapshot).to(place).half().requires_grad_(False), place)
        self.planes = Architecture(**snapshot.architecture).planes
