"""The line network on a CPU: pads its weights for the kernels, and shares a batch among threads."""

import functools
import math
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from hpcrl.alphazero.snapshot import Snapshot
from hpcrl.gomoku.board.shapes import DIRECTIONS
from hpcrl.gomoku.networks.architecture import Architecture
from hpcrl.gomoku.networks.linenet import backward, forward, int8
from hpcrl.gomoku.networks.linenet.definition import BLOCK_WEIGHTS, MATRICES, REACH
from hpcrl.gomoku.networks.linenet.forward import Grid, Layers, Workspace
from hpcrl.gomoku.networks.planes import Planes
from hpcrl.nn.arrays import Floats
from hpcrl.nn.matmul import ROWS
from hpcrl.nn.simd import LANES
from hpcrl.rl.inference import Future
from hpcrl.runtime.errors import UsageError

Result = TypeVar("Result")

_HEAD_NAMES = (
    f"{layer}.{part}" for layer in ("policy", "value_hidden", "value") for part in ("weight", "bias")
)
# The weights in the order of the fields of `Layers`.
NAMES = "stem.weight", "stem.bias", *(f"lines.{name}" for name in BLOCK_WEIGHTS), *_HEAD_NAMES, "other_points"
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
def _grid(height: int, width: int, architecture: Architecture, in_bytes: bool) -> Grid:
    stride = width + REACH
    rows, columns = np.divmod(np.arange(height * width), width)
    strides = np.array([dy * stride + dx for dx, dy in DIRECTIONS])
    cells = (rows + REACH) * stride + columns + REACH
    return Grid(
        cells, strides, architecture.planes.stem, architecture.fewest_chosen, architecture.leak, in_bytes
    )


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


def _in_threads(work: Callable[[int, slice], Result], rows: int, threads: int) -> list[Result]:
    count = max(1, min(threads, rows // FEWEST_ROWS_PER_THREAD))
    first, *rest = (slice(rows * part // count, rows * (part + 1) // count) for part in range(count))
    others = [_pool(threads - 1).submit(work, number, part) for number, part in enumerate(rest, 1)]
    return [work(0, first), *(other.result() for other in others)]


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


def _pairs(layers: Layers, named: Mapping[str, NDArray[Any]]) -> Iterator[tuple[Floats, NDArray[Any]]]:
    """Yield views of each layer without its padding, and of the model's array with its name."""
    for name, padded in zip(NAMES, layers, strict=True):
        if name in named:
            array = _kernel_view(name, named[name])
            yield padded[tuple(map(slice, array.shape))], array


class LineInference:
    """Evaluates planes [B, planes.total, height, width].

    Unless it must be `exact`, as for gradients, it multiplies in 8 bits on a CPU where that is faster.
    """

    def __init__(self, snapshot: Snapshot, threads: int = 1, *, exact: bool = False) -> None:
        self._architecture, self.threads = Architecture(**snapshot.architecture), threads
        self._may_round = int8.HAS_VNNI and not exact and self._architecture.points > 0
        self.planes = self._architecture.planes
        if snapshot.weights["stem.weight"].shape[1] != self.planes.stem:  # The kernels check no index.
            raise UsageError("the model is damaged: its weights do not fit its architecture.")
        complete = {"other_points": np.zeros(2), **snapshot.weights}  # A network on all points has no others.
        self._floats = Layers(
            *(_padded(_kernel_view(name, complete[name]), *_multiples(name)) for name in NAMES)
        )
        self.load(snapshot.weights)

    def load(self, weights: Mapping[str, NDArray[Any]]) -> None:
        for padded, array in _pairs(self._floats, weights):
            padded[...] = array
        self._layers = self._floats
        # Rounding would hide a NaN, and with it a network that has diverged.
        self._in_bytes = self._may_round and all(np.isfinite(array).all() for array in self._layers)
        if self._in_bytes:
            matrices = {name: _padded(int8.quantised(getattr(self._layers, name))) for name in MATRICES}
            self._layers = self._layers._replace(**matrices)

    def submit(self, inputs: NDArray[Any]) -> Future:
        flat, logits, values = self._arrays(inputs)

        def work(_: int, part: slice) -> None:
            forward.evaluate(
                *self.kernel_arguments(*inputs.shape[2:]), flat[part], logits[part], values[part]
            )

        _in_threads(work, len(flat), self.threads)
        return Future((logits, values))

    def kernel_arguments(self, height: int, width: int, slots: int = 1) -> tuple[Layers, Grid, Workspace]:
        """Return what `forward.evaluate_one` needs, for a kernel that calls it on this thread."""
        layers = self._layers
        sizes = len(layers.stem), len(layers.policy), layers.send.shape[2], len(layers.value)
        space = _workspace(threading.get_ident(), height, width, *sizes, slots)
        return layers, _grid(height, width, self._architecture, self._in_bytes), space

    def _arrays(self, inputs: NDArray[Any]) -> tuple[Planes, Floats, Floats]:
        """Return the inputs as [B, C, A], and room for their logits and values."""
        count, depth, height, width = inputs.shape
        if depth != self.planes.total:  # The kernels check no index.
            raise ValueError(f"the network takes {self.planes.total} planes, not {depth}")
        flat = np.ascontiguousarray(inputs, np.uint8).reshape(count, depth, height * width)
        return flat, np.empty((count, height * width), np.float32), np.empty(count, np.float32)


class LineGradients(LineInference):
    """Also finds the gradient of AlphaZero's loss. Its arrays last from one update to the next."""

    def __init__(self, snapshot: Snapshot, threads: int = 1) -> None:
        super().__init__(snapshot, threads, exact=True)
        self._back = backward.Transposed(*(_padded(getattr(self._floats, name).mT) for name in MATRICES))
        # By the part of a batch and the board: the layers' gradients, and scratch.
        self._parts: dict[tuple[int, ...], tuple[Layers, backward.Gradients]] = {}

    def add_gradients(
        self, inputs: NDArray[Any], targets: backward.Targets, gradients: Mapping[str, Floats]
    ) -> tuple[Floats, Floats]:
        """Add the loss's gradient to `gradients`, named as the weights. Returns logits and values."""
        (flat, logits, values), (height, width) = self._arrays(inputs), inputs.shape[2:]
        for name in MATRICES:
            getattr(self._back, name)[...] = getattr(self._floats, name).mT

        def work(number: int, part: slice) -> Layers:
            layers, grid, space = self.kernel_arguments(height, width, len(self._floats.mix) + 1)
            if (number, height, width) not in self._parts:
                self._parts[number, height, width] = self._new_part(grid, space)
            found, grads = self._parts[number, height, width]
            for array in found:
                array.fill(0)
            wanted = targets._replace(
                policies=targets.policies[part], illegal=targets.illegal[part], results=targets.results[part]
            )
            backward.add_gradients(
                layers, self._back, found, grid, space, grads, flat[part], wanted, logits[part], values[part]
            )
            return found

        for found in _in_threads(work, len(flat), self.threads):
            for of_part, gradient in _pairs(found, gradients):
                gradient += of_part
        return logits, values

    def _new_part(self, grid: Grid, space: Workspace) -> tuple[Layers, backward.Gradients]:
        found = Layers(*(_aligned(*array.shape) for array in self._floats))
        like = grid.cells, space.pooled, space.hidden, space.messages
        like_rows = space.trunk[0], space.inner[0], space.projected[0], space.aggregated[0]
        return found, backward.Gradients(*(_aligned(*array.shape) for array in (*like, *like_rows)))
