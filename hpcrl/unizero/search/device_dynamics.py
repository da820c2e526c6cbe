"""The world model as the search uses it on a GPU: a simulation is one CUDA graph, and nodes stay there.

Each node keeps the keys and values of its window, so an action costs one token. A window that slides changes
all of its keys, so a new latent's window is read whole, which keeps the result exact.
"""

import functools
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hpcrl.nn import devices
from hpcrl.nn.arrays import Floats, Integers
from hpcrl.nn.graphs import Graphed, Outputs, Padded
from hpcrl.unizero.networks.model import TaskModel
from hpcrl.unizero.networks.transformer import TASK_TOKENS
from hpcrl.unizero.search.mcts import Context

FEWEST_ROOTS = 8


class _Nodes:
    """The N nodes of each of B trees."""

    def __init__(self, model: TaskModel, nodes: int, roots: int) -> None:
        settings, device = model.settings, model.device
        size, head_width = settings.context, settings.width // settings.heads
        self.latents = torch.zeros((nodes, roots, size, settings.latent_width), device=device)
        self.actions = torch.zeros((nodes, roots, size, model.task.action_width), device=device)
        self.lengths = torch.ones((nodes, roots), dtype=torch.int64, device=device)
        tokens = _first_token(model) + 2 * size
        cached = settings.layers, 2, settings.heads, tokens, head_width
        self.cache = torch.zeros((nodes, roots, *cached), device=device)
        self.rows = torch.arange(roots, device=device)


class DeviceDynamics:
    """A `search.mcts.Dynamics` that follows the model's weights as they change in place."""

    def __init__(self, model: TaskModel) -> None:
        self._model, self._trees = model, functools.cache(functools.partial(_Nodes, model))
        self._encode, self._start, self._step = (
            Graphed(function, model.device, "the search")
            for function in (self._encode_on_device, self._start_on_device, self._step_on_device)
        )

    def encode(self, observations: NDArray[Any]) -> Floats:
        """Return latents [B, T, d] for observations [B, T, ...]."""
        (latents,) = self._encode(_padded(observations))
        return np.asarray(devices.Download(latents[: len(observations)]))

    def start(self, context: Context, nodes: int) -> tuple[Floats, Floats]:
        parts = [_padded(part) for part in context]
        self._nodes = self._trees(nodes, parts[0].rows)
        (outputs,) = self._start(self._nodes, *parts)
        found = np.asarray(devices.Download(outputs[: len(context.lengths)]))
        return found[:, 1:].copy(), found[:, 0].copy()

    def step(self, leaf: int, parents: Integers, actions: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        (outputs,) = self._step(self._nodes, np.array([leaf]), _padded(parents), _padded(actions))
        found = np.asarray(devices.Download(outputs[: len(parents)]))
        return found[:, 0].copy(), found[:, 1].copy(), found[:, 3:].copy(), found[:, 2].copy()

    @torch.no_grad()
    def _encode_on_device(self, observations: Tensor) -> Outputs:
        return (self._model.encode(observations),)

    @torch.no_grad()
    def _start_on_device(self, nodes: _Nodes, latents: Tensor, actions: Tensor, lengths: Tensor) -> Outputs:
        return (self._add_node(nodes, lengths.new_zeros(1), latents, actions, lengths.clamp(min=1)),)

    @torch.no_grad()
    def _step_on_device(self, nodes: _Nodes, leaf: Tensor, parents: Tensor, actions: Tensor) -> Outputs:
        """Return a row for each tree: the reward, the chance of going on, the value, and the policy."""
        model, rows, size = self._model, nodes.rows, self._model.settings.context
        latents, taken, lengths, cache = (
            stored[parents, rows] for stored in (nodes.latents, nodes.actions, nodes.lengths, nodes.cache)
        )
        places = torch.arange(size, device=model.device)
        taken = torch.where((places == lengths[:, None] - 1)[..., None], actions[:, None], taken)
        tokens, place = model.tokens(latents, taken), _first_token(model) + 2 * lengths - 1
        at_action = devices.in_bfloat16(model.backbone.norm.weight, self._read_one, tokens, place, cache)
        rewards, continuations = model.bins.decode(model.reward(at_action)), model.continuation(at_action)
        new_latents = model.next_latent(at_action, latents[rows, lengths - 1])

        kept = rows[:, None], (places + (lengths == size)[:, None]).clamp(max=size - 1)
        lengths = (lengths + 1).clamp(max=size)
        latents = torch.where(
            (places == lengths[:, None] - 1)[..., None], new_latents[:, None], latents[kept]
        )
        predicted = self._add_node(nodes, leaf, latents, taken[kept], lengths)
        return (torch.cat([rewards[:, None], continuations.sigmoid(), predicted], 1),)

    def _add_node(
        self, nodes: _Nodes, node: Tensor, latents: Tensor, actions: Tensor, lengths: Tensor
    ) -> Tensor:
        """Read and store the windows of `node` [1]. Return a row for each tree: the value, and the policy."""
        model, layers = self._model, []

        def remember(keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
            layers.append(torch.stack([keys.float(), values.float()], 1))
            return keys, values

        read = functools.partial(model.backbone, recall=remember)
        outputs = devices.in_bfloat16(model.backbone.norm.weight, read, model.tokens(latents, actions))
        nodes.latents[node], nodes.actions[node] = latents[None], actions[None]
        nodes.lengths[node], nodes.cache[node] = lengths[None], torch.stack(layers, 1)[None]
        at_latent = outputs[nodes.rows, _first_token(model) + 2 * lengths - 2]
        return torch.cat([model.bins.decode(model.value(at_latent))[:, None], model.policy(at_latent)], 1)

    def _read_one(self, tokens: Tensor, place: Tensor, cache: Tensor) -> Tensor:
        """Return the output [B, d] at one `place` [B] of tokens [B, T, d], given the earlier ones' cache."""
        backbone, count = self._model.backbone, tokens.shape[1]
        x = backbone.with_positions(tokens)[torch.arange(len(place), device=place.device), place][:, None]
        mask = backbone.mask[place, :count][:, None, None]
        rotations = None if backbone.rotations is None else backbone.rotations[:, place][:, :, None, None]
        is_new = (torch.arange(count, device=place.device) == place[:, None])[:, None, :, None]
        for block, cached in zip(backbone.blocks, cache.unbind(1), strict=True):
            x = block(x, mask, rotations, recall=functools.partial(_with_earlier, is_new, cached))
        return backbone.norm(x)[:, 0]


def _with_earlier(is_new: Tensor, cached: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
    return torch.where(is_new, key, cached[:, 0]), torch.where(is_new, value, cached[:, 1])


def _first_token(model: TaskModel) -> int:
    return TASK_TOKENS if model.settings.task_embedding == "tokens" else 0


def _padded(array: NDArray[Any]) -> Padded:
    """Pad to a power of two, so that trees of all sizes take at most twice the memory of the largest."""
    return Padded(array, max(FEWEST_ROOTS, 1 << (len(array) - 1).bit_length()))
