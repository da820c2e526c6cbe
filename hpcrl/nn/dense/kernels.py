"""The forward and backward passes of small dense networks, where torch's calls cost more than their sums.

A batch is cut into blocks of LANES samples. Its `values` and `grads` are [blocks, rows, LANES], with a row
for each input and each unit. A layer is a row of whole numbers, which the constants below name.
"""

from typing import Any

import numpy as np
from numpy.polynomial import Polynomial
from numpy.typing import NDArray

from hpcrl.nn.arrays import Floats
from hpcrl.nn.simd import (
    LANES,
    REGISTER_LANES,
    if_positive,
    larger,
    load,
    load_like,
    register_zeros,
    repeat,
    smaller,
    square_root,
    store,
    total,
    zeros,
)
from hpcrl.runtime.kernels import inlined_kernel, int64, kernel, never_inline

Layers = NDArray[np.int64]

# The columns of a layer. WEIGHT and BIAS are places among the parameters, and the last three are first rows.
# A layer adds the rows from RESIDUAL to its outputs, unless that is -1.
KIND, INPUTS, OUTPUTS, WEIGHT, BIAS, SOURCE, TARGET, RESIDUAL = range(8)
# Its kinds. The last divides by the root mean square, whose reciprocal it keeps in one further row.
LINEAR, RELU, TANH, RMS_NORM = range(4)
NORM_EPSILON = 1e-6


def _tanh_coefficients(depth: int = 11) -> Floats:
    """Return Lambert's continued fraction for tanh(x) / x as two polynomials in x * x, high powers first."""
    denominator, numerator = Polynomial([2 * depth + 1]), Polynomial([1])
    for level in reversed(range(depth)):
        denominator, numerator = (2 * level + 1) * denominator + Polynomial([0, 1]) * numerator, denominator
    return (np.concatenate([numerator.coef[::-1], denominator.coef[::-1]]) / numerator.coef[0]).astype("f")


_TANH = _tanh_coefficients()
_NUMBERS = np.array([1, 8, -8, NORM_EPSILON], np.float32)  # Beyond 8, tanh is 1 in float32.


@kernel
def forward(parameters: Floats, layers: Layers, values: Floats) -> None:
    """Fill in each layer's rows of `values`, given those of the inputs."""
    never_inline()
    for block in range(len(values)):
        start = block * values.shape[1]
        for layer in layers:
            source, target = (start + layer[SOURCE]) * LANES, (start + layer[TARGET]) * LANES
            if layer[KIND] == RMS_NORM:
                _normalise(values, source, target, layer[OUTPUTS])
                continue
            inputs, outputs = layer[INPUTS], layer[OUTPUTS]
            _multiply(parameters, layer[WEIGHT], inputs, int64(1), values, source, inputs, target, outputs)
            for unit in range(outputs):
                at = target + unit * LANES
                sums = load(values, at) + repeat(parameters, layer[BIAS] + unit)
                if layer[RESIDUAL] >= 0:
                    sums += load(values, (start + layer[RESIDUAL] + unit) * LANES)
                if layer[KIND] == RELU:
                    sums = larger(zeros(), sums)
                elif layer[KIND] == TANH:
                    sums = _tanh(sums)
                store(values, at, sums)


@kernel
def backward(parameters: Floats, layers: Layers, values: Floats, grads: Floats, last_inputs: int) -> None:
    """Given the `grads` of the last layer's outputs, set each layer's before its activation.

    Also set those of so many `last_inputs` of the first layer.
    """
    never_inline()
    for block in range(len(values)):
        start, residual = block * values.shape[1], -1
        for number in range(len(layers) - 1, -1, -1):
            layer = layers[number]
            source, target = (start + layer[SOURCE]) * LANES, (start + layer[TARGET]) * LANES
            inputs, outputs = layer[INPUTS], layer[OUTPUTS]
            if layer[KIND] == RMS_NORM:
                _through_norm(values, grads, source, target, outputs, residual)
                residual = -1
                continue
            if layer[KIND] != LINEAR:
                _through_activation(values, grads, target, outputs, layer[KIND] == RELU)
            if layer[RESIDUAL] >= 0:  # The norm that begins its branch adds this.
                residual = target
            wanted = inputs if number else last_inputs
            first, source = layer[WEIGHT] + inputs - wanted, source + (inputs - wanted) * LANES
            _multiply(parameters, first, int64(1), inputs, grads, target, outputs, source, wanted)


