"""A model as ONNX."""

import numpy as np
import torch
from gymnasium import spaces as gymnasium_spaces
from torch import Tensor, nn

from hpcrl.envs.actions import ActionLayout, box_scaling
from hpcrl.envs.parts import Space, leaves
from hpcrl.envs.spaces import Spaces
from hpcrl.nn.torch_export import to_onnx
from hpcrl.rl.export import MASK_NOTE, write_onnx
from hpcrl.rl.model import Model
from hpcrl.rl.on_policy.learning.loss import Distribution
from hpcrl.rl.on_policy.networks.plain import Network, build_network
from hpcrl.rl.own_network import blank_parts

CPU = torch.device("cpu")
_TAKEN_NAMES = "memory", "action_mask", "logits", "actions", "values", "next_memory"


def write_model(
    model: Model,
    out: str,
    *,
    masked: bool,
    actions_only: bool = False,
    has_values: bool = True,
    has_advantages: bool = False,
) -> None:
    """Write a network from each part of the observations to `logits` or `actions`, and `values`.

    Discrete actions get their logits, and all others the greedy action in the task's units.
    actions_only: Discrete actions get that too, and there are no values.
    has_advantages: the logits are Q-learning's advantages, which get the task's units as the values do.
    """
    spaces, network = model.spaces, build_network(model, CPU)
    gives_logits = isinstance(spaces.action, gymnasium_spaces.Discrete) and not actions_only
    inputs, has_values = example_inputs(spaces), has_values and not actions_only
    outputs = ["logits" if gives_logits else "actions", *(["values"] if has_values else [])]
    description = describe(inputs, outputs)
    if network.memory_width:
        inputs["memory"] = torch.zeros(2, network.memory_width)
        outputs.append("next_memory")
        description += " Its memory is zeros as an episode begins, and then the last call's next_memory."
    if masked:
        inputs["action_mask"] = torch.ones(2, spaces.layout.mask_size, dtype=torch.bool)
        description += MASK_NOTE
    exported = _Exported(
        network,
        masked=masked,
        gives_logits=gives_logits,
        has_values=has_values,
        has_advantages=has_advantages,
    )
    write_onnx(out, lambda: to_onnx(exported.eval(), inputs, outputs), description)


def example_inputs(spaces: Spaces) -> dict[str, Tensor]:
    """Return a batch of each part of an observation, by the name of its input."""
    names = [part.name for part in spaces.parts] if len(spaces.parts) > 1 else ["observations"]
    # torch refuses a number as a name.
    names = [f"picture{name}" if name.isdigit() else name for name in names]
    names = [f"{name}_picture" if name in _TAKEN_NAMES else name for name in names]
    return dict(zip(names, blank_parts(spaces, CPU), strict=True))


def describe(inputs: dict[str, Tensor], outputs: list[str]) -> str:
    shapes = (
        f"{name} {[*'N', *tensor.shape[1:]]} as {tensor.numpy().dtype}" for name, tensor in inputs.items()
    )
    return f"from {', '.join(shapes)} to {' and '.join(outputs)}.".replace("'", "")


class _Exported(nn.Module):
    def __init__(
        self, network: Network, *, masked: bool, gives_logits: bool, has_values: bool, has_advantages: bool
    ) -> None:
        super().__init__()
        self.network, self._masked, self._has_values = network, masked, has_values
        self._has_advantages = has_advantages
        self.greedy = None if gives_logits else _GreedyActions(network.spaces.layout)

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        network, count = self.network, len(self.network.spaces.parts)
        masks = inputs[-1] if self._masked else None
        outputs, values, *memory = network.of_parts(
            inputs[:count], inputs[count] if network.memory_width else None
        )
        if self._has_advantages:
            outputs = outputs / network.normalisation.reward_scale
        if self.greedy:
            outputs = self.greedy(outputs, masks)
        elif masks is not None:
            outputs = outputs.masked_fill(~masks, torch.finfo(torch.float32).min)
        in_task_units = [values / network.normalisation.reward_scale] if self._has_values else []
        return outputs, *in_task_units, *memory


class _GreedyActions(nn.Module):
    """Returns the actions in the space's shape, or for a Tuple or a Dict its parts' side by side."""

    order: Tensor  # Each component's place among the numbers, followed by the discrete components.
    shift: Tensor
    scale: Tensor
    low: Tensor
    high: Tensor
    is_whole: Tensor

    def __init__(self, layout: ActionLayout) -> None:
        super().__init__()
        self.distribution, self._layout = Distribution(layout), layout
        self.register_buffer(
            "order", torch.cat([self.distribution.numbers, self.distribution.discrete]).argsort()
        )
        *units, is_whole = np.hstack([_units(part) for _, part in leaves(layout.space)])
        for name, values in zip(("shift", "scale", "low", "high"), units, strict=True):
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32))
        self.register_buffer("is_whole", torch.tensor(is_whole > 0))

    def forward(self, outputs: Tensor, masks: Tensor | None) -> Tensor:
        columns, shape = [], self._layout.space.shape
        if self._layout.numbers:
            columns.append(outputs[:, self.distribution.mean_columns])
        if self._layout.mask_size:
            columns.append(self.distribution.logits(outputs, masks).argmax(2).float())
        actions = self.shift + self.scale * torch.cat(columns, 1)[:, self.order]
        actions = torch.where(self.is_whole, actions.round(), actions)
        actions = torch.minimum(torch.maximum(actions, self.low), self.high)
        return actions if shape is None else actions.reshape(-1, *shape)


def _units(space: Space) -> np.ndarray:
    """Return each component's shift, scale, lowest and highest value, and whether it is whole: [5, n]."""
    if isinstance(space, gymnasium_spaces.Box):
        is_whole = np.full(space.low.size, not np.issubdtype(space.dtype, np.floating))
        return np.stack([*box_scaling(space), space.low.ravel(), space.high.ravel(), is_whole])
    starts = np.broadcast_to(getattr(space, "start", 0), space.shape or ()).ravel()
    return np.stack(np.broadcast_arrays(starts, 1, -np.inf, np.inf, 1))
