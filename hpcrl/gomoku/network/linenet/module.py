"""The line network in plain torch. A CPU hands its work to the kernels, and a GPU its blocks to `sparse`."""

from collections.abc import Mapping
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from hpcrl.alphazero.batches import Batch
from hpcrl.gomoku.board.lines import SHAPES
from hpcrl.gomoku.board.shapes import DIRECTIONS
from hpcrl.gomoku.network.linenet import definition, sparse
from hpcrl.gomoku.network.linenet.backward import Targets
from hpcrl.gomoku.network.linenet.compiled import NAMES, LineInference
from hpcrl.gomoku.network.linenet.definition import REACH, STEPS, STRENGTH_UNIT
from hpcrl.gomoku.network.planes import LINE_PLANES, OTHER_STONE, OWN_STONE, stone_planes
from hpcrl.nn import devices
from hpcrl.nn.graphs import padded_size
from hpcrl.nn.optim import load_weights

SHORTEST_LIST = 2048  # Of chosen points. A GPU takes as long for fewer.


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
        self._points, self._leak = definition.points_of(weights), definition.leak_of(weights)
        if self._points:
            self.other_points = nn.Parameter(torch.empty(2))
            self.register_buffer("points", torch.empty(1))
        load_weights(self, weights)

    def hidden_matrices(self) -> list[Tensor]:
        return [*(self.lines[name] for name in definition.MATRICES), self.value_hidden.weight]

    def static_sizes(self, planes: Tensor) -> tuple[int]:
        """Return the `room` that `forward` needs for these planes, which may still be on the host."""
        if not self._points:
            count = planes[:, -1].numel()
        elif planes.is_cpu:
            count = sparse.count_chosen(planes[:, -1].flatten(1).contiguous().numpy(), self._points)
        else:
            count = int(self._chosen(planes[:, -1:].float()).count_nonzero())
        return (padded_size(count, SHORTEST_LIST),)

    def forward(self, planes: Tensor, room: int = 0) -> tuple[Tensor, Tensor]:
        """Return logits [B, A] and values [B] for planes [B, C, height, width].

        With `room` for so many points, only the chosen ones are worked on.
        """
        dtype = self.stem.weight.dtype
        if not room and planes.is_cpu and dtype == torch.float32 and not torch.is_grad_enabled():
            logits, values = self._kernels().submit(planes.numpy()).result()
            return torch.from_numpy(logits), torch.from_numpy(values)
        strengths = planes[:, -1:].to(dtype)
        chosen = self._chosen(strengths) if self._points else torch.ones_like(strengths)
        patterns = planes[:, -LINE_PLANES:-1] if self._points else self._patterns(planes)
        if room:
            given = self.stem, self.lines, planes, patterns, chosen.flatten(1) > 0, room
            trunk = devices.in_bfloat16(self.stem.weight, sparse.trunk_of_chosen, *given)
        else:
            trunk = self._trunk(planes.to(dtype), patterns.long().permute(0, 2, 3, 1), chosen) * chosen
        logits = self.policy(trunk)
        if self._points:
            level, slope = self.other_points
            logits = logits + (1 - chosen) * (level + slope * strengths / STRENGTH_UNIT)
        means = trunk.sum((2, 3)) / chosen.sum((2, 3)).clamp(min=1)
        hidden = self.value_hidden(torch.cat([means, trunk.amax((2, 3))], dim=1))
        return logits.flatten(1), self.value(functional.leaky_relu(hidden, self._leak)).squeeze(1).tanh()

    def add_gradients_on_cpu(
        self, batch: Batch, policy_weight: float, value_weight: float
    ) -> tuple[Tensor, Tensor]:
        """Add the gradient of the weighted sums of the losses, and return the logits and the values."""
        planes, policies, illegal, results = (tensor.contiguous().numpy() for tensor in batch)
        targets = Targets(policies, illegal, results, policy_weight, value_weight)
        gradients = {name: p.grad.numpy() for name, p in self.named_parameters() if p.grad is not None}
        logits, values = self._kernels().add_gradients(planes, targets, gradients)
        return torch.from_numpy(logits), torch.from_numpy(values)

    def _kernels(self) -> LineInference:
        weights = {name: tensor.numpy() for name, tensor in self.state_dict().items()}
        return LineInference(weights, torch.get_num_threads(), exact=True)

    def _chosen(self, strengths: Tensor) -> Tensor:
        """Return 1 for the strongest points of [B, 1, height, width] and all that tie, and otherwise 0."""
        flat = strengths.flatten(1)
        least = flat.topk(min(self._points, flat.shape[1])).values[:, -1].clamp(min=1)
        return (strengths >= least[:, None, None, None]).to(strengths.dtype)

    def _trunk(self, planes: Tensor, patterns: Tensor, chosen: Tensor) -> Tensor:
        trunk = self.stem(planes[:, : self.stem.in_channels]).relu().permute(0, 2, 3, 1)
        for number in range(len(self.lines["mix"])):
            block = {name: stacked[number] for name, stacked in self.lines.items()}
            projected = (trunk @ block["send"]).unsqueeze(3)
            messages = (
                projected + functional.embedding(patterns, block["sent"])
            ).relu()  # [B, h, w, 4, units]
            taps = torch.einsum("dkyx,ku->duyx", self.rays, block["loudness"]).flatten(0, 1).unsqueeze(1)
            image = messages.flatten(3).permute(0, 3, 1, 2) * chosen
            carried = functional.conv2d(image, taps, padding=REACH, groups=len(taps))
            carried = carried.permute(0, 2, 3, 1).unflatten(3, (4, -1))
            aggregated = (carried + functional.embedding(patterns, block["listening"])).relu().sum(3)
            inner = (trunk + aggregated @ block["receive"] + block["receive_bias"]).relu()
            trunk = (trunk + inner @ block["mix"] + block["mix_bias"]).relu()
        return trunk.permute(0, 3, 1, 2)

    def _patterns(self, planes: Tensor) -> Tensor:
        """Return freestyle's [B, 4, height, width], by sums: a GPU's convolutions would round the codes."""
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
        return torch.where(stones[:, 0] > 0, OWN_STONE + ours, found).transpose(0, 1)
