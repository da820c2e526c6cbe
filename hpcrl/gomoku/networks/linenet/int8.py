"""Matrix products in 8 bits, for CPUs that multiply four pairs of bytes in each lane at once (VNNI).

A matrix of weights has a scale for each column. Its inputs, which a ReLU has made positive, get one scale
for each position. All else stays in float32.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from hpcrl.nn.arrays import Floats
from hpcrl.nn.matmul import ROWS
from hpcrl.nn.simd import (
    LANES,
    double_zeros,
    larger,
    load,
    load_like,
    operation,
    repeat,
    repeat_like,
    store,
    zeros,
)
from hpcrl.runtime.kernels import compiler_target, in_place_kernel, inlined_kernel, never_inline

HAS_VNNI = "+avx512vnni" in compiler_target()
PER_LANE = 4  # Bytes.
LARGEST_WEIGHT, LARGEST_INPUT = 127, 255


def quantised(matrices: Floats) -> Floats:
    """Return [N, K / 4 + 1, width] for [N, K, width]: four rows in each number, and then the scales."""
    count, _, width = matrices.shape
    scales = np.maximum(np.abs(matrices).max(1, keepdims=True), np.float32(1e-30)) / LARGEST_WEIGHT
    rounded = np.rint(matrices / scales).astype(np.int8)
    packed = np.ascontiguousarray(rounded.reshape(count, -1, PER_LANE, width).swapaxes(2, 3))
    return np.concatenate([packed.view(np.float32)[..., 0], scales], axis=1)


def _integers(count: int, bits: int = 32) -> ir.VectorType:
    return ir.VectorType(ir.IntType(bits), count)


def _pick(builder: Any, first: Any, second: Any, lanes: range) -> Any:
    return builder.shuffle_vector(first, second, _integers(len(lanes))(list(lanes)))


def _add_products(builder: Any, sums: Any, inputs: Any, weights: Any) -> Any:
    """Add each lane's four products of bytes to its integer. The lanes only pass for floats."""
    if not HAS_VNNI:
        return sums  # Never run, but it must compile.
    single, count = _integers(LANES), sums.type.count
    kind = ir.FunctionType(single, [single] * 3)
    instruction = cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.avx512.vpdpbusd.512")
    whole = [builder.bitcast(vector, _integers(count)) for vector in (sums, inputs, weights)]
    parts = [
        builder.call(instruction, [_pick(builder, x, x, range(first, first + LANES)) for x in whole])
        for first in range(0, count, LANES)
    ]
    return builder.bitcast(_pick(builder, parts[0], parts[-1], range(count)), sums.type)


def _store_as_bytes(builder: Any, data: Any, index: Any, lanes: Any) -> None:
    narrow = builder.trunc(builder.fptosi(lanes, _integers(LANES)), _integers(LANES, 8))
    builder.store(narrow, builder.bitcast(builder.gep(data, [index]), narrow.type.as_pointer()), align=4)


add_products = operation(None, _add_products)
store_as_bytes = operation(types.none, _store_as_bytes)
as_floats = operation(None, lambda b, x: b.sitofp(b.bitcast(x, _integers(x.type.count)), x.type))


@inlined_kernel
def _quantise(inputs: Floats, size: int, packed: Floats, scratch: Floats) -> None:
    """Write the first `size` inputs as bytes, and their scale as `scratch[0]`."""
    even = odd = zeros()
    for at in range(0, size - LANES, 2 * LANES):
        even, odd = larger(even, load(inputs, at)), larger(odd, load(inputs, at + LANES))
    store(scratch, 0, larger(larger(even, odd), load(inputs, max(0, size - LANES))))
    top = np.float32(1e-30)
    for lane in range(LANES):
        top = max(top, scratch[lane])
    scratch[0], scratch[1], scratch[2] = top / np.float32(LARGEST_INPUT), np.float32(LARGEST_INPUT) / top, 0.5
    factor, half = repeat(scratch, 1), repeat(scratch, 2)
    for at in range(0, size, LANES):
        store_as_bytes(packed, at >> 2, load(inputs, at) * factor + half)


@inlined_kernel
def _multiply_columns(
    zero: Floats,
    lane: int,
    out: Floats,
    start: Floats,
    bias: Floats,
    packed: Floats,
    scratch: Floats,
    right: Floats,
    rectify: bool,
) -> None:
    (rows, width), depth = out.shape, len(right) - 1
    down, shift = width if len(start) > 1 else 0, load_like(zero, bias, lane)
    scale = load_like(zero, right, depth * width + lane) * repeat_like(zero, scratch, 0)
    for row in range(0, rows, ROWS):
        first = second = third = fourth = zero
        for step in range(depth):
            at, weights = row * depth + step, load_like(zero, right, step * width + lane)
            first = add_products(first, repeat_like(zero, packed, at), weights)
            second = add_products(second, repeat_like(zero, packed, at + depth), weights)
            third = add_products(third, repeat_like(zero, packed, at + 2 * depth), weights)
            fourth = add_products(fourth, repeat_like(zero, packed, at + 3 * depth), weights)
        at = row * down + lane
        first = as_floats(first) * scale + shift + load_like(zero, start, at)
        second = as_floats(second) * scale + shift + load_like(zero, start, at + down)
        third = as_floats(third) * scale + shift + load_like(zero, start, at + 2 * down)
        fourth = as_floats(fourth) * scale + shift + load_like(zero, start, at + 3 * down)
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
    out: Floats,
    start: Floats,
    bias: Floats,
    left: Floats,
    right: Floats,
    rectify: bool,
    packed: Floats,
    scratch: Floats,
) -> None:
    """Do as `multiply` with a `quantised` matrix. It overwrites `packed`, like `left`, and `scratch`."""
    never_inline()
    _quantise(left, len(out) * left.shape[1], packed, scratch)
    lane, width = 0, out.shape[1]
    while lane < width:
        if lane + LANES < width:
            _multiply_columns(double_zeros(), lane, out, start, bias, packed, scratch, right, rectify)
            lane += 2 * LANES
        else:
            _multiply_columns(zeros(), lane, out, start, bias, packed, scratch, right, rectify)
            lane += LANES
