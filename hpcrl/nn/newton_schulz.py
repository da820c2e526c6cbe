"""Muon's step for small matrices on a CPU, where torch's calls cost several times more than their sums."""

import numpy as np

from hpcrl.nn.arrays import Floats, Integers
from hpcrl.nn.matmul import NO, YES, multiply
from hpcrl.nn.simd import LANES
from hpcrl.runtime.kernels import in_place_kernel, int64, kernel

QUINTIC, ITERATIONS = (3.4445, -4.775, 2.0315), 5
SMALLEST_NORM = 1e-12


@kernel
def _aligned_zeros(count: int, height: int, width: int) -> Floats:
    """Return matrices whose lanes do not straddle cache lines."""
    spare = np.zeros(count * height * width + LANES, np.float32)
    start = -(int64(spare.ctypes.data) // 4) % LANES
    return spare[start : start + count * height * width].reshape(count, height, width)


@in_place_kernel
def _iterate(tall: Floats, result: Floats, squares: Floats, zero_row: Floats) -> None:
    """Set `result` to tall @ (a + b G + c G @ G), where G = tall.T @ tall. `squares` is room for three."""
    linear, cubic, quintic = QUINTIC
    gram, factor, polynomial, no_bias = squares[0], squares[1], squares[2], zero_row[0]
    multiply(gram, zero_row, no_bias, tall, YES, tall, NO)
    for row in range(len(gram)):
        for column in range(len(gram)):
            factor[row, column] = np.float32(quintic) * gram[row, column]
        factor[row, row] += np.float32(cubic)
    multiply(polynomial, zero_row, no_bias, gram, NO, factor, NO)
    for row in range(len(gram)):
        polynomial[row, row] += np.float32(linear)
    multiply(result, zero_row, no_bias, tall, NO, polynomial, NO)


@kernel
def move_matrices(
    parameters: Floats, before: Floats, direction: Floats, places: Integers, step: float, kept: float
) -> None:
    """Set some matrices to `kept` times what they were `before`, less `step` times their orthogonalised
    `direction`. `places` [N, rows, columns] says where in these vectors they lie, and rows >= columns.
    """
    _, rows, columns = places.shape
    height, width = -(-rows // LANES) * LANES, -(-columns // LANES) * LANES  # Zeros stay zeros.
    turns, squares = _aligned_zeros(int64(2), height, width), _aligned_zeros(int64(3), width, width)
    zero_row = np.zeros((1, width), np.float32)
    for matrix in places:
        squared_norm = 0.0
        for row in range(rows):
            for column in range(columns):
                number = turns[0, row, column] = direction[np.uint64(matrix[row, column])]
                squared_norm += np.float64(number) * number
        scale, flat = np.float32(1 / max(np.sqrt(squared_norm), SMALLEST_NORM)), turns[0].ravel()
        for at in range(len(flat)):
            flat[at] *= scale
        for iteration in range(ITERATIONS):
            _iterate(turns[iteration % 2], turns[1 - iteration % 2], squares, zero_row)
        for row in range(rows):
            for column in range(columns):
                place = np.uint64(matrix[row, column])
                parameters[place] = kept * before[place] - step * turns[ITERATIONS % 2, row, column]


def compile_kernels() -> None:
    vector = np.zeros(1, np.float32)
    move_matrices(vector, vector, vector, np.zeros((1, 1, 1), np.int64), 0.0, 1.0)
