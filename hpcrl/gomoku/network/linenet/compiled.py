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
from hpcrl.gomoku.network.linenet import backward, forward, int8
from hpcrl.gomoku.network.linenet.definition import MATRICES, REACH, leak_of, points_of, shape_by_code
from hpcrl.gomoku.network.linenet.forward import Grid, Layers, Workspace
from hpcrl.gomoku.network.linenet.matmul import ROWS
from hpcrl.gomoku.network.planes import LINE_PLANES, Floats, Planes, stem_planes, stone_planes
from hpcrl.nn.simd import LANES
from hpcrl.rl.inference import Future

Result = TypeVar("Result")

# What model files call the fields of `Layers`.
_BLOCK_NAMES = "send", "sent", "loudness", "listening", "receive", "receive_bias", "mix", "mix_bias"
_HEAD_NAMES = (
    f"{layer}.{part}" for layer in ("policy", "value_hidden", "value") for part in ("weight", "bias")
)
NAMES = "stem.weight", "stem.bias", *(f"lines.{name}" for name in _BLOCK_NAMES), *_HEAD_NAMES, "other_points"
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
def _grid(height: int, width: int, planes: int, points: int, leak: float, in_bytes: bool) -> Grid:
    stride = width + REACH
    rows, columns = np.divmod(np.arange(height * width), width)
    strides = np.array([dy * stride + dx for dx, dy in DIRECTIONS])
    cells, history = (rows + REACH) * stride + columns + REACH, stone_planes(planes) // 2 - 1
    return Grid(cells, strides, history, shape_by_code(), stem_planes(planes), points, leak, in_bytes)


@functools.lru_cache(maxsize=16)
def _workspace(
    thread: int, height: int, width: int, planes: int, channels: int, units: int, value_units: int, slots: int
) -> Workspace:
    """Return scratch arrays. Networks of one size share them, but threads must not."""
    area, cells = height * width, (height + 2 * REACH + 1) * (width + REACH)
    rows = _round_up(area, ROWS)
    return Workspace(
        zero_row=_aligned(1, max(channels, units)),
        points=np.zeros(area + 1, np.int64),
        cells=np.zeros(area, np.int64),
        planes=_aligned(planes, rows),
        digits=np.zeros((2, cells), np.uint16),
        codes=np.zeros((2, cells), np.uint16),
        patterns=np.zeros((4, area), np.uint8),
        pooled=_aligned(2 * channels),
        hidden=_aligned(value_units),
        packed=_aligned(rows, max(channels, units)),
        scratch=_aligned(LANES),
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


def _kernel_view(name: str, array: NDArray[Any]) -> NDArray[Any]:
    """Return a view of a model's array, with its axes as the kernels have them."""
    if name == "stem.weight":
        return array[:, :, 0, 0].T
    if name == "value_hidden.weight":
        return array.T.reshape(2, -1, len(array))  # The means' rows and the maxima's are padded apart.
    return array.reshape(-1) if name in ("policy.weight", "value.weight") else array


def _multiples(name: str) -> tuple[int, ...]:
    if name == "stem.weight":
        return ROWS, LANES
    is_matrix = name in ("lines.send", "lines.receive", "lines.mix", "value_hidden.weight")
    return (LANES, LANES) if is_matrix else (LANES,)


class LineInference:
    """Evaluates planes [B, input_planes, height, width], and finds the gradient of AlphaZero's loss.

    Unless it must be `exact`, as for gradients, it multiplies in 8 bits on a CPU where that is faster.
    """

    def __init__(self, weights: Mapping[str, NDArray[Any]], threads: int = 1, *, exact: bool = False) -> None:
        self._threads, self._may_round = threads, int8.HAS_VNNI and not exact and points_of(weights) > 0
        self.load(weights)

    def load(self, weights: Mapping[str, NDArray[Any]]) -> None:
        self._points, self._leak = points_of(weights), leak_of(weights)
        self.input_planes = weights["stem.weight"].shape[1] + (LINE_PLANES if self._points else 0)
        complete = {"other_points": np.zeros(2), **weights}
        self._layers = Layers(
            *(_padded(_kernel_view(name, complete[name]), *_multiples(name)) for name in NAMES)
        )
        # Rounding would hide a NaN, and with it a network that has diverged.
        self._in_bytes = self._may_round and all(np.isfinite(array).all() for array in self._layers)
        if self._in_bytes:
            matrices = {name: _padded(int8.quantised(getattr(self._layers, name))) for name in MATRICES}
            self._layers = self._layers._replace(**matrices)

    def submit(self, inputs: NDArray[Any]) -> Future:
        flat, logits, values = self._arrays(inputs)

        def work(part: slice) -> None:
            forward.evaluate(self._layers, *self._scratch(inputs, 1), flat[part], logits[part], values[part])

        _in_threads(work, len(flat), self._threads)
        return Future((logits, values))

    def add_gradients(
        self, inputs: NDArray[Any], targets: backward.Targets, gradients: Mapping[str, Floats]
    ) -> tuple[Floats, Floats]:
        """Add the loss's gradient to `gradients`, named as the weights. Returns logits and values."""
        assert not self._in_bytes
        layers, (flat, logits, values) = self._layers, self._arrays(inputs)
        back = backward.Transposed(
            *(_padded(getattr(layers, name).mT) for name in backward.Transposed._fields)
        )

        def work(part: slice) -> Layers:
            found = Layers(*(_aligned(*array.shape) for array in layers))
            grid, space = self._scratch(inputs, len(layers.mix) + 1)
            like = grid.cells, space.pooled, space.hidden, space.messages
            like_rows = space.trunk[0], space.inner[0], space.projected[0], space.aggregated[0]
            grads = backward.Gradients(*(_aligned(*array.shape) for array in (*like, *like_rows)))
            wanted = targets._replace(
                policies=targets.policies[part], illegal=targets.illegal[part], results=targets.results[part]
            )
            backward.add_gradients(
                layers, back, found, grid, space, grads, flat[part], wanted, logits[part], values[part]
            )
            return found

        for found in _in_threads(work, len(flat), self._threads):
            for name, padded in zip(NAMES, found, strict=True):
                if name in gradients:
                    gradient = _kernel_view(name, gradients[name])
                    gradient += padded[tuple(map(slice, gradient.shape))]
        return logits, values

    def _arrays(self, inputs: NDArray[Any]) -> tuple[Planes, Floats, Floats]:
        """Return the inputs as [B, C, A], and room for their logits and values."""
        count, depth, height, width = inputs.shape
        if depth != self.input_planes:  # The kernels check no index.
            raise ValueError(f"the network takes {self.input_planes} planes, not {depth}")
        flat = np.ascontiguousarray(inputs, np.uint8).reshape(count, depth, height * width)
        return flat, np.empty((count, height * width), np.float32), np.empty(count, np.float32)

    def _scratch(self, inputs: NDArray[Any], slots: int) -> tuple[Grid, Workspace]:
        board, layers = inputs.shape[2:], self._layers
        sizes = len(layers.stem), len(layers.policy), layers.send.shape[2], len(layers.value)
        space = _workspace(threading.get_ident(), *board, *sizes, slots)
        return _grid(*board, self.input_planes, self._points, self._leak, self._in_bytes), space
