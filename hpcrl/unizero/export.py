"""The `export` command: one task's network as ONNX, with its normalisation inside."""

import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from hpcrl.nn.torch_export import to_onnx
from hpcrl.rl.export import MASK_NOTE, with_action_mask, write_onnx
from hpcrl.rl.learning.normaliser import REWARD_SCALE
from hpcrl.rl.model import Model
from hpcrl.runtime.runner.resolve import over_saved
from hpcrl.runtime.store.models import read_model
from hpcrl.unizero.agent import load_model, view_of
from hpcrl.unizero.config import ExportConfig
from hpcrl.unizero.networks.model import TaskModel, gaussian
from hpcrl.unizero.record import normalisations_of


def export(run: str, out: str, given: Mapping[str, Any]) -> None:
    saved = read_model(run, "unizero")
    config = over_saved(ExportConfig, saved.settings, given)
    model = load_model(saved, config)
    view = view_of(model, config.export.task)
    description = f"the network of {view.task.id}, for windows of {config.model.window} steps."
    description += MASK_NOTE if view.task.spaces.masked else ""
    if len(model.views) > 1 and not config.export.task:
        description += f"\nFor another task, add export.task=, with one of {', '.join(config.env.tasks[1:])}."
    normalisation = normalisations_of(Model.from_tree(saved.model))[model.views.index(view)]
    write_onnx(out, lambda: as_onnx(view, normalisation[REWARD_SCALE].item()), description)


class _Windows(torch.nn.Module):
    """Maps observations [B, H, ...] and the actions after them to every head's output at each step."""

    def __init__(self, model: TaskModel, reward_scale: float) -> None:
        super().__init__()
        self.model, self._reward_scale = model, reward_scale
        policy = ["logits"] if model.task.choices else ["means", "deviations"]
        self.outputs = [*policy, "values", "rewards", "continuations", "latents", "next_latents"]

    def forward(self, observations: Tensor, actions: Tensor) -> tuple[Tensor, ...]:
        model, discrete = self.model, self.model.task.choices
        latents = model.encode(observations)
        at_latents, at_actions = model.read(latents, actions.unsqueeze(-1) if discrete else actions)
        policies = model.policy(at_latents)
        return (
            *((policies,) if discrete else gaussian(policies)),
            model.bins.decode(model.value(at_latents)) / self._reward_scale,
            model.bins.decode(model.reward(at_actions)) / self._reward_scale,
            model.continuation(at_actions)[..., 0].sigmoid(),
            latents,
            model.next_latent(at_actions, latents),
        )


def as_onnx(model: TaskModel, reward_scale: float = 1.0) -> bytes:
    task, network, steps = model.task, _Windows(model, reward_scale), (2, model.settings.window)
    kind = torch.uint8 if task.is_image else torch.float32
    observations = torch.zeros(*steps, *task.observation_shape, dtype=kind)
    actions = (
        torch.zeros(steps, dtype=torch.int64) if task.choices else torch.zeros(*steps, task.action_width)
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="torch.nn.functional")  # GroupNorm's check of its input.
        warnings.filterwarnings("ignore", "Constant folding")  # Of a padding, which is right without it.
        graph = to_onnx(network, {"observations": observations, "actions": actions}, network.outputs)
    return with_action_mask(graph, "logits", (steps[1], task.choices)) if task.spaces.masked else graph
