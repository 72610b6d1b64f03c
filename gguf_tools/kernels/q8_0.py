"""Q8_0, with the bytes of ggml's reference quantizer."""

from typing import Any

from numpy import float32, int8, int32, uint32

from gguf_tools.kernels.floats import half_bits, half_value
from gguf_tools.kernels.jit import Array, float_of, inlined, kernel
from gguf_tools.kernels.vectors import Vector, convert, largest, loader, store, total, view

JUST_UNDER_HALF = 0x3EFFFFFF

load = loader(32)


@inlined
def _rounded(values: Vector) -> Vector:
    """To the nearest whole numbers, and halves away from zero."""
    return convert(values + view((view(values, uint32) & 0x80000000) | JUST_UNDER_HALF, float32), int32)


@kernel
def encode(values: Array, out: Array, factors: Array, halves: Array) -> Any:
    """[blocks, 32] to [blocks, 34]. Returns the bits of the largest `d`. The rest is scratch for each block."""
    # Three loops, because in one the CPU would wait for each block's two divisions.
    count, largest_half = len(values), uint32(0)
    for block in range(count):
        factors[block] = float_of(largest(view(load(values, 32 * block), uint32) & 0x7FFFFFFF))
    for block in range(count):
        d = factors[block] / float32(127)
        factors[block] = float32(1) / d if d > float32(1e-38) else float32(0)
        halves[block] = half = half_bits(d)
        largest_half = max(largest_half, half)
    for block in range(count):
        out[block, 0] = halves[block] & 0xFF
        out[block, 1] = halves[block] >> 8
        store(out, 34 * block + 2, convert(_rounded(load(values, 32 * block) * factors[block]), int8))
    return largest_half


@kernel
def squared_error(values: Array, blocks: Array) -> tuple[float, float]:
    """The sum of squared errors, and of squared values."""
    error = energy = 0.0
    for block in range(len(values)):
        run, d = load(values, 32 * block), half_value(blocks[block, 0] | (blocks[block, 1] << 8))
        misses = convert(convert(view(load(blocks, 34 * block + 2), int8), int32), float32) * d - run
        error += total(misses * misses)
        energy += total(run * run)
    return error, energy
