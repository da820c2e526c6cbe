"""The line network on a CPU: pads its weights for the kernels, and shares a batch among threads."""

import functools
import math
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from hpcrl.gomoku.board.shapes import DIRECTIONS
from hpcrl.gomoku.network.linenet import backward, forward
from hpcrl.gomoku.network.linenet.definition import REACH, shape_by_code
from hpcrl.gomoku.network.linenet.forward import Grid, Layers, Workspace
from hpcrl.gomoku.network.linenet.simd import LANES, ROWS, multiply
from hpcrl.gomoku.network.planes import Floats, stone_planes
from hpcrl.rl.inference import Future

Result = TypeVar("Result")

# What model files call the fields of `Layers`.
_BLOCK_NAMES = "send", "sent", "loudness", "listening", "receive", "receive_bias", "mix", "mix_bias"
NAMES = "stem.weight", "stem.bias", "policy.weight", *(f"lines.{name}" for name in _BLOCK_NAMES)
CACHE_LINE = 64
FEWEST_ROWS_PER_THREAD = 16  # Fewer take less time than waking it.


def _aligned(*shape: int) -> Floats:
    """Return zeros whose lanes do not straddle cache lines."""
    spare = np.zeros(math.prod(shape) + CACHE_LINE // 4, np.float32)
    start = -spare.ctypes.data % CACHE_LINE // 4
    return spare[start : start + math.prod(shape)].reshape(shape)


def _round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def _padded(array: NDArray[Any], *multiples: int) -> Floats:
    """Return a copy whose last axes are rounded up to these multiples."""
    every = (1,) * (array.ndim - len(multiples)) + multiples
    copy = _aligned(*map(_round_up, array.shape, every))
    copy[tuple(map(slice, array.shape))] = array
    return copy


@functools.lru_cache(maxsize=8)
def _grid(height: int, width: int, history: int) -> Grid:
    stride = width + REACH
    rows, columns = np.divmod(np.arange(height * width), width)
    strides = np.array([dy * stride + dx for dx, dy in DIRECTIONS])
    return Grid((rows + REACH) * stride + columns + REACH, strides, history, shape_by_code())


@functools.lru_cache(maxsize=64)
def _workspace(
    thread: int, height: int, width: int, planes: int, channels: int, units: int, slots: int
) -> Workspace:
    """Return scratch arrays. Networks of one size share them, but threads must not."""
    area, cells = height * width, (height + 2 * REACH + 1) * (width + REACH)
    rows = _round_up(area, ROWS)
    return Workspace(
        zero_row=_aligned(1, max(channels, units)),
        planes=_aligned(planes, rows),
        digits=np.zeros((2, cells), np.uint16),
        codes=np.zeros((2, cells), np.uint16),
        patterns=np.zeros((4, area), np.uint8),
        messages=_aligned(cells, LANES),
        trunk=_aligned(slots, rows, channels),
        inner=_aligned(slots, rows, channels),
        projected=_aligned(slots, rows, units),
        aggregated=_aligned(slots, rows, units),
    )


@functools.cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads)


