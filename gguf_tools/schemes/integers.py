"""int4 and int8 from compressed-tensors, and ModelOpt's int8."""

from functools import cache

from gguf_tools.schemes.companions import GROUP_TABLES
from gguf_tools.schemes.grids import Grid, find_grid
from gguf_tools.schemes.parts import Parts
from gguf_tools.storage import FLOATS, StoredTensor
from gguf_tools.weights import Plane, StoredPlane, Weight
from gguf_tools.weights.integers import BLOCK, Integers
from gguf_tools.weights.packing import ColumnGroups, Filled, PackedColumns, PackedRows, PerBlock, SignedBytes

BITS = (4, 8)
WORD = 32

_encoding = cache(Integers)  # one object for the 100,000 experts that have it


def matches(parts: Parts) -> bool:
    return parts.dtype("weight_packed") == "I32" or parts.dtype("weight") == "I8"


def read(parts: Parts) -> Weight:
    stored, scales = parts.take("weight_packed", "weight"), parts.take("weight_scale")
    if len(stored.shape) != 2 or scales.dtype not in FLOATS:
        raise parts.unsupported(f"has integer codes that are {stored} and scales that are {scales}")
    codes: Plane
    if stored.dtype == "I32":
        shape, bits = _packed_shape(parts, stored)
        codes = PackedColumns(StoredPlane(stored))
    else:
        shape = stored.shape[0], stored.shape[1]
        bits = 4 if parts.declared.integer_bits == {4} and shape[1] % 2 == 0 else 8
        codes = SignedBytes(StoredPlane(stored), bits, as_nibbles=bits == 4)

    grid = find_grid(parts, shape, scales)
    symmetric = "weight_zero_point" not in parts.tensors or parts.declared.symmetric is True
    planes = codes, grid.plane(scales, as_scales=True), _zeros(parts, grid, bits)
    return integer_weight(
        parts, shape, bits, symmetric, planes, column_groups(parts, shape[1], grid.across, grid.width)
    )


def column_groups(parts: Parts, width: int, count: int, size: int) -> ColumnGroups:
    """By the stored table if there is one, and otherwise in runs of `size`."""
    if parts.dtype(*GROUP_TABLES) is None:
        return ColumnGroups(width, count, size)
    table = parts.take(*GROUP_TABLES)
    order = parts.companions.orders.get((table.blob, table.offset))
    if order is None or table.shape != (width,):
        raise parts.damaged(f"has a g_idx that is {table}, for {width} columns")
    if order.lowest == order.highest == -1 and size:  # compressed-tensors' mark for a table that was never filled
        return ColumnGroups(width, count, size)
    if order.lowest < 0 or order.highest >= count:
        raise parts.damaged(f"has a g_idx from {order.lowest} to {order.highest}, for {count} groups")
    return ColumnGroups(width, count, table=table)


def integer_weight(
    parts: Parts,
    shape: tuple[int, int],
    bits: int,
    symmetric: bool,
    planes: tuple[Plane, Plane, Plane],
    groups: ColumnGroups,
) -> Weight:
    """From codes, and each group's scale and zero."""
    order = parts.companions.orders[groups.table.blob, groups.table.offset] if groups.table else None
    if order.in_blocks if order else groups.size % BLOCK == groups.width % BLOCK == 0:
        codes, scales, zeros = planes
        return parts.weight(
            shape, _encoding(bits, symmetric), (codes, PerBlock(scales, groups), PerBlock(zeros, groups))
        )
    encoding = _encoding(bits, symmetric, in_blocks=False, activation_order=bool(order and not order.ascending))
    return parts.weight(shape, encoding, (*planes, groups))


def _packed_shape(parts: Parts, words: StoredTensor) -> tuple[tuple[int, int], int]:
    """The matrix's shape, and the bits of a code."""
    stated = parts.take("weight_shape")
    size = parts.companions.shapes.get((stated.blob, stated.offset))
    if size is None:
        raise parts.damaged(f"has a weight_shape that is {stated}")
    rows, columns = size
    fitting = [
        bits for bits in parts.declared.integer_bits or BITS if (rows, -(-columns * bits // WORD)) == words.shape
    ]
    if len(fitting) != 1:
        raise parts.damaged(f"has codes that are {words}, for {rows} × {columns} values of the bits in config.json")
    if fitting[0] not in BITS:
        raise parts.unsupported(f"is int{fitting[0]}")
    return (rows, columns), fitting[0]


def _zeros(parts: Parts, grid: Grid, bits: int) -> Plane:
    if "weight_zero_point" not in parts.tensors and parts.declared.symmetric is not False:
        return Filled(1 << (bits - 1), grid.across)
    zeros = parts.take("weight_zero_point")
    if zeros.dtype == "I8" and zeros.size == grid.down * grid.across:
        return SignedBytes(grid.plane(zeros), bits)
    if zeros.dtype == "I32" and grid.height == 1 and zeros.shape == (-(-grid.down * bits // WORD), grid.across):
        return PackedRows(StoredPlane(zeros), tuple(range(0, WORD, bits)))
    raise parts.damaged(f"has zero points that are {zeros}, for {grid.down} × {grid.across} scales")
