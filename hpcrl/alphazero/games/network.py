"""The residual network, in torch: convolutions for a board, and dense layers for any other observation."""

import torch
from torch import Tensor, nn

from hpcrl.alphazero.games.weights import Sizes
from hpcrl.nn import devices
from hpcrl.nn.optim import load_weights, torch_device
from hpcrl.rl.inference import Weights
from hpcrl.rl.inference.device import DeviceInference


def _layer(weights: Weights, name: str) -> nn.Linear | nn.Conv2d:
    outputs, inputs, *kernel = weights[f"{name}.weight"].shape
    if not kernel:
        return nn.Linear(inputs, outputs)
    return nn.Conv2d(inputs, outputs, kernel[0], padding=kernel[0] // 2)


class ResidualBlock(nn.Module):
    """Some also tell every point of a board the mean of all (KataGo: Wu 2019, arXiv:1902.10565)."""

    def __init__(self, weights: Weights, name: str) -> None:
        super().__init__()
        self.first, self.second = _layer(weights, f"{name}.first"), _layer(weights, f"{name}.second")
        self.pooled = _layer(weights, f"{name}.pooled") if f"{name}.pooled.weight" in weights else None

    def forward(self, trunk: Tensor) -> Tensor:
        hidden = self.first(trunk)
        if self.pooled:
            hidden += self.pooled(trunk.permute(0, 2, 3, 1).flatten(1, 2).mean(1))[:, :, None, None]
        return self.second(hidden.relu_()).add_(trunk)


class PolicyValueNetwork(nn.Module):
    """Its shape follows from its weights. It has no batch norm, so an update is the same on any ranks."""

    scale: Tensor
    exchange: Tensor
    linear_up_to: Tensor

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        for name in ("scale", "exchange", "linear_up_to"):
            if name in weights:
                self.register_buffer(name, torch.empty(weights[name].shape))
        self.places = nn.Parameter(torch.empty(weights["places"].shape))  # A corner is not like the centre.
        self.stem = _layer(weights, "stem")
        blocks = range(Sizes.of(weights).blocks)
        self.blocks = nn.Sequential(*(ResidualBlock(weights, f"blocks.{block}") for block in blocks))
        self.head, self.policy = _layer(weights, "head"), _layer(weights, "policy")
        self.point_policy = _layer(weights, "point_policy") if "point_policy.weight" in weights else None
        self.value_hidden, self.value = _layer(weights, "value_hidden"), _layer(weights, "value")
        load_weights(self, weights)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def hidden_matrices(self) -> list[Tensor]:
        return [weight for weight in self.blocks.parameters() if weight.ndim > 1]

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return logits [B, A] and the mover's values [B], for an `Encoder`'s inputs [B, ...]."""
        inputs = inputs.float() * self.scale
        if hasattr(self, "linear_up_to"):
            linear = inputs.clamp(-self.linear_up_to, self.linear_up_to)
            inputs = linear + inputs.sign() * (inputs - linear).abs().log1p()
        # Many games show the pieces by colour, and the first layer should tell the mover's own.
        if inputs.ndim == 4:
            inputs = torch.where(inputs[:, :1] > 0, inputs, nn.functional.conv2d(inputs, self.exchange))
            inputs = inputs.contiguous(memory_format=torch.channels_last)
        else:
            inputs = torch.cat([inputs, inputs[:, 1:] * inputs[:, :1]], dim=1)
        trunk = devices.in_bfloat16(self.places, self._trunk, inputs)
        features = self.head(trunk).relu_().flatten(1)
        logits = self.policy(features)
        if self.point_policy:
            points = self.point_policy(trunk).flatten(1)
            logits = logits + nn.functional.pad(points, (0, len(self.policy.weight) - self.scale[0].numel()))
        return logits, self.value(self.value_hidden(features).relu_()).squeeze(1).tanh()

    def _trunk(self, inputs: Tensor) -> Tensor:
        return self.blocks(self.stem(inputs) + self.places)


def device_inference(weights: Weights, device: str, threads: int) -> DeviceInference:
    place = torch_device(device, threads)
    return DeviceInference(PolicyValueNetwork(weights).to(place).requires_grad_(False), place)
