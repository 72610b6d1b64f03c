"""Counts and replaces E4M3 numbers, which fill an array or are the first four bytes of each of its blocks."""

from gguf_tools.kernels.jit import Array, kernel


@kernel
def count(data: Array, period: int, counts: Array) -> None:
    """`counts` is [4, 256]: with one row, each count would wait for the last."""
    whole = data.size // period
    for block in range(whole):
        for k in range(4):
            counts[k, data[block * period + k]] += 1
    for i in range(whole * period, data.size):
        counts[0, data[i]] += 1


@kernel
def translate(data: Array, period: int, table: Array) -> None:
    whole = data.size // period
    for block in range(whole):
        for k in range(4):
            data[block * period + k] = table[data[block * period + k]]
    for i in range(whole * period, data.size):
        data[i] = table[data[i]]