def _in_threads(work: Callable[[slice], Result], rows: int, threads: int) -> list[Result]:
    count = max(1, min(threads, rows // FEWEST_ROWS_PER_THREAD))
    first, *rest = (slice(rows * part // count, rows * (part + 1) // count) for part in range(count))
    others = [_pool(threads - 1).submit(work, part) for part in rest]
    return [work(first), *(other.result() for other in others)]


class Trunk:
    """The stem, the blocks, the policy and the pooling: all that looks at points."""

    def __init__(self, weights: Mapping[str, NDArray[Any]], threads: int = 1) -> None:
        self._threads, self._shapes = threads, [weights[name].shape for name in NAMES]
        stem, bias, policy, *blocks = (weights[name] for name in NAMES)
        self.channels, self.input_planes = stem.shape[:2]
        self._layers = Layers(
            _padded(stem[:, :, 0, 0].T, ROWS, LANES),
            _padded(bias, LANES),
            _padded(policy.ravel(), LANES),
            *(
                _padded(array, LANES, LANES) if name in backward.Transposed._fields else _padded(array, LANES)
                for name, array in zip(Layers._fields[3:], blocks, strict=True)
            ),
        )

    def evaluate(self, planes: Floats) -> tuple[Floats, Floats]:
        """Return logits [B, A], and each padded channel's sum and maximum [B rounded up, 2, channels]."""
        flat = self._flat(planes)
        logits = np.empty((len(flat), flat.shape[2]), np.float32)
        pooled = np.zeros((_round_up(len(flat), ROWS), 2, len(self._layers.policy)), np.float32)

        def work(part: slice) -> None:
            forward.evaluate(self._layers, *self._scratch(planes, 1), flat[part], logits[part], pooled[part])

        _in_threads(work, len(flat), self._threads)
        return logits, pooled

    def gradients(
        self, planes: Floats, pooled: Floats, logits_grad: Floats, pooled_grad: Floats
    ) -> list[Floats]:
        """Return one for each of NAMES, from those for the results of `evaluate`."""
        layers, flat = self._layers, self._flat(planes)
        back = backward.Transposed(
            *(_padded(getattr(layers, name).mT) for name in backward.Transposed._fields)
        )
        given = flat, pooled, np.ascontiguousarray(logits_grad), _padded(pooled_grad, LANES)

        def work(part: slice) -> Layers:
            found = Layers(*(_aligned(*array.shape) for array in layers))
            grid, space = self._scratch(planes, len(layers.mix) + 1)
            like = space.messages, space.trunk[0], space.inner[0], space.projected[0], space.aggregated[0]
            grads = backward.Gradients(*(_aligned(*array.shape) for array in like))
            backward.add_gradients(layers, back, found, grid, space, grads, *(rows[part] for rows in given))
            return found

        parts = _in_threads(work, len(flat), self._threads)
        stem, bias, policy, *blocks = (
            functools.reduce(np.add, arrays) for arrays in zip(*parts, strict=True)
        )
        shaped = stem.T[:, :, None, None], bias, policy[None, :, None, None], *blocks
        return [array[tuple(map(slice, shape))] for array, shape in zip(shaped, self._shapes, strict=True)]

    def _flat(self, planes: Floats) -> Floats:
        count, depth, height, width = planes.shape
        if depth != self.input_planes:  # The kernels check no index.
            raise ValueError(f"the network takes {self.input_planes} planes, not {depth}")
        return np.ascontiguousarray(planes, np.float32).reshape(count, depth, height * width)

    def _scratch(self, planes: Floats, slots: int) -> tuple[Grid, Workspace]:
        board, layers = planes.shape[2:], self._layers
        space = _workspace(threading.get_ident(), *board, len(layers.stem), *layers.send.shape[1:], slots)
        return _grid(*board, stone_planes(self.input_planes) // 2 - 1), space


class LineInference:
    def __init__(self, weights: Mapping[str, NDArray[Any]], threads: int) -> None:
        self._threads = threads
        self.load(weights)

    def load(self, weights: Mapping[str, NDArray[Any]]) -> None:
        self._trunk = Trunk(weights, self._threads)
        self.input_planes = self._trunk.input_planes
        hidden = weights["value_hidden.weight"]
        self._hidden = _padded(hidden.T.reshape(2, -1, len(hidden)), LANES, LANES).reshape(-1, len(hidden))
        self._hidden_bias, self._zero_row = _padded(weights["value_hidden.bias"]), _aligned(1, len(hidden))
        self._value, self._value_bias = weights["value.weight"][0], weights["value.bias"]
        self._policy_bias = weights["policy.bias"]

    def submit(self, inputs: Floats) -> Future:
        logits, pooled = self._trunk.evaluate(inputs)
        logits += self._policy_bias
        pooled[:, 0] /= logits.shape[1]
        features = pooled.reshape(len(pooled), len(self._hidden))
        hidden = np.empty((len(pooled), len(self._value)), np.float32)
        multiply(hidden, self._zero_row, self._hidden_bias, features, False, self._hidden, True)
        values = np.tanh(np.vecdot(hidden[: len(inputs)], self._value) + self._value_bias)
        return Future((logits, values))
