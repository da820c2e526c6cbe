"""What lies between the matrix products of a training pass, forwards and backwards, over float32 rows."""

import numpy as np

from hpcrl.nn.arrays import Floats
from hpcrl.runtime.kernels import kernel
from hpcrl.unizero.cpu.search_kernels import (
    A1,
    A2,
    A3,
    A4,
    A5,
    A6,
    ERF_IS_ONE,
    HALF,
    NORM_EPSILON,
    ONE,
    ROOT_HALF,
    ZERO,
    vector_kernel,
)
from hpcrl.unizero.networks.scalars import SLOPE

# The slope of the polynomial in the error function, with the factors of the chain rule.
B1, B2, B3, B4, B5, B6 = (np.float32(8 * power * a) for power, a in enumerate([A1, A2, A3, A4, A5, A6], 1))


@vector_kernel
def add_to_rows(x: Floats, bias: Floats) -> None:
    for row in range(len(x)):
        for i in range(len(bias)):
            x[row, i] += bias[i]


@vector_kernel
def add_rows_to(total: Floats, x: Floats) -> None:
    for row in range(len(x)):
        for i in range(len(total)):
            total[i] += x[row, i]


@vector_kernel
def copy_signs(sizes: Floats, signed: Floats) -> None:
    for i in range(len(sizes)):
        sizes[i] = -sizes[i] if signed[i] < ZERO else sizes[i]


@vector_kernel
def norm_forward(x: Floats, gain: Floats, bias: Floats, out: Floats, moments: Floats) -> None:
    """Write LayerNorm into `out`. `moments` [rows, 2] gets each row's mean and 1 / deviation."""
    share = np.float32(1 / len(gain))
    for row in range(len(x)):
        mean = variance = ZERO
        for i in range(len(gain)):
            mean += x[row, i]
        mean *= share
        for i in range(len(gain)):
            variance += (x[row, i] - mean) * (x[row, i] - mean)
        scale = ONE / np.sqrt(variance * share + NORM_EPSILON)
        moments[row, 0], moments[row, 1] = mean, scale
        for i in range(len(gain)):
            out[row, i] = (x[row, i] - mean) * scale * gain[i] + bias[i]


@vector_kernel
def norm_backward(grad: Floats, x: Floats, moments: Floats, gain: Floats, gain_grad: Floats) -> None:
    """Replace the gradient at the output by that at the input."""
    share = np.float32(1 / len(gain))
    for row in range(len(x)):
        mean, scale, along_ones, along_x = moments[row, 0], moments[row, 1], ZERO, ZERO
        for i in range(len(gain)):
            along_ones += grad[row, i] * gain[i]
            along_x += grad[row, i] * gain[i] * (x[row, i] - mean)
        along_ones, along_x = along_ones * share, along_x * share * scale * scale
        for i in range(len(gain)):
            gain_grad[i] += grad[row, i] * (x[row, i] - mean) * scale
        for i in range(len(gain)):
            grad[row, i] = scale * (grad[row, i] * gain[i] - along_ones - (x[row, i] - mean) * along_x)


@vector_kernel
def gelu_forward(x: Floats, derivatives: Floats) -> None:
    """Replace a vector by its GELU, and write the derivatives there."""
    for i in range(len(x)):
        t = abs(x[i]) * ROOT_HALF
        t = t if t < ERF_IS_ONE else ERF_IS_ONE
        inverse = ONE / (ONE + t * (A1 + t * (A2 + t * (A3 + t * (A4 + t * (A5 + t * A6))))))
        tail = inverse * inverse
        tail *= tail
        tail *= tail
        tail *= tail
        bend = t * (B1 + t * (B2 + t * (B3 + t * (B4 + t * (B5 + t * B6))))) * tail * inverse
        derivatives[i] = ONE - HALF * tail + bend if x[i] > ZERO else HALF * tail - bend
        x[i] *= ONE - HALF * tail if x[i] > ZERO else HALF * tail


