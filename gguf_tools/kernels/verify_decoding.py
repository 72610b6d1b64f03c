"""`verify`'s decoders. They are written from the formats' definitions, and share no code with the converter's.

Each fills the rows of `out` from a band's row `first` on, and multiplies by `factor` last. Widths are whole runs.
`levels` are 16 signed bytes, as four words.
"""

from typing import Any

from numpy import float32, int32, nan, uint8, uint64

from gguf_tools.kernels.jit import Array, inlined, kernel
from gguf_tools.kernels.vectors import Vector, convert, interleave, loader, store, view, where

RUN = 16
SIGN = 1 << 31

load, load_pairs = loader(RUN), loader(RUN // 2)


@inlined
def _level(words: Any, codes: Vector) -> Vector:
    """Of 16 signed bytes. A code chooses one of their four words, and shifts its byte to the top."""
    is_odd, zeros = (codes & 4) > 0, codes & 0
    low, high = where(is_odd, zeros + words[1], words[0]), where(is_odd, zeros + words[3], words[2])
    return (where(codes > 7, high, low) << (24 - 8 * (codes & 3))) >> 24


@inlined
def _words(levels: Array) -> Any:
    return (levels[0], levels[1], levels[2], levels[3]) if levels.size else (int32(0), int32(0), int32(0), int32(0))


@inlined
def small_floats(codes: Vector, exponent_bits: int, fraction_bits: int, first_invalid: int) -> Vector:
    bias, sign = (1 << (exponent_bits - 1)) - 1, exponent_bits + fraction_bits
    sizes = codes & ((1 << sign) - 1)
    normal = view((sizes << (23 - fraction_bits)) + ((127 - bias) << 23), float32)
    subnormal = convert(sizes, float32) * (1 / (1 << (bias - 1 + fraction_bits)))
    values = where(sizes < first_invalid, where(sizes < (1 << fraction_bits), subnormal, normal), nan)
    return view(view(values, int32) | ((codes << (31 - sign)) & SIGN), float32)


@kernel
def look_up(table: Array, items: Array, out: Array) -> None:
    for i in range(items.size):
        out[i] = table[items[i]]


@kernel
def halves(words: Array, is_bf16: bool, first: int, factor: float32, out: Array) -> None:
    start = first * out.shape[1]
    for run in range(out.size // RUN):
        bits = convert(load(words, start + RUN * run), int32)
        values = view(bits << 16, float32) if is_bf16 else small_floats(bits, 5, 10, 0x7C00)
        store(out, RUN * run, values * factor)


@kernel
def unpack(words: Array, homes: Array, shifts: Array, mask: int, out: Array) -> None:
    """Each row's codes, a byte each, from the row of `words` that is its home."""
    width = out.shape[1]
    for row in range(len(out)):
        for start in range(0, width, RUN):
            codes = (load(words, homes[row] * width + start) >> shifts[row]) & mask
            store(out, row * width + start, convert(codes, uint8))


@kernel
def scaled(
    codes: Array, levels: Array, scales: Array, zeros: Array, groups: Array, is_e4m3: bool, factor: float32, out: Array
) -> None:
    """(code − zero) × scale, for all the rows that it is given. With `levels`, a code stands for half of its level.

    Codes are bytes, or nibbles with the low one first. `groups` says which of a row's scales and zeros each run has
    or, if it is as long as a row, each column.
    """
    table, width = _words(levels), out.shape[1]
    for row in range(len(out)):
        for run in range(width // RUN):
            start = row * width + RUN * run
            if codes.shape[1] < width:
                pairs = load_pairs(codes, start >> 1)
                items = convert(interleave(pairs & 15, pairs >> 4), int32)
            else:
                items = convert(load(codes, start), int32)
            if is_e4m3:
                values = small_floats(items, 4, 3, 0x7F)
            elif levels.size:
                values = convert(_level(table, items), float32) * 0.5
            else:
                values = convert(items, float32)
            if groups.size < width:
                group = groups[uint64(run)]
                values = (values - zeros[uint64(row), group]) * scales[uint64(row), group] * factor
            store(out, start, values)
        if groups.size == width:
            for i in range(width):
                out[row, i] = (out[row, i] - zeros[row, groups[i]]) * scales[row, groups[i]] * factor


@kernel
def nvfp4_blocks(data: Array, levels: Array, steps: Array, first: int, factor: float32, out: Array) -> None:
    """Four scales, and then 8 bytes for each run: its first half in their low nibbles, and its second in the high."""
    table, start = _words(levels), first * out.shape[1] // (4 * RUN)
    for block in range(out.size // (4 * RUN)):
        for run in range(4):
            pairs = load_pairs(data, 36 * (start + block) + 4 + 8 * run)
            codes = view(interleave(view(pairs & 15, uint64), view(pairs >> 4, uint64)), uint8)
            step = steps[uint64(4 * (start + block) + run)]
            store(out, RUN * (4 * block + run), convert(_level(table, convert(codes, int32)), float32) * step * factor)


@inlined
def _bits(data: Array, block: int, places: Array, plane: int, run: int) -> Vector:
    items = convert(load(data, block * data.shape[1] + places[plane, run, 0]), int32)
    return (items >> places[plane, run, 1]) & places[plane, run, 2]


@kernel
def blocks(
    low: Array,
    high: Array,
    places: Array,
    levels: Array,
    lowest: int,
    steps: Array,
    offsets: Array,
    sharing: int,
    first: int,
    factor: float32,
    out: Array,
) -> None:
    """offset + step × (lowest + code), or the code's level. A step and an offset serve 2 ** `sharing` runs.

    For the low and the high bits of each of a block's runs, `places` has a byte, a shift, a mask and a weight.
    """
    table, runs = _words(levels), places.shape[1]
    start = first * out.shape[1] // (RUN * runs)
    for block in range(start, start + out.size // (RUN * runs)):
        for run in range(runs):
            codes = _bits(low, block, places, 0, run)
            if high.size:
                codes += _bits(high, block, places, 1, run) * places[1, run, 3]
            if levels.size:
                codes = _level(table, codes)
            index = uint64((block * runs + run) >> sharing)
            values = convert(codes + lowest, float32) * steps[index] + (offsets[index] if offsets.size else float32(0))
            store(out, RUN * ((block - start) * runs + run), values * factor)
