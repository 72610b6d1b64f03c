"""What all searches share.

A search tries many scales on each sub-block, and keeps sums across its values. So that no sum runs across a vector,
32 sub-blocks at a time lie side by side in a tile, one to a lane: [values of a sub-block, 32]. That is more than any
CPU's vectors hold, so it has other work while it waits for a result.

A search fills `lines` with each sub-block's scale, its inverse and the offset, as they are stored: infinite where fp16
cannot hold them. It fills the planes of `heads` with the bytes that store them.
"""

from numpy import float32, inf, int32, uint8, uint16

from gguf_tools.kernels.jit import Array, inlined
from gguf_tools.kernels.lanes import transpose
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
    view,
    where,
)

LANES = 32
RUN = 16  # the values of the smallest sub-block, and the side of what is transposed at a time
NEGLIGIBLE = 1e-20  # far below the smallest fp16, and its inverse is far from overflowing
LARGEST_HALF = 65504
SHIFTER = 1.5 * 2**23  # added to a number, it leaves the nearest whole one in the low bits
D, DMIN, MULTIPLE, MINIMUM = range(4)  # the planes: two bytes for each sub-block in the first two, one in the others

load, everywhere = loader(LANES), filler(LANES)


@inlined
def fill_tile(
    sub_blocks: Array, first: int, importance: Array, favour: float32, values: Array, roots: Array
) -> tuple[Vector, Vector]:
    """With the sub-blocks from `first` on. Returns their lowest and highest values.

    An error is weighted before it is squared, so by the root of its weight, which is at most 1. `importance` is tiles
    of such roots, which repeat. The least squared error clips large values and shrinks the rest, a bias that adds up
    from layer to layer, so a root grows by `favour` for each standard deviation in its value.
    """
    size = len(values)
    for square in range(values.size // (RUN * RUN)):
        lane, i = square % (LANES // RUN) * RUN, square // (LANES // RUN) * RUN
        transpose(sub_blocks, (first + lane) * size + i, sub_blocks.size - size + i, values, LANES * i + lane)
    low, high, start = everywhere(inf), everywhere(-inf), first * size % importance.size
    for run in range(0, values.size, LANES):
        value = load(values, run)
        low, high = lesser(value, low), greater(value, high)
        store(roots, run, load(importance, start + run))
    if favour > 0:
        energy = everywhere(NEGLIGIBLE)
        for run in range(0, values.size, LANES):
            energy += load(values, run) * load(values, run)
        base = root(energy / size) / favour
        share = 1 / (base + greater(0 - low, high))
        for run in range(0, values.size, LANES):
            store(roots, run, load(roots, run) * (base + magnitude(load(values, run))) * share)
    return low, high


@inlined
def small_float(size: Vector, least: Vector, fraction_bits: int) -> tuple[Vector, Vector]:
    """The nearest one, and its bits, where `least` is the smallest that is normal.

    Adding a far larger number pushes out, and so rounds away, the bits that it lacks.
    """
    dropped = 23 - fraction_bits
    octave = greater(view(view(size, int32) & 0x7F800000, float32), least)
    large = octave * (1 << dropped)
    exponent = (view(octave, int32) - view(least, int32)) >> dropped
    return size + large - large, exponent + view(size + large, int32) - view(large, int32)


@inlined
def store_half(heads: Array, plane: int, first: int, number: Vector) -> Vector:
    """Stores the bits of the nearest fp16, and returns its value."""
    size, bits = small_float(magnitude(number), everywhere(2.0**-14), 10)
    store(heads, plane * heads.shape[1] + 2 * first, convert(where(number < 0, bits | 0x8000, bits), uint16))
    size = where(size > LARGEST_HALF, inf, size)
    return where(number < 0, 0 - size, size)


@inlined
def store_byte(heads: Array, plane: int, first: int, whole: Vector) -> None:
    store(heads, plane * heads.shape[1] + first, convert(convert(whole, int32), uint8))


@inlined
def store_line(lines: Array, first: int, scale: Vector, offset: Vector) -> None:
    store(lines, first, scale)
    store(lines, lines.shape[1] + first, 1 / scale)
    store(lines, 2 * lines.shape[1] + first, offset)


@inlined
def level_of(steps: Vector, lowest: float32, highest: float32, uneven: Array) -> Vector:
    """The nearest level: a whole number in this range, unless `uneven` has rows of a border and the level above."""
    if not len(uneven):
        return nearest(lesser(greater(steps, lowest), highest))
    level = everywhere(lowest)
    for k in range(len(uneven)):
        level = where(steps > uneven[k, 0], uneven[k, 1], level)
    return level
