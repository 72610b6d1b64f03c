"""Operations on vectors that only the searches need: products of int16, and work across a tile's lanes."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gguf_tools.kernels.vectors import ARITHMETIC, Operation, VectorType, address, indices, pick, shuffle, typed


def _wide_products(builder: Any, one: Any, two: Any) -> Any:
    wide = ir.VectorType(ir.IntType(32), one.type.count)
    return builder.mul(builder.sext(one, wide), builder.sext(two, wide))


def _high_product(_: Any, left: Any, right: Any) -> Any:
    """Of int16: the upper half of each product."""

    def emit(_context: Any, builder: Any, one: Any, two: Any) -> Any:
        products = _wide_products(builder, one, two)
        return builder.trunc(builder.lshr(products, indices((16,) * left.count)), one.type)

    return typed(left, (left, right), emit)


def _paired_products(_: Any, left: Any, right: Any) -> Any:
    """Of int16: the sums of neighbouring products, as int32. Like the last, it is one instruction on x86."""

    def emit(_context: Any, builder: Any, one: Any, two: Any) -> Any:
        products = _wide_products(builder, one, two)
        return builder.add(*(shuffle(builder, products, products, range(side, left.count, 2)) for side in (0, 1)))

    return typed(VectorType(types.int32, left.count // 2), (left, right), emit)


def _of_each(operation: Operation) -> Any:
    """Makes a reduction that gives its result to each group of `count` items, a power of two."""

    def typer(_: Any, vector: Any, _count: Any) -> Any:
        def emit(_context: Any, builder: Any, value: Any, count: Any) -> Any:
            for distance in (1 << power for power in range(vector.count.bit_length() - 1)):
                others = shuffle(builder, value, value, [place ^ distance for place in range(vector.count)])
                is_within = builder.icmp_signed("<", count.type(distance), count)
                value = builder.select(is_within, operation(builder, vector, others, value), value)
            return value

        return typed(vector, (vector, types.intp), emit)

    return intrinsic(typer)


def _transpose(_: Any, source: Any, _start: Any, _last: Any, target: Any, _offset: Any) -> Any:
    """Copies a square of 16 by 16 items between matrices. Its row that begins at `last` stands for those beyond."""
    kind = VectorType(source.dtype, 16).native

    def emit(context: Any, builder: Any, matrix: Any, start: Any, last: Any, out: Any, offset: Any) -> Any:
        def starts(array_kind: Any, array: Any, first: Any) -> list[Any]:
            width = builder.extract_value(context.data_model_manager[array_kind].get(builder, array, "shape"), 1)
            return [builder.add(first, builder.mul(width, width.type(i))) for i in range(16)]

        places = (builder.select(builder.icmp_signed("<", at, last), at, last) for at in starts(source, matrix, start))
        rows = [builder.load(address(context, builder, source, matrix, place, kind), align=1) for place in places]
        for bit in (1, 2, 4, 8):  # exchanges this bit of the row's number and of the column's
            orders = [[(place & ~bit | side) + 16 * bool(place & bit) for place in range(16)] for side in (0, bit)]
            rows = [shuffle(builder, rows[i & ~bit], rows[i | bit], orders[bool(i & bit)]) for i in range(16)]
        for row, place in zip(rows, starts(target, out, offset), strict=True):
            builder.store(row, address(context, builder, target, out, place, kind), align=1)
        return context.get_dummy_value()

    return typed(types.void, (source, types.intp, types.intp, target, types.intp), emit)


high_product, paired_products, transpose = map(intrinsic, (_high_product, _paired_products, _transpose))
total_of_each, largest_of_each = _of_each(ARITHMETIC["add"]), _of_each(pick(">"))