@kernel
def add_weight_gradients(layers: Layers, values: Floats, grads: Floats, gradient: Floats) -> None:
    """Add to `gradient`, which is like the parameters, what the last `backward` gives the weights."""
    never_inline()
    for layer in layers:
        if layer[KIND] == RMS_NORM:
            continue
        for unit in range(layer[OUTPUTS]):
            sums = zeros()
            for block in range(len(grads)):
                sums += load(grads, (block * grads.shape[1] + layer[TARGET] + unit) * LANES)
            gradient[layer[BIAS] + unit] += total(sums)
        for first_input in range(0, layer[INPUTS], 3):
            for first_unit in range(0, layer[OUTPUTS], 4):
                _add_tile(layer, values, grads, gradient, first_unit, first_input)


@kernel
def evaluate(parameters: Floats, layers: Layers, inputs: Floats, block: Floats, outputs: Floats) -> None:
    """Fill `outputs` [N, M] from `inputs` [N, F]. `block` is room for the values of one block."""
    for first in range(0, len(inputs), LANES):
        put_rows(inputs, np.arange(first, min(first + LANES, len(inputs))), block, int64(0))
        forward(parameters, layers, block)
        take_rows(block, layers[-1, TARGET], outputs[first : first + LANES])


@kernel
def standardised(inputs: NDArray[Any], shift: Floats, scale: Floats, limit: Floats) -> Floats:
    """Return ((inputs - shift) * scale).clip(-limit, limit), for bytes or floats [N, F]."""
    result = np.empty(inputs.shape, np.float32)
    for number in range(len(inputs)):
        for feature in range(len(shift)):
            value = (np.float32(inputs[number, feature]) - shift[feature]) * scale[feature]
            result[number, feature] = min(max(value, -limit[0]), limit[0])
    return result


@kernel
def put_rows(samples: Floats, chosen: NDArray[np.int64], values: Floats, first_row: int) -> None:
    """Write the chosen of the `samples` [N, F] into F rows. The rest of the last block gets zeros."""
    never_inline()
    for number in range(len(values) * LANES):
        block, lane = number // LANES, number % LANES
        if number < len(chosen):
            sample = samples[chosen[number]]
            for feature in range(len(sample)):
                values[block, np.uint64(first_row + feature), lane] = sample[feature]
        else:
            for feature in range(samples.shape[1]):
                values[block, np.uint64(first_row + feature), lane] = 0


