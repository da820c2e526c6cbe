"""Layers over rows [N, d] that work in the memory of torch's weights and add to their gradients.

`backward` takes the gradient at the last `forward`'s result, which it may overwrite, and returns that at its
input.
"""

from typing import Any, Protocol

import numpy as np
from torch import Tensor, nn

from hpcrl.nn.arrays import Floats
from hpcrl.unizero.config.model import GROUP
from hpcrl.unizero.cpu import training_kernels as kernels
from hpcrl.unizero.networks.transformer import LATENT_SHARE, Backbone, Dropout

NO_DROPOUT = np.zeros((0, 0, 0, 0), np.float32)


class Layer(Protocol):
    def forward(self, x: Floats) -> Floats: ...

    def backward(self, grad: Floats) -> Floats: ...


def memory_of(weight: Tensor) -> tuple[Floats, Floats]:
    """Return a weight and its gradient. That of a frozen one goes nowhere."""
    array = weight.detach().numpy()
    return array, np.zeros_like(array) if weight.grad is None else weight.grad.numpy()


class Linear:
    def __init__(self, linear: nn.Linear, outputs: int | None = None) -> None:
        self._matrix, self._matrix_grad = (array[:outputs] for array in memory_of(linear.weight))
        self._bias, self._bias_grad = (array[:outputs] for array in memory_of(linear.bias))

    def forward(self, x: Floats) -> Floats:
        self._x, out = x, x.dot(self._matrix.T)
        kernels.add_to_rows(out, self._bias)
        return out

    def backward(self, grad: Floats) -> Floats:
        self.add_gradients(grad)
        return grad.dot(self._matrix)

    def add_gradients(self, grad: Floats) -> None:
        self._matrix_grad += grad.T.dot(self._x)
        kernels.add_rows_to(self._bias_grad, grad)


class Norm:
    def __init__(self, norm: nn.LayerNorm) -> None:
        self._gain, self._gain_grad = memory_of(norm.weight)
        self._bias, self._bias_grad = memory_of(norm.bias)

    def forward(self, x: Floats) -> Floats:
        self._x, self._moments, out = x, np.empty((len(x), 2), np.float32), np.empty_like(x)
        kernels.norm_forward(x, self._gain, self._bias, out, self._moments)
        return out

    def backward(self, grad: Floats) -> Floats:
        kernels.add_rows_to(self._bias_grad, grad)
        kernels.norm_backward(grad, self._x, self._moments, self._gain, self._gain_grad)
        return grad


class Gelu:
    def forward(self, x: Floats) -> Floats:
        self._derivatives = np.empty_like(x)
        kernels.gelu_forward(x.reshape(-1), self._derivatives.reshape(-1))
        return x

    def backward(self, grad: Floats) -> Floats:
        grad *= self._derivatives
        return grad


class Chain:
    def __init__(self, *layers: Layer) -> None:
        self._layers = layers

    def forward(self, x: Floats) -> Floats:
        for layer in self._layers:
            x = layer.forward(x)
        return x

    def backward(self, grad: Floats) -> Floats:
        for layer in reversed(self._layers):
            grad = layer.backward(grad)
        return grad


def mlp(layers: Any) -> Chain:
    return Chain(Linear(layers[0]), Gelu(), Linear(layers[2]))


class ActionTokens:
    def __init__(self, weight: Tensor, *, discrete: bool) -> None:
        self._matrix, self._matrix_grad = memory_of(weight)
        self._choices = np.arange(len(weight), dtype=np.float32) if discrete else None

    def forward(self, actions: Floats) -> Floats:
        self._x = actions if self._choices is None else (actions == self._choices).astype(np.float32)
        out = self._x.dot(self._matrix)
        if self._choices is not None:
            return out
        self._groups = softmax(out.reshape(-1, GROUP))
        return self._groups.reshape(out.shape)

    def backward(self, grad: Floats) -> None:
        if self._choices is None:
            along = self._groups * grad.reshape(-1, GROUP)
            grad = (along - self._groups * along.sum(1, keepdims=True)).reshape(grad.shape)
        self._matrix_grad += self._x.T.dot(grad)


