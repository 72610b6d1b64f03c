"""Short vectors that a kernel computes with as if they were numbers. LLVM maps them to whatever the CPU has.

LLVM vectorizes a flat loop by itself, but not work within a block, such as its maximum. Unlike numba's scalars, a
vector keeps its type: bytes plus 1 are bytes. Every operation rounds as its scalar would, and sums have a fixed order,
so results are the same on every machine.
"""

import operator
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

Vector = Any  # what kernels annotate them with
INDEX = ir.IntType(32)


class _Type(types.Type):  # type: ignore[misc]
    def __init__(self, item: Any, count: int) -> None:
        super().__init__(f"{item}x{count}")
        self.item, self.count = item, count

    @property
    def is_float(self) -> bool:
        return isinstance(self.item, types.Float)

    @property
    def native(self) -> Any:
        bits = 1 if self.item == types.boolean else self.item.bitwidth
        return ir.VectorType(ir.FloatType() if self.is_float else ir.IntType(bits), self.count)


register_model(_Type)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.native))


@cache  # llvmlite is slow to build a constant, and to print it
def _indices(order: tuple[int, ...]) -> Any:
    return ir.VectorType(INDEX, len(order))([INDEX(place) for place in order] if any(order) else None)


def _shuffle(builder: Any, first: Any, second: Any, order: Iterable[int]) -> Any:
    return builder.shuffle_vector(first, second, _indices(tuple(order)))


def _halves(builder: Any, value: Any) -> list[Any]:
    half = value.type.count // 2
    return [_shuffle(builder, value, value, range(start, start + half)) for start in (0, half)]


def _as_vector(context: Any, builder: Any, value: Any, kind: Any, like: _Type) -> Any:
    """A number stands for a vector that holds it everywhere."""
    if isinstance(kind, _Type):
        return value
    first = builder.insert_element(like.native(None), context.cast(builder, value, kind, like.item), INDEX(0))
    return _shuffle(builder, first, first, [0] * like.count)


def _common(*kinds: Any) -> _Type | None:
    vectors = {kind for kind in kinds if isinstance(kind, _Type)}
    return vectors.pop() if len(vectors) == 1 else None


# Arithmetic. Each operation is a function of the builder, the vectors' type and two values.

Operation = Callable[[Any, _Type, Any, Any], Any]


def _instruction(unsigned: str, signed: str = "", floating: str = "") -> Operation:
    def emit(builder: Any, kind: _Type, left: Any, right: Any) -> Any:
        name = floating if kind.is_float else signed if signed and kind.item.signed else unsigned
        return getattr(builder, name)(left, right)

    return emit


def _comparison(symbol: str) -> Operation:
    def emit(builder: Any, kind: _Type, left: Any, right: Any) -> Any:
        name = "fcmp_ordered" if kind.is_float else "icmp_signed" if kind.item.signed else "icmp_unsigned"
        return getattr(builder, name)(symbol, left, right)

    return emit


def _pick(symbol: str) -> Operation:
    """Of NaN and a number, it gives the second."""
    return lambda builder, kind, left, right: builder.select(
        _comparison(symbol)(builder, kind, left, right), left, right
    )


def _define(function: Any, operation: Operation, *, compares: bool = False) -> None:
    def result(left: Any, right: Any) -> Any:
        kind = _common(left, right)
        return _Type(types.boolean, kind.count) if kind and compares else kind

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = _common(*signature.args)
        assert kind
        operands = (_as_vector(context, builder, *each, kind) for each in zip(values, signature.args, strict=True))
        return operation(builder, kind, *operands)

    type_callable(function)(lambda _: result)
    for kinds in (_Type, _Type), (_Type, types.Number), (types.Number, _Type):
        lower_builtin(function, *kinds)(lower)


def lesser(one: Vector, two: Vector) -> Vector:
    """Item by item. Like all here, it exists only inside kernels."""


def greater(one: Vector, two: Vector) -> Vector:
    """Item by item."""


_ARITHMETIC = {
    "add": _instruction("add", floating="fadd"),
    "sub": _instruction("sub", floating="fsub"),
    "mul": _instruction("mul", floating="fmul"),
    "truediv": _instruction("", floating="fdiv"),
    "and": _instruction("and_"),
    "or": _instruction("or_"),
    "lshift": _instruction("shl"),
    "rshift": _instruction("lshr", signed="ashr"),
}
for _name, _operation in _ARITHMETIC.items():
    _define(getattr(operator, f"__{_name}__"), _operation)
    _define(getattr(operator, f"i{_name}"), _operation)
