"""`verify`'s comparisons. Each says whether any value breaks its rules.

`expected` and `found` are [blocks, whole runs]. If `excess` is not empty, it gets by how much each value does.
"""

from numpy import float32, inf, int8, int32, uint64

from gguf_tools.kernels.jit import Array, inlined, kernel
from gguf_tools.kernels.vectors import (
    Vector,
    filler,
    greater,
    largest,
    lesser,
    loader,
    store,
    total,
    view,
    where,
)

RUN = 16
EXPONENT = 0x7F800000

load, everywhere = loader(RUN), filler(RUN)


@inlined
def size_of(values: Vector) -> Vector:
    return view(view(values, int32) & 0x7FFFFFFF, float32)


@inlined
def _peak(values: Array, block: int) -> float32:
    sizes = everywhere(0)
    for run in range(values.shape[1] // RUN):
        sizes = greater(size_of(load(values, block * values.shape[1] + RUN * run)), sizes)
    return float32(largest(sizes))


@kernel
def measure(expected: Array, found: Array, bounds: Array, excess: Array) -> tuple[bool, int, float, float, float]:
    """Against `close` and `loose`, from the numbers of a `Bounds`.

    Also gives the number of blocks that are not all zero, and the sums of expected², expected × error and error².
    """
    of_peak, of_size, floor, of_octave, least, cap, shift, loose_of_peak, loose_of_size, loose_floor = bounds
    worst = energy = product = squares = everywhere(0)
    count = 0
    for block in range(len(expected)):
        peak = _peak(expected, block)
        count += 1 if peak > 0 else 0
        close_base = of_peak * peak + floor + (cap if cap * float32(16) < peak else peak * float32(1 / 16))
        loose_base = loose_of_peak * peak + loose_floor
        for run in range(expected.shape[1] // RUN):
            start = block * expected.shape[1] + RUN * run
            value = load(expected, start)
            size, error = size_of(value), load(found, start) - value
            energy, product, squares = energy + value * value, product + value * error, squares + error * error
            close, loose = size * of_size + close_base, size * loose_of_size + loose_base
            if shift:
                close += where(size < float32(9) * shift, lesser(size, shift) * 1.01, 0)
            if of_octave:
                close += greater(view(view(size, int32) & EXPONENT, float32) * of_octave, least)
                loose += close
            worst = greater(size_of(error) - lesser(close, loose), worst)
            if excess.size:
                store(excess, start, size_of(error) - close)
                store(excess, expected.size + start, size_of(error) - loose)
    return largest(worst) > 0, count, total(energy), total(product), total(squares)


@kernel
def misses_nearest(
    expected: Array,
    found: Array,
    levels: Array,
    lowest: int,
    highest: int,
    steps: Array,
    offsets: Array,
    sharing: int,
    first: int,
    factor: float32,
    slack: Array,
    excess: Array,
) -> bool:
    """Against the nearest value of a `Lattice`, from its run `first` on, and the numbers of a `Slack`."""
    of_peak, of_size, floor, flat_of_peak, flat_floor = slack
    worst, runs = everywhere(0), expected.shape[1] // RUN
    for block in range(len(expected)):
        peak = _peak(expected, block)
        for run in range(block * runs, (block + 1) * runs):
            index = uint64((first + run) >> sharing)
            step, offset = steps[index] * factor, offsets[index] * factor if offsets.size else float32(0)
            value, written = load(expected, RUN * run), load(found, RUN * run)
            if levels.size:
                least = everywhere(inf)
                for i in range(RUN):
                    least = lesser(size_of(value - step * float32(int8(levels[i >> 2] >> (8 * (i & 3))))), least)
                beyond = (size_of(value - written) - least) * 0.5
            else:
                one, other = everywhere(lowest) * step + offset, everywhere(highest) * step + offset
                within = lesser(greater(value, lesser(one, other)), greater(one, other))
                beyond = size_of(within - written) - abs(step) * float32(0.5)
            beyond -= size_of(value) * of_size + (peak * of_peak + floor)
            if step == 0:
                beyond = greater(size_of(value - written) - (peak * flat_of_peak + flat_floor), beyond)
            worst = greater(beyond, worst)
            if excess.size:
                store(excess, RUN * run, beyond)
    return bool(largest(worst) > 0)
