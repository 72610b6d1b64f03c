"""Short vectors that a kernel computes with as if they were numbers. LLVM maps them to whatever the CPU has.

LLVM vectorizes a flat loop by itself, but not work within a block, such as its maximum. Unlike numba's scalars, a
vector keeps its type: bytes plus 1 are bytes. Every operation rounds as its scalar would, and sums have a fixed order,
so results are the same on every machine.
"""

import operator
from collections.abc import Callable, Iterable
from functools import cache, cached_property
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

Vector = Any  # what kernels annotate them with
INDEX = ir.IntType(32)


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, item: Any, count: int) -> None:
        super().__init__(f"{item}x{count}")
        self.item, self.count = item, count

    @property
    def is_float(self) -> bool:
        return isinstance(self.item, types.Float)

    @cached_property
    def native(self) -> Any:
        bits = 1 if self.item == types.boolean else self.item.bitwidth
        return ir.VectorType(ir.FloatType() if self.is_float else ir.IntType(bits), self.count)


register_model(VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.native))


@cache  # llvmlite is slow to build a constant, and to print it
def indices(order: tuple[int, ...]) -> Any:
    return ir.VectorType(INDEX, len(order))([INDEX(place) for place in order] if any(order) else None)


def shuffle(builder: Any, first: Any, second: Any, order: Iterable[int]) -> Any:
    return builder.shuffle_vector(first, second, indices(tuple(order)))


def _halves(builder: Any, value: Any) -> list[Any]:
    half = value.type.count // 2
    return [shuffle(builder, value, value, range(start, start + half)) for start in (0, half)]


def _as_vector(context: Any, builder: Any, value: Any, kind: Any, like: VectorType) -> Any:
    """A number stands for a vector that holds it everywhere."""
    if isinstance(kind, VectorType):
        return value
    first = builder.insert_element(like.native(ir.Undefined), context.cast(builder, value, kind, like.item), INDEX(0))
    return shuffle(builder, first, first, [0] * like.count)


def _common(*kinds: Any) -> VectorType | None:
    vectors = {kind for kind in kinds if isinstance(kind, VectorType)}
    return vectors.pop() if len(vectors) == 1 else None


# Arithmetic. Each operation is a function of the builder, the vectors' type and two values.

Operation = Callable[[Any, VectorType, Any, Any], Any]


def _instruction(unsigned: str, signed: str = "", floating: str = "") -> Operation:
    def emit(builder: Any, kind: VectorType, left: Any, right: Any) -> Any:
        name = floating if kind.is_float else signed if signed and kind.item.signed else unsigned
        return getattr(builder, name)(left, right)

    return emit


def _comparison(symbol: str) -> Operation:
    def emit(builder: Any, kind: VectorType, left: Any, right: Any) -> Any:
        name = "fcmp_ordered" if kind.is_float else "icmp_signed" if kind.item.signed else "icmp_unsigned"
        return getattr(builder, name)(symbol, left, right)

    return emit


def pick(symbol: str) -> Operation:
    """Of NaN and a number, it gives the second."""
    return lambda builder, kind, left, right: builder.select(
        _comparison(symbol)(builder, kind, left, right), left, right
    )


def _define(function: Any, operation: Operation, *, compares: bool = False) -> None:
    def result(left: Any, right: Any) -> Any:
        kind = _common(left, right)
        return VectorType(types.boolean, kind.count) if kind and compares else kind

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = _common(*signature.args)
        assert kind
        operands = (_as_vector(context, builder, *each, kind) for each in zip(values, signature.args, strict=True))
        return operation(builder, kind, *operands)

    type_callable(function)(lambda _: result)
    for kinds in (VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType):
        lower_builtin(function, *kinds)(lower)


def lesser(one: Vector, two: Vector) -> Vector:
    """Item by item. Like all here, it exists only inside kernels."""


def greater(one: Vector, two: Vector) -> Vector:
    """Item by item."""


ARITHMETIC = {
    "add": _instruction("add", floating="fadd"),
    "sub": _instruction("sub", floating="fsub"),
    "mul": _instruction("mul", floating="fmul"),
    "truediv": _instruction("", floating="fdiv"),
    "and": _instruction("and_"),
    "or": _instruction("or_"),
    "lshift": _instruction("shl"),
    "rshift": _instruction("lshr", signed="ashr"),
}
for _name, _operation in ARITHMETIC.items():
    _define(getattr(operator, f"__{_name}__"), _operation)
    _define(getattr(operator, f"i{_name}"), _operation)
_define(operator.lt, _comparison("<"), compares=True)
_define(operator.gt, _comparison(">"), compares=True)
_define(lesser, pick("<"))
_define(greater, pick(">"))


