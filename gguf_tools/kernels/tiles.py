"""What all searches share.

A search tries many scales on each sub-block, and keeps sums across its values. So that no sum runs across a vector,
16 sub-blocks at a time lie side by side in a tile, one to a lane: [values of a sub-block, 16].

A search fills `lines` with each sub-block's scale and offset as they are stored, which are infinite where fp16 cannot
hold them. It fills `heads` with the bits that store them: [`d`, `dmin`, multiple of `d`, of `dmin`; sub-blocks].
"""

from numpy import float32, inf, int32, uint8, uint16

from gguf_tools.kernels.jit import Array, inlined, kernel
from gguf_tools.kernels.vectors import (
    Vector,
    convert,
    filler,
    greater,
    lesser,
    loader,
    magnitude,
    nearest,
    root,
    store,
    total,
    transpose,
    view,
    where,
)

LANES = 16
NEGLIGIBLE = 1e-20  # far below the smallest fp16, and its inverse is far from overflowing
LARGEST_HALF = 65504

load, everywhere = loader(LANES), filler(LANES)


@inlined
def fill_tile(
    sub_blocks: Array, first: int, importance: Array, favour: float32, values: Array, weights: Array
) -> tuple[Vector, Vector]:
    """With the sub-blocks from `first` on. Returns their lowest and highest values. `importance` is tiles that repeat.

    The least squared error clips large values and shrinks the rest, a bias that adds up from layer to layer. So a
    value's weight grows by `favour` times its square, where the squares' mean is 1.
    """
    size = len(values)
    for part in range(0, size, LANES):
        transpose(sub_blocks, first * size + part, sub_blocks.size - size, values, LANES * part)
    low, high, energy = everywhere(inf), everywhere(-inf), everywhere(NEGLIGIBLE)
    start = first * size % importance.size
    for i in range(size):
        value = load(values, LANES * i)
        low, high, energy = lesser(value, low), greater(value, high), energy + value * value
        store(weights, LANES * i, load(importance, start + LANES * i))
    if favour:
        inverse = favour * size / energy
        for i in range(size):
            value = load(values, LANES * i)
            store(weights, LANES * i, load(weights, LANES * i) * root(1 + value * value * inverse))
    return low, high


@inlined
def small_float(size: Vector, smallest_normal: float, fraction_bits: int) -> tuple[Vector, Vector]:
    """The nearest one, and its bits. Adding a far larger number pushes out, and so rounds away, those that it lacks."""
    least, dropped = everywhere(smallest_normal), 23 - fraction_bits
    octave = greater(view(view(size, int32) & 0x7F800000, float32), least)
    large = octave * (1 << dropped)
    exponent = (view(octave, int32) - view(least, int32)) >> dropped
    return size + large - large, exponent + view(size + large, int32) - view(large, int32)


@inlined
def store_half(heads: Array, place: int, number: Vector) -> Vector:
    """Stores the bits of the nearest fp16, and returns its value."""
    size, bits = small_float(magnitude(number), 2.0**-14, 10)
    store(heads, place, convert(where(number < 0, bits | 0x8000, bits), uint16))
    size = where(size > LARGEST_HALF, inf, size)
    return where(number < 0, 0 - size, size)


@inlined
def level_of(steps: Vector, lowest: float32, highest: float32, uneven: Array) -> Vector:
    """The nearest level. They are the whole numbers in this range, unless `uneven` lists them."""
    if not len(uneven):
        return nearest(lesser(greater(steps, lowest), highest))
    level = everywhere(lowest)
    for k in range(1, len(uneven)):
        level = where(steps + steps > uneven[k - 1] + uneven[k], uneven[k], level)
    return level


@kernel
def round_codes(
    sub_blocks: Array, lines: Array, lowest: float32, highest: float32, uneven: Array, codes: Array
) -> tuple[float, float]:
    """Each value's level, counted from the lowest. Returns the sum of squared errors, and of squared values."""
    error = energy = everywhere(0)
    size = sub_blocks.shape[1]
    for block in range(len(sub_blocks)):
        scale, offset = lines[0, block], lines[1, block]
        inverse = float32(1) / scale if abs(scale) > NEGLIGIBLE else float32(0)
        for run in range(block * size, (block + 1) * size, LANES):
            value = load(sub_blocks, run)
            level = level_of((value - offset) * inverse, lowest, highest, uneven)
            code = everywhere(0) if len(uneven) else level - lowest
            for k in range(1, len(uneven)):
                code = where(level < uneven[k], code, k)
            store(codes, run, convert(convert(code, int32), uint8))
            miss = value - offset - level * scale
            error, energy = error + miss * miss, energy + value * value
    return total(error), total(energy)
