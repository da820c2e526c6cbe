"""The world model (Pu et al. 2025, UniZero, arXiv:2406.10667): all of its parts, and one task's view."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from hpcrl.nn import devices
from hpcrl.nn.arrays import Integers, Weights
from hpcrl.nn.optim import load_weights
from hpcrl.rl.model import Model
from hpcrl.unizero import record
from hpcrl.unizero.config.model import ModelSettings
from hpcrl.unizero.networks.encoders import (
    ContinuousActions,
    DiscreteActions,
    VectorEncoder,
    encoder_for,
    normalise,
    sim_norm,
)
from hpcrl.unizero.networks.scalars import Bins
from hpcrl.unizero.networks.screens import ScreenConvolutions, ScreenEncoder
from hpcrl.unizero.networks.transformer import TASK_TOKENS, Backbone, Drop, no_dropout
from hpcrl.unizero.tasks.task import Task

FIRST_CONTINUATION = 5.0  # A logit. Most steps go on, and doubt about that would act as a discount.
MIN_STD, STD_RANGE = 0.02, 2.0


class Head(nn.Module):
    def __init__(self, width: int, outputs: int, *, first_output: float | None = 0.0) -> None:
        super().__init__()
        self.norm, self.hidden = nn.LayerNorm(width), nn.Linear(width, width)
        self.hidden_norm, self.out = nn.LayerNorm(width), nn.Linear(width, outputs)
        if first_output is not None:
            nn.init.zeros_(self.out.weight)
            nn.init.constant_(self.out.bias, first_output)

    def forward(self, x: Tensor) -> Tensor:
        return self.out(nn.functional.gelu(self.hidden_norm(self.hidden(self.norm(x)))))


class TaskEmbedding(nn.Module):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self._kind = settings.task_embedding
        self._width = settings.task_channels if self._kind == "channels" else settings.width
        self.vectors = nn.Parameter(torch.randn(TASK_TOKENS if self._kind == "tokens" else 1, self._width))

    def forward(self, tokens: Tensor) -> Tensor:
        """Add the task's embedding to tokens [B, 2T, ...], which are latents and actions in turn."""
        vectors = sim_norm(self.vectors / self.vectors.norm(dim=1, keepdim=True).clamp(min=1), self._width)
        if self._kind == "tokens":
            return torch.cat([vectors.expand(tokens.shape[0], -1, -1), tokens], 1)
        if self._kind == "channels":
            return torch.cat([tokens, vectors.expand(tokens.shape[0], tokens.shape[1], -1)], 2)
        return tokens + torch.cat([vectors, torch.zeros_like(vectors)]).repeat(tokens.shape[1] // 2, 1)


class TaskModel(nn.Module):
    """The parts that one task uses. They belong to the WorldModel."""

    def __init__(self, task: Task, settings: ModelSettings, parts: dict[str, Any]) -> None:
        super().__init__()
        self.task, self.settings = task, settings
        self.encoder: nn.Module = parts["encoder"]
        self.convolutions: nn.Module | None = parts.get("convolutions")  # The weights of a ScreenEncoder.
        self.actions: nn.Module = parts["actions"]
        self.embedding: TaskEmbedding | None = parts["embedding"]
        self.backbone: Backbone = parts["backbone"]
        self.bins: Bins = parts["bins"]
        self.policy_head: Head = parts["policy"]
        self.value: Head = parts["value"]
        self.reward: Head = parts["reward"]
        self.continuation: Head = parts["continuation"]
        self.latent: Head = parts["latent"]
        self.device_dynamics: Any = None  # Planners share it, since its CUDA graphs take long to make.

    @property
    def device(self) -> torch.device:
        return self.bins.centres.device

    @property
    def policy_width(self) -> int:
        return self.task.choices or 2 * self.task.action_width

    def tensor(self, array: NDArray[Any] | Tensor) -> Tensor:
        return array if isinstance(array, Tensor) else torch.from_numpy(array).to(self.device)

    def encode_rows(self, observations: Tensor, offset: Integers | Tensor | None = None) -> Tensor:
        """Return latents [N, d] for observations [N, ...]. Coordinates would lose too much in bfloat16."""
        if self.convolutions:  # They choose their own precision.
            return self.encoder(observations, None if offset is None else self.tensor(offset))
        if self.settings.has_deep_encoder(self.task.is_image):
            return devices.in_bfloat16(self.bins.centres, self.encoder, observations)
        return self.encoder(observations)

    def encode(self, observations: Tensor, offset: Integers | Tensor | None = None) -> Tensor:
        """Return latents [B, T, d] for observations [B, T, ...]."""
        latents = self.encode_rows(observations.flatten(0, 1), offset)
        return latents.view(observations.shape[0], observations.shape[1], -1)

    def tokens(self, latents: Tensor, actions: Tensor) -> Tensor:
        """Return the transformer's inputs: latents [B, T, d] and actions [B, T, D] in turn, with the task."""
        actions = self.actions(actions)
        if self.backbone.shift:
            latents, actions = self.backbone.shift(latents, actions)
        tokens = torch.stack([latents, actions], 2).flatten(1, 2)
        return self.embedding(tokens) if self.embedding else tokens

    def read(self, latents: Tensor, actions: Tensor, drop: Drop = no_dropout) -> tuple[Tensor, Tensor]:
        """Return the transformer's outputs [B, T, d] at each latent, and at the action [B, T, D] after it."""
        outputs = devices.in_bfloat16(self.bins.centres, self.backbone, self.tokens(latents, actions), drop)
        if self.settings.task_embedding == "tokens":
            outputs = outputs[:, TASK_TOKENS:]
        at_latents, at_actions = outputs.reshape(outputs.shape[0], -1, 2, self.settings.width).unbind(2)
        return at_latents.contiguous(), at_actions.contiguous()

    def policy(self, at_latents: Tensor) -> Tensor:
        """Return logits, or a mean and a raw std for each dimension in turn. See `gaussian`."""
        outputs = self.policy_head(at_latents)
        return outputs[..., : self.policy_width] if self.settings.shared_heads else outputs

    def next_latent(self, at_actions: Tensor, latents: Tensor) -> Tensor:
        outputs = self.latent(at_actions)
        if self.settings.predict_change:
            outputs = outputs + latents
        return normalise(outputs, self.settings.latent_width)


def gaussian(policy: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean and the standard deviation of a continuous policy, before the tanh."""
    return policy[..., 0::2], MIN_STD + STD_RANGE * policy[..., 1::2].sigmoid()


class WorldModel(nn.Module):
    """Weights are named by part and task, so that another run can take those of the tasks that it shares."""

    def __init__(self, settings: ModelSettings, tasks: Sequence[Task]) -> None:
        super().__init__()
        self.settings, self.tasks = settings, list(tasks)
        self.backbone, self.bins = Backbone(settings), Bins(settings.bins, settings.bin_limit)
        self.encoders, self.actions, self.embeddings, self.heads = (nn.ModuleDict() for _ in range(4))
        self.views = [TaskModel(task, settings, self._parts(task)) for task in tasks]

    def set_normalisations(self, normalisations: Sequence[Weights]) -> None:
        """Have each task's vectors standardised, and its screens centred, by a copy of its normalisation."""
        for view, normalisation in zip(self.views, normalisations, strict=True):
            if isinstance(view.encoder, VectorEncoder):
                view.encoder.shift.copy_(torch.from_numpy(normalisation[record.SHIFT]))
                view.encoder.scale.copy_(torch.from_numpy(normalisation[record.SCALE]))
            elif isinstance(view.encoder, ScreenEncoder) and record.SHIFT in normalisation:
                view.encoder.background.view(-1).copy_(torch.from_numpy(normalisation[record.SHIFT]))

    def _parts(self, task: Task) -> dict[str, Any]:
        settings, own = self.settings, part_name(task)
        width, latent_width = settings.width, settings.latent_width
        image = "images " + "x".join(map(str, task.observation_shape))
        parts = {"backbone": self.backbone, "bins": self.bins, "embedding": None}
        parts["encoder"] = _get_or_build(
            self.encoders,
            image if settings.has_deep_encoder(task.is_image) else own,
            encoder_for,
            task,
            settings,
        )
        if isinstance(shared := parts["encoder"], ScreenConvolutions):
            parts["encoder"] = _get_or_build(self.encoders, own, ScreenEncoder, task, settings, shared)
            parts["convolutions"] = shared
        most_choices = max(other.choices for other in self.tasks)
        if task.choices:
            parts["actions"] = _get_or_build(
                self.actions, "all discrete", DiscreteActions, most_choices, latent_width
            )
        else:
            parts["actions"] = _get_or_build(
                self.actions, own, ContinuousActions, task.action_width, latent_width
            )
        if settings.task_embedding != "none":
            parts["embedding"] = _get_or_build(self.embeddings, own, TaskEmbedding, settings)

        heads = _get_or_build(self.heads, "all tasks" if settings.shared_heads else own, nn.ModuleDict)
        served = self.tasks if settings.shared_heads else [task]
        if task.choices:
            parts["policy"] = _get_or_build(
                heads, "policy", Head, width, max(other.choices for other in served)
            )
        else:
            outputs = 2 * max(other.action_width for other in served)
            parts["policy"] = _get_or_build(heads, "sampled_policy", Head, width, outputs, first_output=None)
        for name, outputs in (("value", settings.bins), ("reward", settings.bins), ("latent", latent_width)):
            parts[name] = _get_or_build(heads, name, Head, width, outputs)
        parts["continuation"] = _get_or_build(
            heads, "continuation", Head, width, 1, first_output=FIRST_CONTINUATION
        )
        return parts


def part_name(task: Task) -> str:
    """Return the name of a task's own parts. torch allows no dot in one."""
    return task.id.replace(".", "_")


def new_model(settings: ModelSettings, tasks: Sequence[Task], seed: int, device: torch.device) -> WorldModel:
    with torch.random.fork_rng(devices=[]):  # The caller's stream stays as it was.
        torch.default_generator.manual_seed(seed)
        return WorldModel(settings, tasks).to(device)


def model_of_record(saved: Model, settings: ModelSettings, device: torch.device) -> WorldModel:
    """Return a model for acting. Of the `settings`, only those count that a trained model may change."""
    settings = settings.model_copy(update=saved.architecture["model"])
    model = new_model(settings, record.tasks_of(saved), 0, device)
    load_weights(model, saved.weights)
    model.set_normalisations(record.normalisations_of(saved))
    return model.requires_grad_(False)


def _get_or_build(
    parts: nn.ModuleDict, name: str, build: Callable[..., nn.Module], *given: Any, **named: Any
) -> Any:
    if name not in parts:
        parts[name] = build(*given, **named)
    return parts[name]
