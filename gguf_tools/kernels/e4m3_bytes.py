"""Counts and halves E4M3 numbers, which fill an array or are the first four bytes of each of its blocks.

Most runs of them are so large that no halving makes one subnormal. Those are dealt with as vectors.
"""

from gguf_tools.kernels.fp8 import RUN, e4m3_value, e4m3_values, load
from gguf_tools.kernels.jit import Array, inlined, kernel
from gguf_tools.kernels.vectors import Vector, filler, greater, largest, store, total

everywhere = filler(RUN)


@inlined
def _reach(sizes: Vector, least: int) -> bool:
    return bool(127 - largest(127 - sizes) >= least)


@kernel
def count(data: Array, period: int, large: int, tally: Array) -> None:
    """Adds to `tally` how often each size occurs. Of those from `large` on, it may add only the number and the sum."""
    runs = data.size // RUN if period == 4 else 0
    sums, tops, number = everywhere(0), everywhere(0), 0
    for run in range(runs):
        sizes = load(data, RUN * run) & 127
        if _reach(sizes, large):
            values = e4m3_values(sizes)
            sums, tops, number = sums + values, greater(values, tops), number + RUN
        else:
            for i in range(RUN * run, RUN * (run + 1)):
                tally[data[i] & 127] += 1
    for start in range(RUN * runs, data.size, period):
        for i in range(start, min(start + 4, data.size)):
            tally[data[i] & 127] += 1
    if number:  # the largest is always counted
        top, size = largest(tops), large
        while e4m3_value(size) < top:
            size += 1
        tally[size] += 1
        tally[128] += number - 1
        tally[129] += float(total(sums)) - top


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
