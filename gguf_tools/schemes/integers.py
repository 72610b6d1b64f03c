"""int4 and int8 from compressed-tensors, and ModelOpt's int8."""

from functools import cache

from gguf_tools.schemes.companions import GROUP_TABLES
from gguf_tools.schemes.grids import Grid, find_grid
from gguf_tools.schemes.stored_weight import StoredWeight
from gguf_tools.storage import FLOATS, StoredTensor
from gguf_tools.weights import Plane, StoredPlane, Weight
from gguf_tools.weights.integers import BLOCK, Integers
from gguf_tools.weights.packing import ColumnGroups, Filled, PackedColumns, PackedRows, PerBlock, SignedBytes

BITS = (4, 8)
WORD = 32

_encoding = cache(Integers)  # one object for the 100,000 experts that have it


def matches(stored: StoredWeight) -> bool:
    return stored.dtype("weight_packed") == "I32" or stored.dtype("weight") == "I8"


def read(stored: StoredWeight) -> Weight:
    packed, scales = stored.take("weight_packed", "weight"), stored.take("weight_scale")
    if len(packed.shape) != 2 or scales.dtype not in FLOATS:
        raise stored.unsupported(f"has integer codes that are {packed} and scales that are {scales}")
    codes: Plane
    if packed.dtype == "I32":
        shape, bits = _packed_shape(stored, packed)
        codes = PackedColumns(StoredPlane(packed))
    else:
        shape = packed.shape[0], packed.shape[1]
        bits = 4 if stored.declared.integer_bits == {4} and shape[1] % 2 == 0 else 8
        codes = SignedBytes(StoredPlane(packed), bits, as_nibbles=bits == 4)

    grid = find_grid(stored, shape, scales)
    symmetric = "weight_zero_point" not in stored.tensors or stored.declared.symmetric is True
    planes = codes, grid.plane(scales, as_scales=True), _zeros(stored, grid, bits)
    return integer_weight(
        stored, shape, bits, symmetric, planes, column_groups(stored, shape[1], grid.across, grid.width)
    )


def column_groups(stored: StoredWeight, width: int, count: int, size: int) -> ColumnGroups:
    """By the stored table if there is one, and otherwise in runs of `size`."""
    if stored.dtype(*GROUP_TABLES) is None:
        return ColumnGroups(width, count, size)
    table = stored.take(*GROUP_TABLES)
    order = stored.companions.orders.get((table.blob, table.offset))
    if order is None or table.shape != (width,):
        raise stored.damaged(f"has a g_idx that is {table}, for {width} columns")
    if order.lowest == order.highest == -1 and size:  # compressed-tensors' mark for a table that was never filled
        return ColumnGroups(width, count, size)
    if order.lowest < 0 or order.highest >= count:
        raise stored.damaged(f"has a g_idx from {order.lowest} to {order.highest}, for {count} groups")
    return ColumnGroups(width, count, table=table)


def integer_weight(
    stored: StoredWeight,
    shape: tuple[int, int],
    bits: int,
    symmetric: bool,
    planes: tuple[Plane, Plane, Plane],
    groups: ColumnGroups,
) -> Weight:
    """From codes, and each group's scale and zero."""
    order = stored.companions.orders[groups.table.blob, groups.table.offset] if groups.table else None
    if order.in_blocks if order else groups.size % BLOCK == groups.width % BLOCK == 0:
        codes, scales, zeros = planes
        return stored.weight(
            shape, _encoding(bits, symmetric), (codes, PerBlock(scales, groups), PerBlock(zeros, groups))
        )
    encoding = _encoding(bits, symmetric, in_blocks=False, activation_order=bool(order and not order.ascending))
    return stored.weight(shape, encoding, (*planes, groups))


def _packed_shape(stored: StoredWeight, words: StoredTensor) -> tuple[tuple[int, int], int]:
    """The matrix's shape, and the bits of a code."""
    stated = stored.take("weight_shape")
    size = stored.companions.shapes.get((stated.blob, stated.offset))
    if size is None:
        raise stored.damaged(f"has a weight_shape that is {stated}")
    rows, columns = size
    fitting = [
        bits for bits in stored.declared.integer_bits or BITS if (rows, -(-columns * bits // WORD)) == words.shape
    ]
    if len(fitting) != 1:
        raise stored.damaged(f"has codes that are {words}, for {rows} × {columns} values of the bits in config.json")
    if fitting[0] not in BITS:
        raise stored.unsupported(f"is int{fitting[0]}")
    return (rows, columns), fitting[0]


def _zeros(stored: StoredWeight, grid: Grid, bits: int) -> Plane:
    if "weight_zero_point" not in stored.tensors and stored.declared.symmetric is not False:
        return Filled(1 << (bits - 1), grid.across)
    zeros = stored.take("weight_zero_point")
    if zeros.dtype == "I8" and zeros.size == grid.down * grid.across:
        return SignedBytes(grid.plane(zeros), bits)
    if zeros.dtype == "I32" and grid.height == 1 and zeros.shape == (-(-grid.down * bits // WORD), grid.across):
        return PackedRows(StoredPlane(zeros), tuple(range(0, WORD, bits)))
    raise stored.damaged(f"has zero points that are {zeros}, for {grid.down} × {grid.across} scales")
