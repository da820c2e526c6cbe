"""The memory that an inference role shares with its workers.

Each worker has a slot for each batch that it may have under way. It fills one and marks it WAITING. The role
marks it TAKEN, writes the outputs, and marks it ANSWERED. So only one side writes to a slot at a time.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import extending, types
from numpy.typing import DTypeLike, NDArray

from hpcrl.runtime.kernels import kernel

ANSWERED, WAITING, TAKEN = range(3)
ALIGNMENT = 128  # In bytes: a cache line or two.


class BatchShapes(NamedTuple):
    """What a worker may ask for."""

    batches: int  # Under way at once.
    rows: int  # The most in a batch.
    input_shape: tuple[int, ...]  # Of a row, like the outputs'.
    input_type: DTypeLike
    output_shapes: tuple[tuple[int, ...], ...]


class SharedBatches:
    """Arrays over `memory`, which starts as zeros. Slot `worker * batches + n` is that worker's nth."""

    def __init__(self, memory: NDArray[np.uint8], shapes: BatchShapes, workers: int) -> None:
        arrays, start = [], 0
        for shape, dtype in _layout(shapes, workers):
            arrays.append(np.ndarray(shape, dtype, memory.data, start))
            start += _aligned_bytes(shape, dtype)
        self._role, self.closed, self.states, self.rows, self.inputs, *self.outputs = arrays

    @staticmethod
    def size(shapes: BatchShapes, workers: int) -> int:
        return sum(_aligned_bytes(shape, dtype) for shape, dtype in _layout(shapes, workers))

    @property
    def version(self) -> int | None:
        """The update that made the role's weights, once it has any."""
        return int(self._role[0]) - 1 if self._role[0] else None

    def set_version(self, version: int) -> None:
        self._role[0] = version + 1

    @property
    def role_has_left(self) -> bool:
        """No batch will be answered any more."""
        return bool(self._role[1])

    def leave(self) -> None:
        self._role[1] = True


def _layout(shapes: BatchShapes, workers: int) -> list[tuple[tuple[int, ...], DTypeLike]]:
    slots = workers * shapes.batches
    return [
        ((2,), np.int64),
        ((workers,), np.int64),
        ((slots,), np.int64),
        ((slots,), np.int64),
        ((slots, shapes.rows, *shapes.input_shape), shapes.input_type),
        *(((slots, shapes.rows, *shape), np.float32) for shape in shapes.output_shapes),
    ]


def _aligned_bytes(shape: tuple[int, ...], dtype: DTypeLike) -> int:
    return ALIGNMENT * math.ceil(math.prod(shape) * np.dtype(dtype).itemsize / ALIGNMENT)


@extending.intrinsic
def _fence(typing_context: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.fence("seq_cst")
        return context.get_dummy_value()

    return types.none(), generate


@kernel
def memory_fence() -> None:
    """Call between a slot's contents and its state. An Arm CPU may otherwise swap the two accesses."""
    _fence()  # type: ignore[call-arg]
