"""What all searches share.

A search tries many scales on each sub-block, and keeps sums across its values. So that no sum runs across a vector,
sub-blocks lie side by side in tiles, one to a lane: [tiles, values of a sub-block, 16].
"""

from numpy import float32, inf, int32, uint8

from gguf_tools.kernels.jit import Array, inlined, kernel
from gguf_tools.kernels.vectors import (
    Vector,
    convert,
    filler,
    greater,
    lesser,
    loader,
    nearest,
    root,
    store,
    total,
    view,
    where,
)

LANES = 16
NEGLIGIBLE = 1e-20  # far below the smallest fp16, and its inverse is far from overflowing

load, everywhere = loader(LANES), filler(LANES)


@inlined
def magnitude(values: Vector) -> Vector:
    return view(view(values, int32) & 0x7FFFFFFF, float32)


@inlined
def store_bytes(array: Array, offset: int, whole_numbers: Vector) -> None:
    store(array, offset, convert(convert(whole_numbers, int32), uint8))


@kernel
def arrange(sub_blocks: Array, tiles: Array) -> None:
    """Fills the tiles, starting over when the sub-blocks run out: a row's importance serves every row."""
    source = 0
    for tile in range(tiles.shape[0]):
        for lane in range(LANES):
            for i in range(0, sub_blocks.shape[1], 8):
                for k in range(8):
                    tiles[tile, i + k, lane] = sub_blocks[source, i + k]
            source = source + 1 if source + 1 < sub_blocks.shape[0] else 0


@inlined
def runs_of(tiles: Array, tile: int) -> range:
    """For `load`: a run has one value of each of the tile's sub-blocks."""
    return range(LANES * tile * tiles.shape[1], LANES * (tile + 1) * tiles.shape[1], LANES)


@kernel
def favour_large(values: Array, weights: Array) -> None:
    """The least squared error clips large values and shrinks the rest, a bias that adds up from layer to layer."""
    for tile in range(values.shape[0]):
        energy = everywhere(NEGLIGIBLE)
        for run in runs_of(values, tile):
            energy += load(values, run) * load(values, run)
        inverse = values.shape[1] / energy
        for run in runs_of(values, tile):
            store(weights, run, load(weights, run) * root(1 + load(values, run) * load(values, run) * inverse))


@inlined
def bounds(values: Array, tile: int) -> tuple[Vector, Vector]:
    low, high = everywhere(inf), everywhere(-inf)
    for run in runs_of(values, tile):
        value = load(values, run)
        low, high = lesser(value, low), greater(value, high)
    return low, high


@inlined
def extreme(values: Array, tile: int) -> Vector:
    """The value of the largest magnitude."""
    low, high = bounds(values, tile)
    return where(magnitude(low) < magnitude(high), high, low)


@inlined
def inverse_of(scale: Vector) -> Vector:
    return where(magnitude(scale) < NEGLIGIBLE, 0, 1 / scale)


@inlined
def code_of(steps: Vector, lowest: float32, highest: float32) -> Vector:
    return nearest(lesser(greater(steps, lowest), highest))


@inlined
def error_of(
    values: Array, weights: Array, tile: int, scale: Vector, offset: Vector, lowest: float32, highest: float32
) -> Vector:
    """The weighted squared error of rounding to offset + scale × code."""
    inverse, error = inverse_of(scale), everywhere(0)
    for run in runs_of(values, tile):
        value = load(values, run) - offset
        miss = value - code_of(value * inverse, lowest, highest) * scale
        error += miss * miss * load(weights, run)
    return error


@kernel
def round_codes(
    values: Array, scales: Array, offsets: Array, lowest: float32, highest: float32, codes: Array
) -> tuple[float, float]:
    """Each sub-block's codes, counted from the lowest. Returns the sum of squared errors, and of squared values."""
    error = energy = everywhere(0)
    size = values.shape[1]
    for block in range(values.shape[0]):
        scale, offset = scales[block], offsets[block]
        inverse = float32(1) / scale if abs(scale) >= NEGLIGIBLE else float32(0)
        for run in range(block * size, (block + 1) * size, LANES):
            value = load(values, run)
            code = code_of((value - offset) * inverse, lowest, highest)
            store_bytes(codes, run, code - lowest)
            miss = value - offset - code * scale
            error, energy = error + miss * miss, energy + value * value
    return total(error), total(energy)