@kernel
def take_rows(values: Floats, first_row: int, samples: Floats) -> None:
    """Fill `samples` [N, F] from F rows."""
    never_inline()
    for number in range(len(samples)):
        for feature in range(samples.shape[1]):
            samples[number, feature] = values[number // LANES, np.uint64(first_row + feature), number % LANES]


@kernel
def _multiply(
    weights: Floats,
    first: int,
    across: int,
    along: int,
    rows: Floats,
    source: int,
    n: int,
    target: int,
    m: int,
) -> None:
    """Set m rows to a matrix times n rows. Its entry (i, j) is weights[first + i * across + j * along]."""
    never_inline()
    for top in range(0, m, 6):
        # Past the end, the last row is done again, which costs less than a second kernel's compiling.
        row1, row2, row3 = min(top + 1, m - 1), min(top + 2, m - 1), min(top + 3, m - 1)
        row4, row5 = min(top + 4, m - 1), min(top + 5, m - 1)
        sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = zeros()
        for step in range(n):
            factors, at = load(rows, source + step * LANES), first + step * along
            sum0 += repeat(weights, at + top * across) * factors
            sum1 += repeat(weights, at + row1 * across) * factors
            sum2 += repeat(weights, at + row2 * across) * factors
            sum3 += repeat(weights, at + row3 * across) * factors
            sum4 += repeat(weights, at + row4 * across) * factors
            sum5 += repeat(weights, at + row5 * across) * factors
        store(rows, target + top * LANES, sum0)
        store(rows, target + row1 * LANES, sum1)
        store(rows, target + row2 * LANES, sum2)
        store(rows, target + row3 * LANES, sum3)
        store(rows, target + row4 * LANES, sum4)
        store(rows, target + row5 * LANES, sum5)


@inlined_kernel
def _add_tile(layer: Layers, values: Floats, grads: Floats, gradient: Floats, unit: int, first: int) -> None:
    """Add the gradients of the weights from three inputs to four units. Twelve sums fill the registers."""
    inputs, outputs, zero = layer[INPUTS], layer[OUTPUTS], register_zeros()
    # Past the end, the last row stands in, and its sums are dropped.
    x0, g0 = (layer[SOURCE] + first) * LANES, (layer[TARGET] + unit) * LANES
    more_inputs, more_units = inputs - 1 - first, outputs - 1 - unit
    x1, x2 = x0 + min(1, more_inputs) * LANES, x0 + min(2, more_inputs) * LANES
    g1, g2 = g0 + min(1, more_units) * LANES, g0 + min(2, more_units) * LANES
    g3 = g0 + min(3, more_units) * LANES
    a0 = a1 = a2 = b0 = b1 = b2 = c0 = c1 = c2 = d0 = d1 = d2 = zero
    for block in range(len(values)):
        for lane in range(0, LANES, REGISTER_LANES):
            at = block * values.shape[1] * LANES + lane
            in0, in1 = load_like(zero, values, at + x0), load_like(zero, values, at + x1)
            in2 = load_like(zero, values, at + x2)
            grad = load_like(zero, grads, at + g0)
            a0, a1, a2 = a0 + grad * in0, a1 + grad * in1, a2 + grad * in2
            grad = load_like(zero, grads, at + g1)
            b0, b1, b2 = b0 + grad * in0, b1 + grad * in1, b2 + grad * in2
            grad = load_like(zero, grads, at + g2)
            c0, c1, c2 = c0 + grad * in0, c1 + grad * in1, c2 + grad * in2
            grad = load_like(zero, grads, at + g3)
            d0, d1, d2 = d0 + grad * in0, d1 + grad * in1, d2 + grad * in2
    place = layer[WEIGHT] + unit * inputs + first
    _add_totals(gradient, place, more_inputs, a0, a1, a2)
    if more_units >= 1:
        _add_totals(gradient, place + inputs, more_inputs, b0, b1, b2)
    if more_units >= 2:
        _add_totals(gradient, place + 2 * inputs, more_inputs, c0, c1, c2)
    if more_units >= 3:
        _add_totals(gradient, place + 3 * inputs, more_inputs, d0, d1, d2)


@inlined_kernel
def _add_totals(gradient: Floats, place: int, more: int, first: Any, second: Any, third: Any) -> None:
    gradient[np.uint64(place)] += total(first)
    if more >= 1:
        gradient[np.uint64(place + 1)] += total(second)
    if more >= 2:
        gradient[np.uint64(place + 2)] += total(third)


@inlined_kernel
def _tanh(x: Any) -> Any:
    """Return tanh to within 4e-7. numba would call the C library once for each number."""
    x = smaller(repeat(_NUMBERS, 1), larger(repeat(_NUMBERS, 2), x))
    square, half = x * x, len(_TANH) // 2
    numerator, denominator = repeat(_TANH, 0), repeat(_TANH, half)
    for index in range(1, half):
        numerator = numerator * square + repeat(_TANH, index)
    for index in range(half + 1, len(_TANH)):
        denominator = denominator * square + repeat(_TANH, index)
    return x * numerator / denominator


@inlined_kernel
def _through_activation(values: Floats, grads: Floats, first: int, count: int, is_relu: bool) -> None:
    for at in range(first, first + count * LANES, LANES):
        value, grad = load(values, at), load(grads, at)
        store(grads, at, if_positive(value, grad) if is_relu else grad - grad * value * value)


@inlined_kernel
def _normalise(values: Floats, source: int, target: int, count: int) -> None:
    squares = counted = zeros()
    for at in range(source, source + count * LANES, LANES):
        squares += load(values, at) * load(values, at)
        counted += repeat(_NUMBERS, 0)
    factors = repeat(_NUMBERS, 0) / square_root(squares / counted + repeat(_NUMBERS, 3))
    for at in range(0, count * LANES, LANES):
        store(values, target + at, load(values, source + at) * factors)
    store(values, target + count * LANES, factors)


@inlined_kernel
def _through_norm(values: Floats, grads: Floats, source: int, target: int, count: int, residual: int) -> None:
    products = counted = zeros()
    for at in range(target, target + count * LANES, LANES):
        products += load(grads, at) * load(values, at)
        counted += repeat(_NUMBERS, 0)
    mean, factors = products / counted, load(values, target + count * LANES)
    for at in range(0, count * LANES, LANES):
        grad = (load(grads, target + at) - load(values, target + at) * mean) * factors
        store(grads, source + at, grad + load(grads, residual + at) if residual >= 0 else grad)
