"""Carries NVFP4 into Q6_K with its global scale folded in, keeping the codes.

Q6_K has the same sub-blocks of 16: value = d × sub-scale × code. Twice an E2M1 value is a whole number up to 12, so it
serves as the code, and can be doubled where a sub-scale would pass 127. What remains is to find the fp16 `d` of which
a block's 16 scales are most nearly multiples, up to 254 times.
"""

from typing import Any

from numpy import float32, int32, uint8, uint16, uint32, uint64

from gguf_tools.kernels.floats import HALF_INFINITY, half_bits, half_value
from gguf_tools.kernels.fp8 import e4m3_value
from gguf_tools.kernels.jit import Array, inlined, kernel, store_word
from gguf_tools.kernels.nvfp4 import twice_e2m1

MOST_STEPS = 254
GOOD_ENOUGH = 2.5e-7  # the squared relative error of a normal fp16 at its worst
TRIES = 8
EACH_BYTE = 0x0101010101010101


@kernel
def unpack(codes: Array, pairs: Array, squares: Array) -> None:
    """Per byte of codes: its two whole numbers plus 16, a byte each, and the sum of their squares."""
    for i in range(codes.size):
        low, high = twice_e2m1(codes[i]), twice_e2m1(uint8(codes[i] >> 4))
        first = uint8(16 - low) if codes[i] & 0x08 else uint8(16 + low)
        second = uint8(16 - high) if codes[i] & 0x80 else uint8(16 + high)
        pairs[i] = uint16(first) | uint16(uint16(second) << 8)
        squares[i] = uint16(uint8(low * low)) + uint16(uint8(high * high))


@kernel
def weigh(scales: Array, square_words: Array, units: Array, energies: Array) -> None:
    """Per sub-block: its scale in units of 2⁻⁹, which is whole, and its codes' sum of squares."""
    for i in range(scales.size):
        total = int32(((square_words[2 * i] + square_words[2 * i + 1]) * uint64(0x0001000100010001)) >> uint64(48))
        energies[i] = total
        # An all-zero sub-block may have any scale, and must not sway the choice of d.
        units[i] = int32(e4m3_value(scales[i]) * float32(512)) if total else int32(0)


@inlined
def _steps(ratio: Any) -> Any:
    """The nearest multiple of d that a sub-scale, with its codes doubled if need be, can reach."""
    ratio = min(ratio, float32(MOST_STEPS))
    return (
        int32(ratio + float32(0.5)) if ratio < float32(127.5) else int32(2 * int32(ratio * float32(0.5) + float32(0.5)))
    )


@inlined
def _error(units: Array, energies: Array, block: int, d: Any) -> Any:
    """With d in units."""
    inverse = float32(1) / d
    error = float32(0)
    for k in range(16):
        wanted = float32(units[block, k])
        error += energies[block, k] * (float32(_steps(wanted * inverse)) * d - wanted) ** 2
    return error


@kernel
def choose(units: Array, energies: Array, unit: float32, halves: Array, steps: Array) -> tuple[float, float]:
    """Each block's d and its 16 multiples. `unit` is what one unit is worth. Returns squared error and energy."""
    total_error = total_energy = 0.0
    for block in range(units.shape[0]):
        top, common, energy = int32(0), int32(0), float32(0)
        for k in range(16):
            top = max(top, units[block, k])
            common = int32(common | units[block, k])
            energy += energies[block, k] * float32(units[block, k]) ** 2

        # The largest power of two that keeps every multiple whole, or else the smallest that reaches the top.
        power = max(int(common & -common), 1)
        while power * MOST_STEPS < top:
            power *= 2
        best = max(half_bits(float32(power) * unit), uint32(1))
        least = _error(units, energies, block, half_value(best) / unit)
        if least > energy * float32(GOOD_ENOUGH):
            # Either the scales span too many octaves, or d is subnormal and was rounded coarsely.
            for attempt in range(TRIES):
                half = max(half_bits(float32(top) * unit / float32(MOST_STEPS - 2 * attempt)), uint32(1))
                error = _error(units, energies, block, half_value(half) / unit)
                if error < least:
                    best, least = half, error

        halves[block] = min(best, uint32(HALF_INFINITY))
        inverse = unit / half_value(best)
        for k in range(16):
            steps[block, k] = _steps(float32(units[block, k]) * inverse)
        total_error += float(least)
        total_energy += float(energy)
    return total_error * float(unit) ** 2, total_energy * float(unit) ** 2


@inlined
def _six_bits(pair_words: Array, steps: Array, word: int) -> Any:
    """Eight codes plus 32, doubled if their sub-scale is halved."""
    plus_16 = pair_words[word]
    return plus_16 + (plus_16 if steps[word >> 1] > 127 else uint64(16 * EACH_BYTE))


@kernel
def pack(pair_words: Array, halves: Array, steps: Array, out: Array) -> None:
    low, top = uint64(0x0F * EACH_BYTE), uint64(0x30 * EACH_BYTE)
    for block in range(halves.size):
        start = 210 * block
        for half in range(2):
            for k in range(4):
                word = 32 * block + 16 * half + k
                a, b = _six_bits(pair_words, steps, word), _six_bits(pair_words, steps, word + 4)
                c, d = _six_bits(pair_words, steps, word + 8), _six_bits(pair_words, steps, word + 12)
                store_word(out, start + 64 * half + 8 * k, (a & low) | ((c & low) << uint64(4)))
                store_word(out, start + 64 * half + 8 * k + 32, (b & low) | ((d & low) << uint64(4)))
                tops = ((a & top) >> uint64(4)) | ((b & top) >> uint64(2)) | (c & top) | ((d & top) << uint64(2))
                store_word(out, start + 128 + 32 * half + 8 * k, tops)
        for k in range(16):
            step = steps[16 * block + k]
            out[start + 192 + k] = step >> 1 if step > 127 else step
        out[start + 208] = halves[block] & 0xFF
        out[start + 209] = halves[block] >> 8
