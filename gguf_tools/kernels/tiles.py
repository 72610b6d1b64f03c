"""What all searches share. They see sub-blocks in tiles: [tiles, values of a sub-block, 16 sub-blocks side by side]."""

from numpy import float32, inf

from gguf_tools.kernels.jit import Array, inlined, kernel
from gguf_tools.kernels.lanes import LANES, Lanes, everywhere, greater, if_less, lesser, load, magnitude, nearest, store

NEGLIGIBLE = 1e-20  # far below the smallest fp16, and its inverse is far from overflowing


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
    return range(tile * tiles.shape[1], (tile + 1) * tiles.shape[1])


@inlined
def bounds(values: Array, tile: int) -> tuple[Lanes, Lanes]:
    low, high = everywhere(inf), everywhere(-inf)
    for run in runs_of(values, tile):
        value = load(values, run)
        low, high = lesser(value, low), greater(value, high)
    return low, high


@inlined
def extreme(values: Array, tile: int) -> Lanes:
    """The value of the largest magnitude."""
    low, high = bounds(values, tile)
    return if_less(magnitude(low), magnitude(high), high, low)


@inlined
def inverse_of(scale: Lanes) -> Lanes:
    return if_less(magnitude(scale), NEGLIGIBLE, 0, 1 / scale)


@inlined
def code_of(steps: Lanes, lowest: float32, highest: float32) -> Lanes:
    return nearest(lesser(greater(steps, lowest), highest))


@inlined
def error_of(
    values: Array, weights: Array, tile: int, scale: Lanes, offset: Lanes, lowest: float32, highest: float32
) -> Lanes:
    """The weighted squared error of rounding to offset + scale × code."""
    inverse, error = inverse_of(scale), everywhere(0)
    for run in runs_of(values, tile):
        value = load(values, run) - offset
        miss = value - code_of(value * inverse, lowest, highest) * scale
        error += miss * miss * load(weights, run)
    return error


@kernel
def round_codes(
    values: Array, scales: Array, offsets: Array, lowest: float32, highest: float32, codes: Array, sums: Array
) -> None:
    """Each sub-block's codes, counted from the lowest. `sums` gets 16 squared errors, and 16 squared values."""
    error = energy = everywhere(0)
    runs = values.shape[1] // LANES
    for block in range(values.shape[0]):
        scale, offset = scales[block], offsets[block]
        inverse = float32(1) / scale if abs(scale) >= NEGLIGIBLE else float32(0)
        for run in range(block * runs, (block + 1) * runs):
            value = load(values, run)
            code = code_of((value - offset) * inverse, lowest, highest)
            store(codes, run, code - lowest)
            miss = value - offset - code * scale
            error, energy = error + miss * miss, energy + value * value
    store(sums, 0, error)
    store(sums, 1, energy)