_define(operator.lt, _comparison("<"), compares=True)
_define(operator.gt, _comparison(">"), compares=True)
_define(lesser, _pick("<"))
_define(greater, _pick(">"))


def _typed(result: Any, kinds: tuple[Any, ...], emit: Callable[..., Any]) -> Any:
    return result(*kinds), lambda context, builder, _signature, values: emit(context, builder, *values)


def _reduction(operation: Operation) -> Any:
    def typer(_: Any, vector: Any) -> Any:
        def emit(_context: Any, builder: Any, value: Any) -> Any:
            while value.type.count > 1:
                value = operation(builder, vector, *_halves(builder, value))
            return builder.extract_element(value, INDEX(0))

        return _typed(vector.item, (vector,), emit)

    return intrinsic(typer)


total, largest, union = map(_reduction, (_ARITHMETIC["add"], _pick(">"), _ARITHMETIC["or"]))


def _where(_: Any, mask: Any, then: Any, otherwise: Any) -> Any:
    kind = _common(then, otherwise)
    assert kind

    def emit(context: Any, builder: Any, condition: Any, *values: Any) -> Any:
        operands = (_as_vector(context, builder, *each, kind) for each in zip(values, (then, otherwise), strict=True))
        return builder.select(condition, *operands)

    return _typed(kind, (mask, then, otherwise), emit)


def _of_floats(name: str) -> Any:
    def typer(_: Any, vector: Any) -> Any:
        def emit(_context: Any, builder: Any, value: Any) -> Any:
            kind, function = ir.FunctionType(value.type, [value.type]), f"llvm.{name}.v{vector.count}f32"
            return builder.call(cgutils.get_or_insert_function(builder.module, kind, function), [value])

        return _typed(vector, (vector,), emit)

    return intrinsic(typer)


nearest = _of_floats("rint")  # whole numbers; halves go to the even one
root = _of_floats("sqrt")
magnitude = _of_floats("fabs")


def _wide_products(builder: Any, one: Any, two: Any) -> Any:
    wide = ir.VectorType(ir.IntType(32), one.type.count)
    return builder.mul(builder.sext(one, wide), builder.sext(two, wide))


def _high_product(_: Any, left: Any, right: Any) -> Any:
    """Of int16: the upper half of each product."""

    def emit(context: Any, builder: Any, one: Any, two: Any) -> Any:
        products = _wide_products(builder, one, _as_vector(context, builder, two, right, left))
        return builder.trunc(builder.lshr(products, _indices((16,) * left.count)), one.type)

    return _typed(left, (left, right), emit)


