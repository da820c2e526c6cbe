"""Sixteen floats as one value in a kernel, and a matrix product made of them.

numba vectorises only long loops, and the network's are a few dozen numbers long. LLVM maps these onto
whatever registers the CPU has. Arrays are float32 and contiguous, and are indexed as if flat, unchecked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from hpcrl.gomoku.network.planes import Floats
from hpcrl.runtime.kernels import kernel, never_inline

LANES, ROWS = 16, 4  # Matrices are padded to a multiple of these, in width and in height.

_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _Lanes(types.Type):
    pass


_LANES = _Lanes("Lanes")


@extending.register_model(_Lanes)
class _Model(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _operation(result: Any, emit: Callable[..., Any]) -> Any:
    """Return a function for kernels, which `emit` writes out from a builder and the arguments."""

    def operation(*arguments: Any) -> Any:
        raise TypeError("only a kernel can call this")

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = [
            context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value
            for kind, value in zip(signature.args, arguments, strict=True)
        ]
        emitted = emit(builder, *values)
        return context.get_dummy_value() if result == types.none else emitted

    def typer(first: Any = None, second: Any = None, third: Any = None) -> Any:
        return result

    extending.type_callable(operation)(lambda context: typer)
    extending.lower_builtin(operation, types.VarArg(types.Any))(lower)
    return operation


def _address(builder: Any, data: Any, index: Any) -> Any:
    return builder.bitcast(builder.gep(data, [index], inbounds=True), _VECTOR.as_pointer())


def _spread(builder: Any, number: Any) -> Any:
    first = builder.insert_element(_VECTOR(None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


def _total(builder: Any, lanes: Any) -> Any:
    kind = ir.FunctionType(ir.FloatType(), [ir.FloatType(), _VECTOR])
    reduce = cgutils.get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.fadd.v{LANES}f32")
    return builder.call(reduce, [ir.FloatType()(-0.0), lanes], fastmath=("reassoc",))


zeros = _operation(_LANES, lambda b: _VECTOR(None))
load = _operation(_LANES, lambda b, data, index: b.load(_address(b, data, index), align=4))
store = _operation(types.none, lambda b, data, index, x: b.store(x, _address(b, data, index), align=4))
repeat = _operation(_LANES, lambda b, data, index: _spread(b, b.load(b.gep(data, [index], inbounds=True))))
total = _operation(types.float32, _total)
# A NaN in the second argument survives, so that a network that has diverged is noticed.
larger = _operation(_LANES, lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y))
if_positive = _operation(
    _LANES, lambda b, x, y: b.select(b.fcmp_ordered(">", x, _VECTOR(None)), y, _VECTOR(None))
)


def _overload(symbol: Any, instruction: str) -> None:
    @extending.type_callable(symbol)
    def typed(context: Any) -> Callable[[Any, Any], Any]:
        return lambda x, y: _LANES if x == y == _LANES else None

    @extending.lower_builtin(symbol, _Lanes, _Lanes)
    def lowered(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(*arguments, flags=("contract",))


for _symbol in operator.add, operator.iadd:
    _overload(_symbol, "fadd")
_overload(operator.sub, "fsub")
_overload(operator.mul, "fmul")


@kernel
def multiply(
    out: Floats, start: Floats, bias: Floats, left: Floats, transposed: bool, right: Floats, rectify: bool
) -> None:
    """Set `out` to start + bias + left @ right, with `left` transposed if `transposed`.

    `start` may be `out`, or a single row.
    """
    never_inline()
    rows, width = out.shape
    across, along = (1, left.shape[1]) if transposed else (left.shape[1], 1)
    down = width if len(start) > 1 else 0
    for row in range(0, rows, ROWS):
        for lane in range(0, width, LANES):
            at, shift = row * down + lane, load(bias, lane)
            first, second = load(start, at) + shift, load(start, at + down) + shift
            third, fourth = load(start, at + 2 * down) + shift, load(start, at + 3 * down) + shift
            for step in range(len(right)):
                at, factors = row * across + step * along, load(right, step * width + lane)
                first += repeat(left, at) * factors
                second += repeat(left, at + across) * factors
                third += repeat(left, at + 2 * across) * factors
                fourth += repeat(left, at + 3 * across) * factors
            if rectify:
                first, second = larger(zeros(), first), larger(zeros(), second)
                third, fourth = larger(zeros(), third), larger(zeros(), fourth)
            at = row * width + lane
            store(out, at, first)
            store(out, at + width, second)
            store(out, at + 2 * width, third)
            store(out, at + 3 * width, fourth)
