"""Layers over rows [N, d] that work in the memory of torch's weights and add to their gradients.

`backward` takes the gradient at the last `forward`'s result, which it may overwrite, and returns that at its
input. A gradient is called a pull.
"""

from typing import Any, Protocol

import numpy as np
from torch import Tensor, nn

from hpcrl.unizero.config import GROUP
from hpcrl.unizero.lean import training_kernels as kernels
from hpcrl.unizero.tasks import Floats
from hpcrl.unizero.transformer import Backbone, Dropout

NO_DROPOUT = np.zeros((0, 0, 0, 0), np.float32)


class Layer(Protocol):
    def forward(self, x: Floats) -> Floats: ...

    def backward(self, pull: Floats) -> Floats: ...


def memory_of(weight: Tensor) -> tuple[Floats, Floats]:
    """Return a weight and its gradient. That of a frozen one goes nowhere."""
    array = weight.detach().numpy()
    return array, np.zeros_like(array) if weight.grad is None else weight.grad.numpy()


class Linear:
    def __init__(self, linear: nn.Linear, outputs: int | None = None) -> None:
        self._matrix, self._matrix_pull = (array[:outputs] for array in memory_of(linear.weight))
        self._bias, self._bias_pull = (array[:outputs] for array in memory_of(linear.bias))

    def forward(self, x: Floats) -> Floats:
        self._x, out = x, x.dot(self._matrix.T)
        kernels.add_to_rows(out, self._bias)
        return out

    def backward(self, pull: Floats) -> Floats:
        self._matrix_pull += pull.T.dot(self._x)
        kernels.add_rows_to(self._bias_pull, pull)
        return pull.dot(self._matrix)


class Norm:
    def __init__(self, norm: nn.LayerNorm) -> None:
        self._gain, self._gain_pull = memory_of(norm.weight)
        self._bias, self._bias_pull = memory_of(norm.bias)

    def forward(self, x: Floats) -> Floats:
        self._x, self._moments, out = x, np.empty((len(x), 2), np.float32), np.empty_like(x)
        kernels.norm_forward(x, self._gain, self._bias, out, self._moments)
        return out

    def backward(self, pull: Floats) -> Floats:
        kernels.add_rows_to(self._bias_pull, pull)
        kernels.norm_backward(pull, self._x, self._moments, self._gain, self._gain_pull)
        return pull


class Gelu:
    def forward(self, x: Floats) -> Floats:
        self._slopes = np.empty_like(x)
        kernels.gelu_forward(x.reshape(-1), self._slopes.reshape(-1))
        return x

    def backward(self, pull: Floats) -> Floats:
        pull *= self._slopes
        return pull


class Chain:
    def __init__(self, *layers: Layer) -> None:
        self._layers = layers

    def forward(self, x: Floats) -> Floats:
        for layer in self._layers:
            x = layer.forward(x)
        return x

    def backward(self, pull: Floats) -> Floats:
        for layer in reversed(self._layers):
            pull = layer.backward(pull)
        return pull


def perceptron(layers: Any) -> Chain:
    return Chain(Linear(layers[0]), Gelu(), Linear(layers[2]))


class ActionTokens:
    def __init__(self, weight: Tensor, *, discrete: bool) -> None:
        self._matrix, self._matrix_pull = memory_of(weight)
        self._choices = np.arange(len(weight), dtype=np.float32) if discrete else None

    def forward(self, actions: Floats) -> Floats:
        self._x = actions if self._choices is None else (actions == self._choices).astype(np.float32)
        out = self._x.dot(self._matrix)
        if self._choices is not None:
            return out
        self._groups = softmax(out.reshape(-1, GROUP))
        return self._groups.reshape(out.shape)

    def backward(self, pull: Floats) -> None:
        if self._choices is None:
            along = self._groups * pull.reshape(-1, GROUP)
            pull = (along - self._groups * along.sum(1, keepdims=True)).reshape(pull.shape)
        self._matrix_pull += self._x.T.dot(pull)


class Transformer:
    def __init__(self, backbone: Backbone) -> None:
        turns = None if backbone.turns is None else backbone.turns.numpy()
        self._positions = None if backbone.positions is None else memory_of(backbone.positions)
        self._blocks, self._norm = [_Block(block, turns) for block in backbone.blocks], Norm(backbone.norm)

    def forward(self, tokens: Floats, drop: Dropout | None = None, *, latents_only: bool = False) -> Floats:
        """From [B, T, d] to rows. `latents_only` gives every other row, and allows no `backward`."""
        self._shape = tokens.shape
        if self._positions:
            tokens += self._positions[0][: tokens.shape[1]]
        x = tokens.reshape(-1, tokens.shape[2])
        self._kept = _drop(x, drop, tokens.shape)
        for block in self._blocks:
            x = block.forward(x, tokens.shape, drop, latents_only and block is self._blocks[-1])
        return self._norm.forward(x)

    def backward(self, pull: Floats) -> Floats:
        pull = self._norm.backward(pull)
        for block in reversed(self._blocks):
            pull = block.backward(pull)
        pull = _times(pull, self._kept).reshape(self._shape)
        if self._positions:
            self._positions[1][: self._shape[1]] += pull.sum(0)
        return pull


class _Block:
    def __init__(self, block: Any, turns: Floats | None) -> None:
        self._heads, self._turns = block.heads, turns
        self._project, self._mix = Chain(Norm(block.attention_norm), Linear(block.project)), Linear(block.mix)
        self._feed = Chain(Norm(block.feed_norm), perceptron(block.feed))

    def forward(self, x: Floats, shape: tuple[int, ...], drop: Dropout | None, latents_only: bool) -> Floats:
        windows, count, _ = shape
        self._projected = self._project.forward(x).reshape(windows, count, 3, self._heads, -1)
        self._turn(self._projected, 1.0)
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

    def backward(self, pull: Floats) -> Floats:
        pull += self._feed.backward(_times(pull, self._kept_feed))
        at_seen, at_projected = (
            self._mix.backward(_times(pull, self._kept_mix)),
            np.zeros_like(self._projected),
        )
        kernels.attention_backward(
            self._by_head(at_seen), self._projected, self._kept, self._weights, at_projected
        )
        self._turn(at_projected, -1.0)
        pull += self._project.backward(at_projected.reshape(len(pull), -1))
        return pull

    def _by_head(self, rows: Floats) -> Floats:
        return rows.reshape(*self._projected.shape[:2], self._heads, -1)

    def _turn(self, projected: Floats, direction: float) -> None:
        if self._turns is not None:
            kernels.turn(projected.reshape(*projected.shape[:4], 2, -1), self._turns, direction)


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


def _times(pull: Floats, kept: Floats | None) -> Floats:
    return pull if kept is None else pull * kept
