"""The world model as the search uses it, with the keys and values of each node's window cached by node.

An action then costs one token. A window that slides changes all its keys, so a new latent's window is read
whole, which keeps the result exact.
"""

from typing import Any

import numpy as np
import torch
from torch import nn

from hpcrl.nn.arrays import Floats, Integers
from hpcrl.unizero.config.model import GROUP
from hpcrl.unizero.cpu import search_kernels as kernels
from hpcrl.unizero.cpu.layers import shift_tokens, softmax
from hpcrl.unizero.networks.model import Head, TaskModel
from hpcrl.unizero.networks.transformer import LATENT_SHARE
from hpcrl.unizero.search.mcts import Context


class CachedDynamics:
    """A `search.mcts.Dynamics` with a copy of the weights as they are when it is built."""

    def __init__(self, model: TaskModel) -> None:
        backbone, settings = model.backbone, model.settings
        self._settings, self._discrete = settings, bool(model.task.choices)
        self._layers = [_Layer(block) for block in backbone.blocks]
        self._gain, self._bias = _array(backbone.norm.weight), _array(backbone.norm.bias)
        no_positions = np.zeros((2 * settings.window, settings.width), np.float32)
        self._positions = no_positions if backbone.positions is None else _array(backbone.positions)
        self._rotations = (
            np.zeros((0, 0, 0), np.float32) if backbone.rotations is None else _array(backbone.rotations)
        )
        self._shift = _array(backbone.shift.map) if backbone.shift else None
        self._actions, self._centres = _array(next(model.actions.parameters())), _array(model.bins.centres)
        self._policy = _Head(model.policy_head, model.policy_width)
        self._value, self._reward = _Head(model.value), _Head(model.reward)
        self._continuation, self._latent = _Head(model.continuation), _Head(model.latent)

    def start(self, context: Context, nodes: int) -> tuple[Floats, Floats]:
        roots, size, width = context.latents.shape
        self._rows, self._zeros = np.arange(roots), np.zeros(roots, np.int64)
        self._windows = np.empty((nodes, roots, 2 * size, width), np.float32)
        self._lengths = np.empty((nodes, roots), np.int64)
        self._for_action = np.zeros((nodes, roots, width), np.float32)  # What the token shift adds to it.
        self._cache = np.empty((len(self._layers), nodes, roots, 2 * size, 2 * width), np.float32)
        self._windows[0, :, 0::2], self._windows[0, :, 1::2] = context.latents, self._embed(context.actions)
        self._lengths[0] = context.lengths
        return self._predict(0)

    def step(self, leaf: int, parents: Integers, actions: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        tokens, places = self._embed(actions), 2 * self._lengths[parents, self._rows] - 1
        shifted = tokens + self._for_action[parents, self._rows]
        at_action = self._read(shifted + self._positions[places], parents, places)
        latents = self._latent(at_action)
        if self._settings.predict_change:
            latents += self._windows[parents, self._rows, places - 1]
        kernels.extend_windows(
            self._windows, self._lengths, leaf, parents, tokens, kernels.normalised(latents)
        )
        continuations = 0.5 + 0.5 * np.tanh(0.5 * self._continuation(at_action)[:, 0])
        return self._decode(self._reward(at_action)), continuations, *self._predict(leaf)

    def _predict(self, node: int) -> tuple[Floats, Floats]:
        count = self._windows.shape[2] - 1
        window = self._windows[node, :, :count].copy()
        if self._shift is not None:
            shift_tokens(window, self._shift)
            self._for_action[node] = LATENT_SHARE * window[self._rows, 2 * self._lengths[node] - 2]
        window += self._positions[:count]
        tokens = window.reshape(-1, self._settings.width)
        newest = self._rows * count + (2 * self._lengths[node] - 2)
        at_latent = self._read(tokens, self._zeros + node, self._zeros, newest)
        return self._policy(at_latent), self._decode(self._value(at_latent))

    def _read(self, x: Floats, nodes: Integers, first: Integers, wanted: Integers | None = None) -> Floats:
        """Run new tokens [B * Q, d] through the transformer. Return the `wanted` rows, ready for heads."""
        hidden, heads = kernels.normalised(x), self._settings.heads
        for layer, cache in zip(self._layers, self._cache, strict=True):
            projected = hidden.dot(layer.project)
            seen = kernels.attend(projected, layer.project_bias, heads, self._rotations, cache, nodes, first)
            if wanted is not None and layer is self._layers[-1]:
                x, seen = x.take(wanted, 0), seen.take(wanted, 0)
            hidden = kernels.add_and_normalise(x, seen.dot(layer.mix), layer.mix_bias)
            hidden = kernels.gelu(hidden.dot(layer.up), layer.ones, layer.up_bias)
            hidden = kernels.add_and_normalise(x, hidden.dot(layer.down), layer.down_bias)
        hidden *= self._gain
        hidden += self._bias
        return kernels.normalised(hidden)

    def _embed(self, actions: Floats) -> Floats:
        if self._discrete:
            return self._actions[actions[..., 0].astype(np.int64)]
        mapped = actions.dot(self._actions)
        return softmax(mapped.reshape(-1, GROUP)).reshape(mapped.shape)

    def _decode(self, logits: Floats) -> Floats:
        logits -= logits.max(1, keepdims=True)
        weights = np.exp(logits, out=logits)
        return kernels.unsquash(weights.dot(self._centres) / weights.sum(1))


class _Layer:
    def __init__(self, block: Any) -> None:
        self.project, self.project_bias = _folded(block.attention_norm, block.project)
        self.mix, self.mix_bias = _array(block.mix.weight.T), _array(block.mix.bias)
        self.up, self.up_bias = _folded(block.feed_norm, block.feed[0])
        self.down, self.down_bias = _array(block.feed[2].weight.T), _array(block.feed[2].bias)
        self.ones = np.ones_like(self.up_bias)


class _Head:
    def __init__(self, head: Head, outputs: int | None = None) -> None:
        self._hidden, self._hidden_bias = _folded(head.norm, head.hidden)
        self._gain, self._bias = _array(head.hidden_norm.weight), _array(head.hidden_norm.bias)
        self._out, self._out_bias = _array(head.out.weight[:outputs].T), _array(head.out.bias[:outputs])

    def __call__(self, normalised: Floats) -> Floats:
        hidden = normalised.dot(self._hidden)
        hidden += self._hidden_bias
        outputs = kernels.gelu(kernels.normalised(hidden), self._gain, self._bias).dot(self._out)
        outputs += self._out_bias
        return outputs


def _folded(norm: nn.LayerNorm, linear: nn.Linear) -> tuple[Floats, Floats]:
    """Return the matrix and the bias of a linear layer that also does the gain and the bias of a norm."""
    matrix = _array(linear.weight.T)
    return _array(norm.weight)[:, None] * matrix, _array(norm.bias) @ matrix + _array(linear.bias)


def _array(tensor: torch.Tensor) -> Floats:
    return tensor.detach().numpy().copy()
