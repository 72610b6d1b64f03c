"""int4 and int8 with unsigned codes: a value is (code − zero) × scale."""

from typing import Any

from numpy import float32, int16, int32, uint8, uint32

from gguf_tools.kernels.floats import half_bits, half_value, squared
from gguf_tools.kernels.jit import Array, inlined, kernel
from gguf_tools.kernels.tiles import SHIFTER
from gguf_tools.kernels.vectors import Vector, convert, interleave, loader, store

BLOCK = 32

load_pairs, load_codes = loader(BLOCK // 2), loader(BLOCK)


@inlined
def _values(codes: Vector, zero: Any, scale: Any) -> Vector:
    return convert(convert(codes, int32) - zero, float32) * scale


@kernel
def decode_blocks(codes: Array, bits: int, scales: Array, factor: float32, zeros: Array, out: Array) -> None:
    """With a scale and a zero for each block."""
    for block in range(scales.size):
        if bits == 8:
            run = load_codes(codes, BLOCK * block)
        else:
            pairs = load_pairs(codes, BLOCK // 2 * block)
            run = interleave(pairs & 15, pairs >> 4)
        store(out, BLOCK * block, _values(run, zeros[block], scales[block] * factor))


@kernel
def decode(codes: Array, bits: int, scales: Array, zeros: Array, groups: Array, out: Array) -> None:
    """`groups[column]` says which of a row's scales and zeros is the column's."""
    width = out.shape[1]
    for row in range(out.shape[0]):
        if bits == 8:
            for i in range(width):
                out[row, i] = codes[row, i]
        else:
            for i in range(width // 2):
                out[row, 2 * i] = uint8(codes[row, i] & 15)
                out[row, 2 * i + 1] = uint8(codes[row, i] >> 4)
            if width % 2:
                out[row, width - 1] = uint8(codes[row, width // 2] & 15)
        for i in range(width):
            out[row, i] = (out[row, i] - float32(zeros[row, groups[i]])) * scales[row, groups[i]]


@kernel
def spread_rows(pairs: Array, shifts: Array, out: Array) -> None:
    """From words that hold a nibble of each of eight rows, two words at a time, to those rows."""
    for word_row in range(pairs.shape[0]):
        for k in range(8):
            shift = shifts[k]
            for i in range(pairs.shape[1]):
                nibbles = pairs[word_row, i] >> shift
                out[8 * word_row + k, i] = uint8(nibbles & 0x0F) | uint8(uint8(nibbles >> 28) & 0xF0)


@kernel
def q4_heads(scales: Array, factor: float32, zeros: Array, symmetric: bool, heads: Array) -> Any:
    """Q4_0's `d`, or Q4_1's `d` and `m`. Returns the bits of the largest magnitude."""
    largest = uint32(0)
    for i in range(scales.size):
        d = half_bits(scales[i] * factor)
        m = uint32(0) if symmetric else half_bits(-float32(zeros[i]) * half_value(d))
        heads[i] = d | uint32(m << 16)
        largest = max(largest, uint32(d & 0x7FFF), uint32(m & 0x7FFF))
    return largest


@inlined
def _stretch(low: Any, high: Any) -> Any:
    """By how much a scale must grow for these multiples of it to fit in signed bytes."""
    if low >= -128 and high <= 127:
        return float32(1)
    return float32(low) / float32(-128) if -low > high else float32(high) / float32(-128)


@kernel
def to_q8_0(codes: Array, out: Array, scales: Array, factor: float32, zeros: Array) -> tuple[Any, float, float]:
    """[blocks, 32] to [blocks, 34]. Only a block that its zero pushes beyond a signed byte is rounded again.

    Returns the bits of the largest `d`, the sum of squared errors, and that of squared values.
    """
    largest, error, energy = uint32(0), 0.0, 0.0
    width = codes.shape[1]
    for block in range(codes.shape[0]):
        zero, scale = int16(zeros[block]), scales[block] * factor
        low, high, squares = int32(0), int32(0), int32(0)
        for i in range(width):
            steps = int32(int16(codes[block, i]) - zero)
            out[block, 2 + i] = steps
            low, high, squares = min(low, steps), max(high, steps), int32(squares + steps * steps)
        stretch = _stretch(low, high)
        half = half_bits(scale * stretch)
        out[block, 0], out[block, 1] = half & 0xFF, (half >> 8) & 0xFF
        if stretch == 1:
            error += squares * squared(half_value(half) - scale)
        else:
            for i in range(width):
                wanted = float32(int16(codes[block, i]) - zero)
                code = min(wanted / stretch + float32(SHIFTER) - float32(SHIFTER), float32(127))
                out[block, 2 + i] = int32(code)
                error += squared(code * half_value(half) - wanted * scale)
        energy += squares * squared(scale)
        largest = max(largest, uint32(half & 0x7FFF))
    return largest, error, energy
