"""Q8_0, with the bytes of ggml's reference quantizer."""

from typing import Any

from numpy import float32, int8, int32, uint32

from gguf_tools.kernels.floats import half_bits, half_value
from gguf_tools.kernels.jit import Array, bits_of, float_of, inlined, kernel

JUST_UNDER_HALF = 0x3EFFFFFF


@inlined
def _rounded(value: Any) -> Any:
    """To the nearest whole number, and halves away from zero."""
    return int32(value + float_of(uint32((bits_of(value) & 0x80000000) | JUST_UNDER_HALF)))


@kernel
def encode(values: Array, out: Array) -> Any:
    """[blocks, 32] to [blocks, 34]. Returns the bits of the largest `d`."""
    largest = uint32(0)
    # With a literal 32, LLVM would unroll the loops instead of vectorizing them.
    width = values.shape[1]
    for block in range(values.shape[0]):
        top = uint32(0)
        for i in range(width):
            top = max(top, uint32(bits_of(values[block, i]) & 0x7FFFFFFF))
        d = float_of(top) / float32(127)
        inverse = float32(1) / d if d > float32(1e-38) else float32(0)
        half = half_bits(d)
        largest = max(largest, half)
        out[block, 0] = half & 0xFF
        out[block, 1] = half >> 8
        for i in range(width):
            out[block, 2 + i] = _rounded(values[block, i] * inverse)
    return largest


@kernel
def squared_error(values: Array, blocks: Array) -> tuple[float, float]:
    """The sum of squared errors, and of squared values."""
    error = energy = 0.0
    for block in range(values.shape[0]):
        d = half_value(blocks[block, 0] | (blocks[block, 1] << 8))
        block_error = block_energy = float32(0)
        for i in range(32):
            value = values[block, i]
            block_error += (d * float32(int8(blocks[block, 2 + i])) - value) ** 2
            block_energy += value * value
        error += float(block_error)
        energy += float(block_energy)
    return error, energy
