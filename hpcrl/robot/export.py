"""The `export` command."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from hpcrl.envs.actions import box_scaling
from hpcrl.nn.torch_export import to_onnx
from hpcrl.rl.export import write_onnx
from hpcrl.rl.model import Model
from hpcrl.rl.on_policy.export import describe, example_inputs, write_model
from hpcrl.robot.autoencoder.encoder import write_encoder
from hpcrl.robot.config import ExportConfig
from hpcrl.robot.model import image_encoder
from hpcrl.robot.networks import plain
from hpcrl.robot.networks.architecture import is_sac
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.runner.resolve import over_saved
from hpcrl.runtime.store.models import read_model


def export(run: str, out: str, given: Mapping[str, Any]) -> None:
    saved = read_model(run, "robot")
    config, model = over_saved(ExportConfig, saved.settings, given), Model.from_tree(saved.model)
    if config.export.part == "encoder":
        if not (encoder := image_encoder(model)):
            raise UsageError(
                f"{run} does not use feature points, so it has no encoder. Leave export.part out."
            )
        write_encoder(encoder, out)
    elif is_sac(model):
        inputs, policy = example_inputs(model.spaces), _GreedyActions(model).eval()
        write_onnx(out, lambda: to_onnx(policy, inputs, ["actions"]), describe(inputs, ["actions"]))
    else:
        write_model(model, out, masked=config.env.masks and model.spaces.masked, actions_only=True)


class _GreedyActions(nn.Module):
    """Maps each part of the observations to SAC's deterministic actions, in the task's units."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        space: Any = model.spaces.action
        self.actor, self._shape = plain.built(plain.Actor, model, plain.CPU), space.shape
        units = *box_scaling(space), space.low.ravel(), space.high.ravel()
        self._units = [torch.tensor(array, dtype=torch.float32) for array in units]

    def forward(self, *parts: Tensor) -> Tensor:
        centre, half_width, low, high = self._units
        means = self.actor.policy(self.actor.features(parts))[:, : self.actor.spaces.outputs]
        actions = torch.minimum(torch.maximum(centre + half_width * means.tanh(), low), high)
        return actions.reshape(-1, *self._shape)