def typed(result: Any, kinds: tuple[Any, ...], emit: Callable[..., Any]) -> Any:
    return result(*kinds), lambda context, builder, _signature, values: emit(context, builder, *values)


def _reduction(operation: Operation) -> Any:
    def typer(_: Any, vector: Any) -> Any:
        def emit(_context: Any, builder: Any, value: Any) -> Any:
            while value.type.count > 1:
                value = operation(builder, vector, *_halves(builder, value))
            return builder.extract_element(value, INDEX(0))

        return typed(vector.item, (vector,), emit)

    return intrinsic(typer)


total, largest, union = map(_reduction, (ARITHMETIC["add"], pick(">"), ARITHMETIC["or"]))


def _where(_: Any, mask: Any, then: Any, otherwise: Any) -> Any:
    kind = _common(then, otherwise)
    assert kind

    def emit(context: Any, builder: Any, condition: Any, *values: Any) -> Any:
        operands = (_as_vector(context, builder, *each, kind) for each in zip(values, (then, otherwise), strict=True))
        return builder.select(condition, *operands)

    return typed(kind, (mask, then, otherwise), emit)


def _of_floats(name: str) -> Any:
    def typer(_: Any, vector: Any) -> Any:
        def emit(_context: Any, builder: Any, value: Any) -> Any:
            kind, function = ir.FunctionType(value.type, [value.type]), f"llvm.{name}.v{vector.count}f32"
            return builder.call(cgutils.get_or_insert_function(builder.module, kind, function), [value])

        return typed(vector, (vector,), emit)

    return intrinsic(typer)


nearest = _of_floats("rint")  # whole numbers; halves go to the even one
root = _of_floats("sqrt")
magnitude = _of_floats("fabs")


# Changes of type and of order.


def _convert(_: Any, vector: Any, item: Any) -> Any:
    """Each value as another type. Floats go to and from int32, and are cut towards zero."""
    result = VectorType(item.instance_type, vector.count)
    if vector.is_float or result.is_float:
        name = "fptosi" if vector.is_float else "sitofp"
    else:
        name = "trunc" if result.item.bitwidth < vector.item.bitwidth else "sext" if vector.item.signed else "zext"
    return typed(result, (vector, item), lambda _, builder, value, __: getattr(builder, name)(value, result.native))


def _view(_: Any, vector: Any, item: Any) -> Any:
    """The same bits as another type."""
    result = VectorType(item.instance_type, vector.count * vector.item.bitwidth // item.instance_type.bitwidth)
    return typed(result, (vector, item), lambda _, builder, value, __: builder.bitcast(value, result.native))


def _split(_: Any, vector: Any) -> Any:
    """Its first and its second half."""
    pair = types.UniTuple(VectorType(vector.item, vector.count // 2), 2)
    return typed(
        pair, (vector,), lambda context, builder, value: context.make_tuple(builder, pair, _halves(builder, value))
    )


def _interleave(_: Any, even: Any, odd: Any) -> Any:
    order = [place + side * even.count for place in range(even.count) for side in (0, 1)]
    both = VectorType(even.item, 2 * even.count)
    return typed(both, (even, odd), lambda _, builder, one, two: shuffle(builder, one, two, order))


where, convert, view, split, interleave = map(intrinsic, (_where, _convert, _view, _split, _interleave))


def filler(count: int) -> Any:
    """Makes `everywhere(number)`, which gives so many F32 items."""
    kind = VectorType(types.float32, count)

    def typer(_: Any, number: Any) -> Any:
        return typed(kind, (number,), lambda context, builder, value: _as_vector(context, builder, value, number, kind))

    return intrinsic(typer)


# Memory. Arrays are contiguous, an offset counts their items, and nothing need be aligned.


def address(context: Any, builder: Any, kind: Any, array: Any, offset: Any, vector: Any) -> Any:
    assert kind.layout == "C"
    data = context.data_model_manager[kind].get(builder, array, "data")
    return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())


def loader(count: int) -> Any:
    """Makes `load(array, offset)` for so many items."""

    def typer(_: Any, array: Any, _offset: Any) -> Any:
        kind = VectorType(array.dtype, count)

        def emit(context: Any, builder: Any, data: Any, offset: Any) -> Any:
            return builder.load(address(context, builder, array, data, offset, kind.native), align=1)

        return typed(kind, (array, types.intp), emit)

    return intrinsic(typer)


def _store(_: Any, array: Any, _offset: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, data: Any, offset: Any, value: Any) -> Any:
        builder.store(value, address(context, builder, array, data, offset, value.type), align=1)
        return context.get_dummy_value()

    return typed(types.void, (array, types.intp, vector), emit)


store = intrinsic(_store)
