"""What lies between the matrix products of a search, each in one pass over float32 rows."""

import functools

import numpy as np

from hpcrl.nn.arrays import Floats, Integers
from hpcrl.runtime.kernels import kernel
from hpcrl.unizero.networks.scalars import SLOPE

vector_kernel = functools.partial(kernel, fastmath={"reassoc", "contract", "arcp", "nsz"})

ZERO, HALF, ONE = map(np.float32, [0, 0.5, 1])
NORM_EPSILON, ROOT_HALF, ERF_IS_ONE = map(np.float32, [1e-5, 0.5**0.5, 5])
# Abramowitz and Stegun, 7.1.28: an error function without exp, so that it vectorises.
A1, A2, A3, A4, A5, A6 = map(
    np.float32, [0.0705230784, 0.0422820123, 0.0092705272, 0.0001520143, 0.0002765672, 0.0000430638]
)


@vector_kernel
def normalised(x: Floats) -> Floats:
    """Return LayerNorm without gain or bias."""
    out, share = np.empty(x.shape, np.float32), np.float32(1 / x.shape[1])
    for row in range(len(x)):
        mean = variance = ZERO
        for i in range(x.shape[1]):
            mean += x[row, i]
        mean *= share
        for i in range(x.shape[1]):
            variance += (x[row, i] - mean) * (x[row, i] - mean)
        scale = ONE / np.sqrt(variance * share + NORM_EPSILON)
        for i in range(x.shape[1]):
            out[row, i] = (x[row, i] - mean) * scale
    return out


@vector_kernel
def add_and_normalise(x: Floats, change: Floats, bias: Floats) -> Floats:
    """Add to `x` in place, and return it normalised."""
    for row in range(len(x)):
        for i in range(len(bias)):
            x[row, i] += change[row, i] + bias[i]
    return normalised(x)


@vector_kernel
def gelu(x: Floats, gain: Floats, bias: Floats) -> Floats:
    """Replace `x` by the GELU of gain * x + bias."""
    for row in range(len(x)):
        for i in range(len(bias)):
            x[row, i] = x[row, i] * gain[i] + bias[i]
    flat = x.reshape(-1)
    for i in range(len(flat)):
        size = abs(flat[i])
        t = size * ROOT_HALF
        t = t if t < ERF_IS_ONE else ERF_IS_ONE
        power = ONE + t * (A1 + t * (A2 + t * (A3 + t * (A4 + t * (A5 + t * A6)))))
        power *= power
        power *= power
        power *= power
        flat[i] = HALF * (flat[i] + size * (ONE - ONE / (power * power)))
    return x


@vector_kernel
def attend(
    projected: Floats,
    bias: Floats,
    heads: int,
    rotations: Floats,
    cache: Floats,
    nodes: Integers,
    first: Integers,
) -> Floats:
    """Causal attention for Q new tokens of each tree, which go to place `first` on in its node's window.

    projected: [B * Q, 3d], queries, keys and values without their bias. It is overwritten.
    rotations: [2, T, d / heads] for rotary positions, or empty.
    cache: [N, B, T, 2d], the keys and values of each node's window. The new ones are added.
    """
    width, count = len(bias) // 3, len(projected) // len(nodes)
    size = width // heads
    out, weights = np.zeros((len(projected), width), np.float32), np.empty(cache.shape[2], np.float32)
    scale = np.float32(size**-0.5)
    for row in range(len(projected)):
        root = row // count
        token, window, place = projected[row], cache[nodes[root], root], first[root] + row % count
        for i in range(len(bias)):
            token[i] += bias[i]
        for start in range(0, 2 * width if len(rotations) else 0, size):
            lower, upper = token[start : start + size // 2], token[start + size // 2 : start + size]
            for i in range(len(lower)):
                cosine, sine = rotations[0, place, i], rotations[1, place, i]
                lower[i], upper[i] = lower[i] * cosine + upper[i] * sine, upper[i] * cosine - lower[i] * sine
        stored = token[width:]
        for i in range(len(stored)):
            window[place, i] = stored[i]
        for start in range(0, width, size):
            query, mixed = token[start : start + size], out[row, start : start + size]
            top, total = np.float32(-np.inf), ZERO
            for other in range(place + 1):
                key, score = window[other, start : start + size], ZERO
                for i in range(size):
                    score += query[i] * key[i]
                weights[other] = score * scale
                top = max(top, weights[other])
            for other in range(place + 1):
                weights[other] = np.exp(weights[other] - top)
                total += weights[other]
            for other in range(place + 1):
                value, weight = window[other, width + start : width + start + size], weights[other] / total
                for i in range(size):
                    mixed[i] += weight * value[i]
    return out


@kernel
def extend_windows(
    windows: Floats, lengths: Integers, leaf: int, parents: Integers, actions: Floats, latents: Floats
) -> None:
    """Give `leaf` its parent's window [2C, d], then an action's token and a latent. A full one slides."""
    size, width = windows.shape[2], windows.shape[3]
    for root in range(len(parents)):
        old, new, length = windows[parents[root], root], windows[leaf, root], lengths[parents[root], root]
        dropped = 2 if 2 * length == size else 0
        place = 2 * length - dropped
        for token in range(size):
            for i in range(width):
                new[token, i] = old[token + dropped, i] if token < place else ZERO
        for i in range(width):
            new[place, i] = latents[root, i]
            if place:
                new[place - 1, i] = actions[root, i]
        lengths[leaf, root] = place // 2 + 1


@kernel
def unsquash(squashed: Floats) -> Floats:
    out = np.empty(len(squashed), np.float32)
    for i in range(len(out)):
        shifted = abs(squashed[i]) + 1 + SLOPE
        root = 2 * shifted / (1 + np.sqrt(1 + 4 * SLOPE * shifted))
        out[i] = np.sign(squashed[i]) * (root * root - 1)
    return out
