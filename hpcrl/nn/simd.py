"""Sixteen floats as one value in a kernel.

numba vectorises only long loops, and a small network's are a few dozen numbers long. LLVM maps these onto
whatever registers the CPU has. Arrays are float32 and contiguous, and are indexed as if flat, unchecked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from hpcrl.runtime.kernels import compiler_target

LANES = 16
HAS_AVX512 = "+avx512f" in compiler_target()


class _Lanes(types.Type):
    def __init__(self, count: int) -> None:
        super().__init__(f"Lanes{count}")
        self.count = count


REGISTER_LANES = LANES if HAS_AVX512 else LANES // 2
_SINGLE, _DOUBLE, _REGISTER = _Lanes(LANES), _Lanes(2 * LANES), _Lanes(REGISTER_LANES)


@extending.register_model(_Lanes)
class _Model(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Lanes) -> None:
        super().__init__(manager, kind, _vector(kind))


def _vector(kind: _Lanes) -> ir.VectorType:
    return ir.VectorType(ir.FloatType(), kind.count)


def operation(result: Any, emit: Callable[..., Any]) -> Any:
    """Return a function for kernels, which `emit` writes out from a builder and the arguments.

    Its type is `result` or, if that is None, its first argument's.
    """

    def function(*arguments: Any) -> Any:
        raise TypeError("only a kernel can call this")

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = [
            context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value
            for kind, value in zip(signature.args, arguments, strict=True)
        ]
        emitted = emit(builder, *values)
        return context.get_dummy_value() if result == types.none else emitted

    def typer(first: Any = None, second: Any = None, third: Any = None) -> Any:
        return first if result is None else result

    extending.type_callable(function)(lambda context: typer)
    extending.lower_builtin(function, types.VarArg(types.Any))(lower)
    return function


def _address(builder: Any, vector: ir.VectorType, data: Any, index: Any) -> Any:
    return builder.bitcast(builder.gep(data, [index], inbounds=True), vector.as_pointer())


def _load(builder: Any, vector: ir.VectorType, data: Any, index: Any) -> Any:
    return builder.load(_address(builder, vector, data, index), align=4)


def _repeat(builder: Any, vector: ir.VectorType, data: Any, index: Any) -> Any:
    number = builder.load(builder.gep(data, [index], inbounds=True))
    first = builder.insert_element(vector(None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), vector.count)(None))


def _total(builder: Any, lanes: Any) -> Any:
    kind = ir.FunctionType(ir.FloatType(), [ir.FloatType(), lanes.type])
    name = f"llvm.vector.reduce.fadd.v{lanes.type.count}f32"
    reduce = cgutils.get_or_insert_function(builder.module, kind, name)
    return builder.call(reduce, [ir.FloatType()(-0.0), lanes], fastmath=("reassoc",))


def _square_root(builder: Any, lanes: Any) -> Any:
    kind, name = ir.FunctionType(lanes.type, [lanes.type]), f"llvm.sqrt.v{lanes.type.count}f32"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [lanes])


zeros = operation(_SINGLE, lambda b: _vector(_SINGLE)(None))
load = operation(_SINGLE, lambda b, data, index: _load(b, _vector(_SINGLE), data, index))
repeat = operation(_SINGLE, lambda b, data, index: _repeat(b, _vector(_SINGLE), data, index))
store = operation(types.none, lambda b, data, index, x: b.store(x, _address(b, x.type, data, index), align=4))
total = operation(types.float32, _total)
# A NaN in the second argument survives, so that a network that has diverged is noticed.
larger = operation(None, lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y))
smaller = operation(None, lambda b, x, y: b.select(b.fcmp_ordered("<", x, y), x, y))
square_root = operation(None, _square_root)
if_positive = operation(None, lambda b, x, y: b.select(b.fcmp_ordered(">", x, x.type(None)), y, x.type(None)))
double_zeros = operation(_DOUBLE, lambda b: _vector(_DOUBLE)(None))
register_zeros = operation(_REGISTER, lambda b: _vector(_REGISTER)(None))
load_like = operation(None, lambda b, like, data, index: _load(b, like.type, data, index))
repeat_like = operation(None, lambda b, like, data, index: _repeat(b, like.type, data, index))


def _overload(symbol: Any, instruction: str) -> None:
    @extending.type_callable(symbol)
    def typed(context: Any) -> Callable[[Any, Any], Any]:
        return lambda x, y: x if x == y and isinstance(x, _Lanes) else None

    @extending.lower_builtin(symbol, _Lanes, _Lanes)
    def lowered(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(*arguments, flags=("contract",))


for _symbol in operator.add, operator.iadd:
    _overload(_symbol, "fadd")
_overload(operator.sub, "fsub")
_overload(operator.mul, "fmul")
_overload(operator.truediv, "fdiv")
