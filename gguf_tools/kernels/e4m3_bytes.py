"""Counts and halves E4M3 numbers, which fill an array or are the first four bytes of each of its blocks.

Most runs of them are so large that no halving makes one subnormal. Those are dealt with as vectors.
"""

from numpy import float32, int32, uint8, uint64

from gguf_tools.kernels.fp8 import REBIAS, RUN, e4m3_value, load
from gguf_tools.kernels.jit import Array, inlined, kernel
from gguf_tools.kernels.vectors import Vector, convert, filler, greater, largest, store, total, union, view

everywhere = filler(RUN)


@inlined
def _reach(sizes: Vector, least: int) -> bool:
    """Whether all do. One that does not leaves its top bit set."""
    return bool(union(view((sizes - least) & 128, uint64)) == 0)


@kernel
def count(data: Array, period: int, large: int, tally: Array) -> None:
    """Adds to `tally` how often each size occurs. Of those from `large` on, it may add only the number and the sum."""
    runs = data.size // RUN if period == 4 else 0
    sums, tops, number = everywhere(0), convert(convert(everywhere(0), int32), uint8), 0
    for run in range(runs):
        sizes = load(data, RUN * run) & 127
        if _reach(sizes, large):
            sums += view((convert(sizes, int32) << 20) + REBIAS, float32)
            tops, number = greater(sizes, tops), number + RUN
        else:
            for i in range(RUN * run, RUN * (run + 1)):
                tally[data[i] & 127] += 1
    for start in range(RUN * runs, data.size, period):
        for i in range(start, min(start + 4, data.size)):
            tally[data[i] & 127] += 1
    if number:  # the largest is always counted
        tally[largest(tops)] += 1
        tally[128] += number - 1
        tally[129] += float(total(sums)) - e4m3_value(largest(tops))


@kernel
def halve(data: Array, period: int, times: int, table: Array) -> None:
    """`table` has what each byte becomes."""
    runs = data.size // RUN if period == 4 else 0
    for run in range(runs):
        codes = load(data, RUN * run)
        if _reach(codes & 127, 8 * times + 8):
            store(data, RUN * run, codes - 8 * times)
        else:
            for i in range(RUN * run, RUN * (run + 1)):
                data[i] = table[data[i]]
    for start in range(RUN * runs, data.size, period):
        for i in range(start, min(start + 4, data.size)):
            data[i] = table[data[i]]
