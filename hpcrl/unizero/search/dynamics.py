"""The world model as the search uses it, in torch: each node's short window is read anew."""

import torch
from torch import Tensor

from hpcrl.nn.arrays import Floats, Integers
from hpcrl.unizero.networks.model import TaskModel
from hpcrl.unizero.search.mcts import Context


class RecomputedDynamics:
    """For any model. A node keeps the last C latents on its path, and the actions between."""

    def __init__(self, model: TaskModel) -> None:
        self._model = model

    @torch.no_grad()
    def start(self, context: Context, nodes: int) -> tuple[Floats, Floats]:
        roots = [self._model.tensor(part) for part in context]
        self._latents, self._actions, self._lengths = (root.new_empty((nodes, *root.shape)) for root in roots)
        self._latents[0], self._actions[0], self._lengths[0] = roots
        self._rows = torch.arange(len(context.lengths), device=self._model.device)
        self._places = torch.arange(context.latents.shape[1], device=self._model.device)
        policies, values = self._predict(0)
        return _numpy(policies), _numpy(values)

    @torch.no_grad()
    def step(self, leaf: int, parents: Integers, actions: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        model, rows, size = self._model, self._rows, len(self._places)
        above = model.tensor(parents), rows
        latents, taken, lengths = self._latents[above], self._actions[above], self._lengths[above]
        last = rows, lengths - 1
        taken[last] = model.tensor(actions)
        at_action = model.read(latents, taken)[1][last]
        rewards, continuations = model.bins.decode(model.reward(at_action)), model.continuation(at_action)

        kept = rows[:, None], (self._places + (lengths == size)[:, None]).clamp(max=size - 1)
        self._latents[leaf], self._actions[leaf] = latents[kept], taken[kept]
        self._lengths[leaf] = (lengths + 1).clamp(max=size)
        self._latents[leaf, rows, self._lengths[leaf] - 1] = model.next_latent(at_action, latents[last])
        policies, values = self._predict(leaf)
        return _numpy(rewards), _numpy(continuations[:, 0].sigmoid()), _numpy(policies), _numpy(values)

    def _predict(self, node: int) -> tuple[Tensor, Tensor]:
        model = self._model
        at_latents, _ = model.read(self._latents[node], self._actions[node])
        at_latent = at_latents[self._rows, self._lengths[node] - 1]
        return model.policy(at_latent), model.bins.decode(model.value(at_latent))


def _numpy(tensor: Tensor) -> Floats:
    return tensor.cpu().numpy()
