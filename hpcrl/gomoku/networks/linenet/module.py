"""The line network in plain torch. A CPU hands its work to the kernels, and a GPU its blocks to `sparse`."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from hpcrl.alphazero.learning.batches import Batch
from hpcrl.alphazero.snapshot import Snapshot
from hpcrl.gomoku.networks.architecture import VALUE_UNITS, Architecture
from hpcrl.gomoku.networks.linenet import definition, sparse
from hpcrl.gomoku.networks.linenet.backward import Targets
from hpcrl.gomoku.networks.linenet.compiled import LineGradients
from hpcrl.gomoku.networks.linenet.definition import REACH, STRENGTH_UNIT
from hpcrl.gomoku.networks.planes import LINE_PLANES
from hpcrl.nn import devices
from hpcrl.nn.graphs import padded_size
from hpcrl.nn.optim import load_weights

SHORTEST_LIST = 2048  # Of chosen points. A GPU takes as long for fewer.


class LineNetwork(nn.Module):
    distance_kernels: Tensor

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__()
        architecture = self._architecture = Architecture(**snapshot.architecture)
        channels, weights = architecture.channels, snapshot.weights
        self.stem = nn.Conv2d(architecture.planes.stem, channels, 1)
        self.lines = nn.ParameterDict(
            {name: torch.empty(weights[f"lines.{name}"].shape) for name in definition.BLOCK_WEIGHTS}
        )
        self.policy = nn.Conv2d(channels, 1, 1)
        self.value_hidden, self.value = nn.Linear(2 * channels, VALUE_UNITS), nn.Linear(VALUE_UNITS, 1)
        if architecture.points:
            self.other_points = nn.Parameter(torch.empty(2))
        self.register_buffer(
            "distance_kernels", torch.tensor(definition.distance_kernels()), persistent=False
        )
        load_weights(self, weights)
        self._compiled, self._named = LineGradients(snapshot), list(self.named_parameters())

    def hidden_matrices(self) -> list[Tensor]:
        return [*(self.lines[name] for name in definition.MATRICES), self.value_hidden.weight]

    def static_sizes(self, planes: Tensor) -> tuple[int]:
        """Return the `room` that `forward` needs for these planes, which may still be on the host."""
        if planes.is_cpu:
            strengths = planes[:, -1].flatten(1).contiguous().numpy()
            count = sparse.count_chosen(strengths, self._architecture.fewest_chosen)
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
        chosen, patterns = self._chosen(strengths), planes[:, -LINE_PLANES:-1]
        if room:
            given = self.stem, self.lines, planes, patterns, chosen.flatten(1) > 0, room
            trunk = devices.in_bfloat16(self.stem.weight, sparse.trunk_of_chosen, *given)
        else:
            trunk = self._trunk(planes.to(dtype), patterns.long().permute(0, 2, 3, 1), chosen) * chosen
        logits = self.policy(trunk)
        if self._architecture.points:
            level, slope = self.other_points
            logits = logits + (1 - chosen) * (level + slope * strengths / STRENGTH_UNIT)
        means = trunk.sum((2, 3)) / chosen.sum((2, 3)).clamp(min=1)
        hidden = self.value_hidden(torch.cat([means, trunk.amax((2, 3))], dim=1))
        hidden = functional.leaky_relu(hidden, self._architecture.leak)
        return logits.flatten(1), self.value(hidden).squeeze(1).tanh()

    def add_gradients_on_cpu(
        self, batch: Batch, policy_weight: float, value_weight: float
    ) -> tuple[Tensor, Tensor]:
        """Add the gradient of the weighted sums of the losses, and return the logits and the values."""
        planes, policies, illegal, results = (tensor.contiguous().numpy() for tensor in batch)
        targets = Targets(policies, illegal, results, policy_weight, value_weight)
        gradients = {name: p.grad.numpy() for name, p in self._named if p.grad is not None}
        logits, values = self._kernels().add_gradients(planes, targets, gradients)
        return torch.from_numpy(logits), torch.from_numpy(values)

    def _kernels(self) -> LineGradients:
        """Return the kernels, with the weights as they are now."""
        self._compiled.load({name: weight.detach().numpy() for name, weight in self._named})
        self._compiled.threads = torch.get_num_threads()
        return self._compiled

    def _chosen(self, strengths: Tensor) -> Tensor:
        """Return 1 for the strongest points of [B, 1, height, width] and all that tie, and otherwise 0."""
        flat = strengths.flatten(1)
        least = flat.topk(min(self._architecture.fewest_chosen, flat.shape[1])).values[:, -1].clamp(min=1)
        return (strengths >= least[:, None, None, None]).to(strengths.dtype)

    def _trunk(self, planes: Tensor, patterns: Tensor, chosen: Tensor) -> Tensor:
        trunk = self.stem(planes[:, : self.stem.in_channels]).relu().permute(0, 2, 3, 1)
        for number in range(len(self.lines["mix"])):
            block = {name: stacked[number] for name, stacked in self.lines.items()}
            projected = (trunk @ block["send"]).unsqueeze(3)
            sources = functional.embedding(patterns, block["source_embedding"])
            messages = (projected + sources).relu()  # [B, height, width, 4, units]
            taps = torch.einsum("dkyx,ku->duyx", self.distance_kernels, block["distance_weights"])
            taps = taps.flatten(0, 1).unsqueeze(1)
            image = messages.flatten(3).permute(0, 3, 1, 2) * chosen
            carried = functional.conv2d(image, taps, padding=REACH, groups=len(taps))
            carried = carried.permute(0, 2, 3, 1).unflatten(3, (4, -1))
            destinations = functional.embedding(patterns, block["destination_embedding"])
            aggregated = (carried + destinations).relu().sum(3)
            inner = (trunk + aggregated @ block["receive"] + block["receive_bias"]).relu()
            trunk = (trunk + inner @ block["mix"] + block["mix_bias"]).relu()
        return trunk.permute(0, 3, 1, 2)
