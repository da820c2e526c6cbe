"""The line network in torch. A CPU hands its trunk to the kernels, which are several times as fast."""

from collections.abc import Mapping
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from hpcrl.gomoku.board.lines import SHAPES
from hpcrl.gomoku.board.shapes import DIRECTIONS
from hpcrl.gomoku.network.linenet import definition
from hpcrl.gomoku.network.linenet.compiled import NAMES, Trunk
from hpcrl.gomoku.network.linenet.definition import OTHER_STONE, OWN_STONE, REACH, STEPS
from hpcrl.gomoku.network.planes import stone_planes
from hpcrl.nn.optim import load_weights


class LineNetwork(nn.Module):
    rays: Tensor
    shape_by_code: Tensor

    def __init__(self, weights: Mapping[str, NDArray[Any]]) -> None:
        super().__init__()
        channels, planes = weights["stem.weight"].shape[:2]
        self.stem = nn.Conv2d(planes, channels, 1)
        self.lines = nn.ParameterDict(
            {name[6:]: torch.empty(weights[name].shape) for name in NAMES if name.startswith("lines.")}
        )
        self.policy = nn.Conv2d(channels, 1, 1)
        self.value_hidden = nn.Linear(2 * channels, len(weights["value_hidden.bias"]))
        self.value = nn.Linear(self.value_hidden.out_features, 1)
        self.register_buffer("rays", torch.tensor(definition.rays()), persistent=False)
        self.register_buffer(
            "shape_by_code", torch.tensor(definition.shape_by_code()).long(), persistent=False
        )
        load_weights(self, weights)

    def hidden_matrices(self) -> list[Tensor]:
        return [*(self.lines[name] for name in definition.MATRICES), self.value_hidden.weight]

    def forward(self, planes: Tensor) -> tuple[Tensor, Tensor]:
        """Return logits [B, A] and values [B] for planes [B, C, height, width]."""
        if planes.is_cpu and planes.dtype == torch.float32:
            logits, pooled = _ByKernels.apply(planes, *map(self.get_parameter, NAMES))
            logits, means, maxima = logits + self.policy.bias, pooled[:, 0] / logits.shape[1], pooled[:, 1]
        else:
            trunk = self._trunk(planes)
            logits, means, maxima = self.policy(trunk).flatten(1), trunk.mean((2, 3)), trunk.amax((2, 3))
        hidden = self.value_hidden(torch.cat([means, maxima], dim=1)).relu_()
        return logits, self.value(hidden).squeeze(1).tanh()

    def _trunk(self, planes: Tensor) -> Tensor:
        patterns, trunk = self._patterns(planes), self.stem(planes).relu().permute(0, 2, 3, 1)
        for number in range(len(self.lines["mix"])):
            block = {name: stacked[number] for name, stacked in self.lines.items()}
            projected = (trunk @ block["send"]).unsqueeze(3)
            messages = (
                projected + functional.embedding(patterns, block["sent"])
            ).relu()  # [B, h, w, 4, units]
            taps = torch.einsum("dkyx,ku->duyx", self.rays, block["loudness"]).flatten(0, 1).unsqueeze(1)
            image = messages.flatten(3).permute(0, 3, 1, 2)
            carried = functional.conv2d(image, taps, padding=REACH, groups=len(taps))
            carried = carried.permute(0, 2, 3, 1).unflatten(3, (4, -1))
            aggregated = (carried + functional.embedding(patterns, block["listening"])).relu().sum(3)
            inner = (trunk + aggregated @ block["receive"] + block["receive_bias"]).relu()
            trunk = (trunk + inner @ block["mix"] + block["mix_bias"]).relu()
        return trunk.permute(0, 3, 1, 2)

    def _patterns(self, planes: Tensor) -> Tensor:
        """Return [B, height, width, 4]. A GPU's convolutions would round the codes, so these are sums."""
        history, (height, width) = stone_planes(planes.shape[1]) // 2 - 1, planes.shape[2:]
        stones = (planes[:, : history + 1 : history] > 0).int()
        digits = (planes[:, 2 * history + 1, None] > 0) + stones - stones.flip(1)
        digits = functional.pad(digits, [REACH] * 4)
        codes = stones.new_zeros((len(DIRECTIONS), *stones.shape))
        for code, (dx, dy) in zip(codes, DIRECTIONS, strict=True):
            for place, step in enumerate(STEPS):
                shifted = digits.narrow(2, REACH + step * dy, height).narrow(3, REACH + step * dx, width)
                code.add_(shifted, alpha=3**place)
        ours, theirs = self.shape_by_code[codes].unbind(2)
        found = torch.where(stones[:, 1] > 0, OTHER_STONE + theirs, ours * SHAPES + theirs)
        return torch.where(stones[:, 0] > 0, OWN_STONE + ours, found).permute(1, 2, 3, 0)


class _ByKernels(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, planes: Tensor, *weights: Tensor) -> tuple[Tensor, Tensor]:
        arrays = {name: weight.detach().numpy() for name, weight in zip(NAMES, weights, strict=True)}
        trunk = Trunk(arrays, torch.get_num_threads())
        logits, pooled = trunk.evaluate(planes.numpy())
        context.kept = trunk, planes.numpy(), pooled
        return torch.from_numpy(logits), torch.tensor(pooled[: len(planes), :, : trunk.channels])

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        trunk, planes, pooled = context.kept
        found = trunk.gradients(planes, pooled, *(gradient.numpy() for gradient in gradients))
        return None, *map(torch.from_numpy, found)