def _paired_products(_: Any, left: Any, right: Any) -> Any:
    """Of int16: the sums of neighbouring products, as int32. Like the last, it is one instruction on x86."""

    def emit(_context: Any, builder: Any, one: Any, two: Any) -> Any:
        products = _wide_products(builder, one, two)
        return builder.add(*(_shuffle(builder, products, products, range(side, left.count, 2)) for side in (0, 1)))

    return _typed(_Type(types.int32, left.count // 2), (left, right), emit)


def _of_each(operation: Operation) -> Any:
    """Makes a reduction that gives its result to each group of `count` items, a power of two."""

    def typer(_: Any, vector: Any, _count: Any) -> Any:
        def emit(_context: Any, builder: Any, value: Any, count: Any) -> Any:
            for distance in (1 << power for power in range(vector.count.bit_length() - 1)):
                others = _shuffle(builder, value, value, [place ^ distance for place in range(vector.count)])
                is_within = builder.icmp_signed("<", count.type(distance), count)
                value = builder.select(is_within, operation(builder, vector, others, value), value)
            return value

        return _typed(vector, (vector, types.intp), emit)

    return intrinsic(typer)


high_product, paired_products = intrinsic(_high_product), intrinsic(_paired_products)
total_of_each, largest_of_each = _of_each(_ARITHMETIC["add"]), _of_each(_pick(">"))


# Changes of type and of order.


def _convert(_: Any, vector: Any, item: Any) -> Any:
    """Each value as another type. Floats go to and from int32, and are cut towards zero."""
    result = _Type(item.instance_type, vector.count)
    if vector.is_float or result.is_float:
        name = "fptosi" if vector.is_float else "sitofp"
    else:
        name = "trunc" if result.item.bitwidth < vector.item.bitwidth else "sext" if vector.item.signed else "zext"
    return _typed(result, (vector, item), lambda _, builder, value, __: getattr(builder, name)(value, result.native))


def _view(_: Any, vector: Any, item: Any) -> Any:
    """The same bits as another type."""
    result = _Type(item.instance_type, vector.count * vector.item.bitwidth // item.instance_type.bitwidth)
    return _typed(result, (vector, item), lambda _, builder, value, __: builder.bitcast(value, result.native))


def _split(_: Any, vector: Any) -> Any:
    """Its first and its second half."""
    pair = types.UniTuple(_Type(vector.item, vector.count // 2), 2)
    return _typed(
        pair, (vector,), lambda context, builder, value: context.make_tuple(builder, pair, _halves(builder, value))
    )


def _interleave(_: Any, even: Any, odd: Any) -> Any:
    order = [place + side * even.count for place in range(even.count) for side in (0, 1)]
    return _typed(
        _Type(even.item, 2 * even.count), (even, odd), lambda _, builder, one, two: _shuffle(builder, one, two, order)
    )


where, convert, view, split, interleave = map(intrinsic, (_where, _convert, _view, _split, _interleave))


def filler(count: int) -> Any:
    """Makes `everywhere(number)`, which gives so many F32 items."""
    kind = _Type(types.float32, count)

    def typer(_: Any, number: Any) -> Any:
        return _typed(
            kind, (number,), lambda context, builder, value: _as_vector(context, builder, value, number, kind)
        )

    return intrinsic(typer)


# Memory. Arrays are contiguous, an offset counts their items, and nothing need be aligned.


def _address(context: Any, builder: Any, kind: Any, array: Any, offset: Any, vector: Any) -> Any:
    assert kind.layout == "C"
    data = context.data_model_manager[kind].get(builder, array, "data")
    return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())


def loader(count: int) -> Any:
    """Makes `load(array, offset)` for so many items."""

    def typer(_: Any, array: Any, _offset: Any) -> Any:
        kind = _Type(array.dtype, count)

        def emit(context: Any, builder: Any, data: Any, offset: Any) -> Any:
            return builder.load(_address(context, builder, array, data, offset, kind.native), align=1)

        return _typed(kind, (array, types.intp), emit)

    return intrinsic(typer)


def _store(_: Any, array: Any, _offset: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, data: Any, offset: Any, value: Any) -> Any:
        builder.store(value, _address(context, builder, array, data, offset, value.type), align=1)
        return context.get_dummy_value()

    return _typed(types.void, (array, types.intp, vector), emit)


def _transpose(_: Any, source: Any, _start: Any, _last: Any, target: Any, _offset: Any) -> Any:
    """Copies a square of 16 by 16 items between matrices. Its row that begins at `last` stands for those beyond."""
    kind = _Type(source.dtype, 16).native

    def emit(context: Any, builder: Any, matrix: Any, start: Any, last: Any, out: Any, offset: Any) -> Any:
        def starts(array_kind: Any, array: Any, first: Any) -> list[Any]:
            width = builder.extract_value(context.data_model_manager[array_kind].get(builder, array, "shape"), 1)
            return [builder.add(first, builder.mul(width, width.type(i))) for i in range(16)]

        places = (builder.select(builder.icmp_signed("<", at, last), at, last) for at in starts(source, matrix, start))
        rows = [builder.load(_address(context, builder, source, matrix, place, kind), align=1) for place in places]
        for bit in (1, 2, 4, 8):  # exchanges this bit of the row's number and of the column's
            orders = [[(place & ~bit | side) + 16 * bool(place & bit) for place in range(16)] for side in (0, bit)]
            rows = [_shuffle(builder, rows[i & ~bit], rows[i | bit], orders[bool(i & bit)]) for i in range(16)]
        for row, place in zip(rows, starts(target, out, offset), strict=True):
            builder.store(row, _address(context, builder, target, out, place, kind), align=1)
        return context.get_dummy_value()

    return _typed(types.void, (source, types.intp, types.intp, target, types.intp), emit)


store, transpose = intrinsic(_store), intrinsic(_transpose)