class Transformer:
    def __init__(self, backbone: Backbone) -> None:
        rotations = None if backbone.rotations is None else backbone.rotations.numpy()
        self._positions = None if backbone.positions is None else memory_of(backbone.positions)
        self._shift = _TokenShift(backbone.shift.map) if backbone.shift else None
        self._blocks, self._norm = (
            [_Block(block, rotations) for block in backbone.blocks],
            Norm(backbone.norm),
        )

    def forward(self, tokens: Floats, drop: Dropout | None = None, *, latents_only: bool = False) -> Floats:
        """Return rows [B * T, d] for [B, T, d]. `latents_only` gives half, and allows no `backward`."""
        self._shape = tokens.shape
        if self._shift:
            self._shift.forward(tokens)
        if self._positions:
            tokens += self._positions[0][: tokens.shape[1]]
        x = tokens.reshape(-1, tokens.shape[2])
        self._kept = _drop(x, drop, tokens.shape)
        for block in self._blocks:
            x = block.forward(x, tokens.shape, drop, latents_only and block is self._blocks[-1])
        return self._norm.forward(x)

    def backward(self, grad: Floats) -> Floats:
        grad = self._norm.backward(grad)
        for block in reversed(self._blocks):
            grad = block.backward(grad)
        grad = _times(grad, self._kept).reshape(self._shape)
        if self._positions:
            self._positions[1][: self._shape[1]] += grad.sum(0)
        if self._shift:
            self._shift.backward(grad)
        return grad


def shift_tokens(tokens: Floats, matrix: Floats) -> Floats:
    """Do `TokenShift` in place, on latents and actions in turn [B, T, d]. Return the changes as rows."""
    later = tokens[:, 2::2]
    changes = (later - tokens[:, :-2:2]).reshape(-1, len(matrix))
    later += changes.dot(matrix).reshape(later.shape)
    tokens[:, 1::2] += LATENT_SHARE * tokens[:, :-1:2]
    return changes


class _TokenShift:
    """Works in place, on tokens [B, T, d] and on their gradient."""

    def __init__(self, weight: Tensor) -> None:
        self._matrix, self._matrix_grad = memory_of(weight)

    def forward(self, tokens: Floats) -> None:
        self._changes = shift_tokens(tokens, self._matrix)

    def backward(self, grad: Floats) -> None:
        grad[:, :-1:2] += LATENT_SHARE * grad[:, 1::2]
        later = grad[:, 2::2]
        rows = later.reshape(self._changes.shape)
        self._matrix_grad += self._changes.T.dot(rows)
        at_changes = rows.dot(self._matrix.T).reshape(later.shape)
        later += at_changes
        grad[:, :-2:2] -= at_changes


class _Block:
    def __init__(self, block: Any, rotations: Floats | None) -> None:
        self._heads, self._rotations = block.heads, rotations
        self._project, self._mix = Chain(Norm(block.attention_norm), Linear(block.project)), Linear(block.mix)
        self._feed = Chain(Norm(block.feed_norm), mlp(block.feed))

    def forward(self, x: Floats, shape: tuple[int, ...], drop: Dropout | None, latents_only: bool) -> Floats:
        windows, count, _ = shape
        self._projected = self._project.forward(x).reshape(windows, count, 3, self._heads, -1)
        self._rotate(self._projected, 1.0)
        self._weights, seen = np.empty((windows, self._heads, count, count), np.float32), np.zeros_like(x)
        self._kept = drop.factors(self._weights.shape) if drop else NO_DROPOUT
        kernels.attention_forward(self._projected, self._kept, self._weights, self._by_head(seen))
        if latents_only:
            x, seen = x[::2], seen[::2]
        middle = self._mix.forward(seen)
        self._kept_mix = _drop(middle, drop, shape)
        middle += x
        out = self._feed.forward(middle)
        self._kept_feed = _drop(out, drop, shape)
        out += middle
        return out

    def backward(self, grad: Floats) -> Floats:
        grad += self._feed.backward(_times(grad, self._kept_feed))
        at_seen = self._mix.backward(_times(grad, self._kept_mix))
        at_projected = np.zeros_like(self._projected)
        kernels.attention_backward(
            self._by_head(at_seen), self._projected, self._kept, self._weights, at_projected
        )
        self._rotate(at_projected, -1.0)
        grad += self._project.backward(at_projected.reshape(len(grad), -1))
        return grad

    def _by_head(self, rows: Floats) -> Floats:
        return rows.reshape(*self._projected.shape[:2], self._heads, -1)

    def _rotate(self, projected: Floats, direction: float) -> None:
        if self._rotations is not None:
            kernels.rotate(projected.reshape(*projected.shape[:4], 2, -1), self._rotations, direction)


def softmax(logits: Floats) -> Floats:
    weights = np.exp(logits - logits.max(1, keepdims=True))
    weights /= weights.sum(1, keepdims=True)
    return weights


def _drop(rows: Floats, drop: Dropout | None, shape: tuple[int, ...]) -> Floats | None:
    """Apply dropout in place, and return its factors."""
    if not drop:
        return None
    kept = drop.factors(shape).reshape(rows.shape)
    rows *= kept
    return kept


def _times(grad: Floats, kept: Floats | None) -> Floats:
    return grad if kept is None else grad * kept
