"""Sixteen F32 numbers that a kernel computes with as if they were one.

A search tries many scales on each sub-block, and keeps sums across its values. LLVM does not vectorize such nests by
itself, so the searches put a sub-block in each lane and use this type, which becomes whatever vectors the CPU has.
Every operation rounds as its scalar would, so the bytes are the same on every machine.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16
FLOATS, WORDS, BYTES = (ir.VectorType(item, LANES) for item in (ir.FloatType(), ir.IntType(32), ir.IntType(8)))

Lanes = Any  # what kernels annotate them with


class _LanesType(types.Type):  # type: ignore[misc]
    pass


LANES_TYPE = _LanesType("lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, FLOATS))


def _widened(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    """A number stands for lanes that all hold it."""

    def widen(kind: Any, value: Any) -> Any:
        number = context.cast(builder, value, kind, types.float32)
        first = builder.insert_element(FLOATS(None), number, ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, WORDS(None))

    return [value if kind == LANES_TYPE else widen(kind, value) for kind, value in zip(kinds, values, strict=True)]


def _define_operator(function: Any, instruction: str) -> None:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return getattr(builder, instruction)(*_widened(context, builder, signature.args, values))

    type_callable(function)(lambda _: lambda left, right: LANES_TYPE if LANES_TYPE in (left, right) else None)
    for kinds in ((_LanesType, _LanesType), (_LanesType, types.Number), (types.Number, _LanesType)):
        lower_builtin(function, *kinds)(lower)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_operator(getattr(operator, _name), _instruction)
    _define_operator(getattr(operator, f"i{_name}"), _instruction)


def _lowered(kinds: tuple[Any, ...], emit: Callable[..., Any]) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *_widened(context, builder, signature.args, values))

    return LANES_TYPE(*kinds), lower


def _unary(emit: Callable[[Any, Any], Any]) -> Any:
    return intrinsic(lambda _, value: _lowered((value,), emit))


def _masked(bits: int) -> Any:
    return _unary(lambda builder, x: builder.bitcast(builder.and_(builder.bitcast(x, WORDS), WORDS(bits)), FLOATS))


def _rint(builder: Any, value: Any) -> Any:
    kind = ir.FunctionType(FLOATS, [FLOATS])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.rint.v{LANES}f32"), [value])


def _select(builder: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", left, right), then, otherwise)


everywhere = _unary(lambda _, value: value)
nearest = _unary(_rint)  # whole number; halves go to the even one
magnitude = _masked(0x7FFFFFFF)
octave = _masked(0x7F800000)  # the largest power of two that is not above the magnitude
if_less = intrinsic(lambda _, left, right, then, otherwise: _lowered((left, right, then, otherwise), _select))
# Of NaN and a number, these give the second argument.
lesser = intrinsic(lambda _, one, two: _lowered((one, two), lambda builder, a, b: _select(builder, a, b, a, b)))
greater = intrinsic(lambda _, one, two: _lowered((one, two), lambda builder, a, b: _select(builder, b, a, a, b)))


def _address(context: Any, builder: Any, kind: Any, array: Any, run: Any, vector: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.gep(builder.bitcast(data, vector.as_pointer()), [run])


def _load(_context: Any, array: Any, _run: Any) -> Any:
    """Items 16 × run to 16 × run + 15 of a contiguous F32 array."""

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, array, *arguments, FLOATS), align=4)  # type: ignore[call-arg]

    return (LANES_TYPE(array, types.intp), emit) if (array.dtype, array.layout) == (types.float32, "C") else None


def _store(_context: Any, array: Any, _run: Any, _value: Any) -> Any:
    """Into a contiguous array of F32, or of bytes if the numbers are whole."""

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        data, run, value = arguments
        if array.dtype != types.float32:
            value = builder.trunc(builder.fptosi(value, WORDS), BYTES)
        builder.store(value, _address(context, builder, array, data, run, value.type), align=1)
        return context.get_dummy_value()

    return (types.void(array, types.intp, LANES_TYPE), emit) if array.layout == "C" else None


load = intrinsic(_load)
store = intrinsic(_store)
