"""A second, wide search for the few sub-blocks that hold most of a row's importance.

Some inputs of real models are thousands of times the others. The first search stays near the scales that fit the range,
and weighs in too few bits to serve such a column. `d` and `dmin` stay as they are.
"""

from numpy import float32, inf, int8

from gguf_tools.kernels.floats import half_value
from gguf_tools.kernels.jit import Array, inlined, kernel
from gguf_tools.kernels.tiles import DMIN, MINIMUM, MULTIPLE, RUN, D
from gguf_tools.kernels.vectors import filler, greater, lesser, loader, nearest, total

load, everywhere = loader(RUN), filler(RUN)


@inlined
def _unit(heads: Array, plane: int, index: int) -> float32:
    return float32(half_value(heads[plane, 2 * index] | (heads[plane, 2 * index + 1] << 8)))


@kernel
def refine(
    sub_blocks: Array,
    importance: Array,
    heavy: Array,
    lines: Array,
    heads: Array,
    lowest: float32,
    highest: float32,
    most: int,
    multiples: int,
    minimums: int,
) -> None:
    """For the places `heavy` of each row, tries so many multiples and minimums to either side, up to `most`."""
    size = sub_blocks.shape[1]
    for row in range(0, len(sub_blocks), importance.size // size):
        for place in heavy:
            index = row + place
            least, d, first = float32(inf), _unit(heads, D, index), int(int8(heads[MULTIPLE, index]))
            dmin, first_minimum = float32(0), 0
            if minimums > 0:
                dmin, first_minimum = _unit(heads, DMIN, index), int(heads[MINIMUM, index])
            sign = -1 if first < 0 else 1
            for multiple in range(max(sign * first - multiples, 1), min(sign * first + multiples, most) + 1):
                scale = float32(sign * multiple) * d
                inverse = float32(1) / scale
                for minimum in range(max(first_minimum - minimums, 0), min(first_minimum + minimums, most) + 1):
                    depth, errors = float32(minimum) * dmin, everywhere(0)
                    for run in range(0, size, RUN):
                        value = load(sub_blocks, index * size + run) + depth
                        miss = value - nearest(lesser(greater(value * inverse, lowest), highest)) * scale
                        errors += miss * miss * load(importance, place * size + run)
                    error = total(errors)
                    if error < least and d > 0:
                        least, heads[MULTIPLE, index], heads[MINIMUM, index] = error, sign * multiple, minimum
                        lines[0, index], lines[1, index], lines[2, index] = scale, inverse, -depth
