"""The product of small matrices, for kernels."""

from typing import Any

import numpy as np

from hpcrl.nn.arrays import Floats
from hpcrl.nn.simd import HAS_AVX512, LANES, double_zeros, larger, load_like, repeat_like, store, zeros
from hpcrl.runtime.kernels import in_place_kernel, inlined_kernel, never_inline

ROWS = 4  # Matrices are padded to a multiple of this in height, and of LANES in width.
YES: Any = np.True_  # For `multiply`, which would be compiled once more for each literal.
NO: Any = np.False_


@inlined_kernel
def _multiply_columns(
    zero: Floats,
    lane: int,
    out: Floats,
    start: Floats,
    bias: Floats,
    left: Floats,
    transposed: bool,
    right: Floats,
    rectify: bool,
) -> None:
    """Do the columns of `multiply` from `lane` on, as many as `zero` has lanes."""
    rows, width = out.shape
    across, along = (1, left.shape[1]) if transposed else (left.shape[1], 1)
    down, shift = width if len(start) > 1 else 0, load_like(zero, bias, lane)
    for row in range(0, rows, ROWS):
        at = row * down + lane
        first, second = load_like(zero, start, at) + shift, load_like(zero, start, at + down) + shift
        third = load_like(zero, start, at + 2 * down) + shift
        fourth = load_like(zero, start, at + 3 * down) + shift
        for step in range(len(right)):
            at, factors = row * across + step * along, load_like(zero, right, step * width + lane)
            first += repeat_like(zero, left, at) * factors
            second += repeat_like(zero, left, at + across) * factors
            third += repeat_like(zero, left, at + 2 * across) * factors
            fourth += repeat_like(zero, left, at + 3 * across) * factors
        if rectify:
            first, second = larger(zero, first), larger(zero, second)
            third, fourth = larger(zero, third), larger(zero, fourth)
        at = row * width + lane
        store(out, at, first)
        store(out, at + width, second)
        store(out, at + 2 * width, third)
        store(out, at + 3 * width, fourth)


@in_place_kernel
def multiply(
    out: Floats, start: Floats, bias: Floats, left: Floats, transposed: bool, right: Floats, rectify: bool
) -> None:
    """Set `out` to start + bias + left @ right, with `left` transposed if `transposed`.

    `start` may be `out`, or a single row. Rows are done in groups of ROWS, so the arrays' memory must go on
    to the end of the last group.
    """
    never_inline()
    lane, width = 0, out.shape[1]
    while lane < width:
        # Two vectors for each row keep both of a core's multipliers busy, if its registers can hold them.
        if HAS_AVX512 and lane + LANES < width:
            _multiply_columns(double_zeros(), lane, out, start, bias, left, transposed, right, rectify)
            lane += 2 * LANES
        else:
            _multiply_columns(zeros(), lane, out, start, bias, left, transposed, right, rectify)
            lane += LANES