@vector_kernel
def rotate(projected: Floats, rotations: Floats, direction: float) -> None:
    """Rotate the queries and keys in [B, T, 3, heads, 2, size / 2] to their places, or back."""
    windows, count, _, heads, _, half = projected.shape
    sign = np.float32(direction)
    for window in range(windows):
        for place in range(count):
            for part in range(2):
                for head in range(heads):
                    pair = projected[window, place, part, head]
                    for i in range(half):
                        cosine, sine, lower = (
                            rotations[0, place, i],
                            sign * rotations[1, place, i],
                            pair[0, i],
                        )
                        pair[0, i] = lower * cosine + pair[1, i] * sine
                        pair[1, i] = pair[1, i] * cosine - lower * sine


@vector_kernel
def attention_forward(projected: Floats, kept: Floats, weights: Floats, out: Floats) -> None:
    """Attend from [B, T, 3, heads, size] into the zeroed `out` [B, T, heads, size].

    `weights` [B, heads, T, T] gets the softmax. `kept` is like it and holds dropout's factors, or is empty.
    """
    windows, count, _, heads, size = projected.shape
    scale = np.float32(size**-0.5)
    for window in range(windows):
        for head in range(heads):
            for place in range(count):
                top, total = np.float32(-np.inf), ZERO
                for other in range(place + 1):
                    score = ZERO
                    for i in range(size):
                        score += projected[window, place, 0, head, i] * projected[window, other, 1, head, i]
                    weights[window, head, place, other] = score * scale
                    top = max(top, score * scale)
                for other in range(place + 1):
                    weights[window, head, place, other] = np.exp(weights[window, head, place, other] - top)
                    total += weights[window, head, place, other]
                for other in range(place + 1):
                    weights[window, head, place, other] = weight = weights[window, head, place, other] / total
                    if len(kept):
                        weight *= kept[window, head, place, other]
                    for i in range(size):
                        out[window, place, head, i] += weight * projected[window, other, 2, head, i]


@vector_kernel
def attention_backward(grad: Floats, projected: Floats, kept: Floats, weights: Floats, out: Floats) -> None:
    """Carry the gradient at the result back into the zeroed `out`, which has the shape of `projected`."""
    windows, count, _, heads, size = projected.shape
    scale, grads = np.float32(size**-0.5), np.empty(count, np.float32)
    for window in range(windows):
        for head in range(heads):
            for place in range(count):
                mean = ZERO
                for other in range(place + 1):
                    factor, along = kept[window, head, place, other] if len(kept) else ONE, ZERO
                    for i in range(size):
                        along += grad[window, place, head, i] * projected[window, other, 2, head, i]
                    weight = factor * weights[window, head, place, other]
                    for i in range(size):
                        out[window, other, 2, head, i] += weight * grad[window, place, head, i]
                    grads[other] = along * factor
                    mean += along * weight
                for other in range(place + 1):
                    score = scale * weights[window, head, place, other] * (grads[other] - mean)
                    for i in range(size):
                        out[window, place, 0, head, i] += score * projected[window, other, 1, head, i]
                    for i in range(size):
                        out[window, other, 1, head, i] += score * projected[window, place, 0, head, i]


@kernel
def two_hot(x: Floats, count: int, limit: float, smoothing: float) -> Floats:
    shares = np.full((len(x), count), smoothing / count, np.float32)
    for row in range(len(x)):
        squashed = np.sign(x[row]) * (np.sqrt(abs(x[row]) + 1.0) - 1) + SLOPE * x[row]
        if np.isnan(squashed):
            shares[row, 0] = squashed  # For the optimiser to refuse.
            continue
        place = (min(max(squashed, -limit), limit) + limit) / (2 * limit) * (count - 1)
        below = min(int(place), count - 2)
        shares[row, below] += (1 - smoothing) * (below + 1 - place)
        shares[row, below + 1] += (1 - smoothing) * (place - below)
    return shares
