"""ggml's block types, each as offset + step × level: where its codes lie, and how its steps and offsets are stored."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from gguf_tools import ggml, kernels
from gguf_tools.checks.verification.bands import NO_LEVELS, RUN, Band, Lattice, Load, as_levels
from gguf_tools.checks.verification.formula import Formula
from gguf_tools.checks.verification.grids import E2M1, E4M3, Grid, Rows, as_floats, look_up, read_rows
from gguf_tools.storage import Array, Reader, StoredTensor

TWICE_E2M1 = as_levels(2 * E2M1)
NONLINEAR = as_levels([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113])
HALF_E8M0 = (2.0 ** np.arange(-128, 128)).astype(np.float32)
# ggml reads a NaN scale as zero, and its back ends disagree about a negative one.
HALF_E4M3 = np.where(np.arange(256) < 128, E4M3 / 2, np.nan)

NO_OFFSETS = np.empty(0, np.float32)


class Bits(NamedTuple):
    """From `start` on, each byte has `width` bits of several items that lie `apart`, the first one's lowest."""

    start: int
    width: int
    apart: int

    def place(self, item: int) -> tuple[int, int]:
        """Its byte and its shift."""
        group, part = divmod(item // self.apart, 8 // self.width)
        return self.start + group * self.apart + item % self.apart, part * self.width

    def read(self, blocks: Array, items: int) -> Array:
        """With a byte for each item."""
        if self.width == self.apart == 1:
            return np.unpackbits(blocks[:, self.start : self.start + items // 8], axis=1, bitorder="little")
        places, shifts = np.array([self.place(item) for item in range(items)], np.uint8).T
        return np.asarray((blocks.take(places, axis=1) >> shifts) & ((1 << self.width) - 1))


Scales = Callable[[Array], tuple[Array, Array | None]]  # the steps of blocks, and any offsets


@dataclass(frozen=True)
class Layout:
    kind: str
    scales: Scales
    low: Bits
    high: Bits | None = None
    lowest: int = 0  # the level of code 0
    levels: Array | None = None
    takes_nearest: bool = True  # else its bounds tell as much

    @cached_property
    def _places(self) -> Array:
        def place(bits: Bits, item: int) -> tuple[int, ...]:
            mask = -1 if bits.width == 8 else (1 << bits.width) - 1  # whole bytes keep their sign
            return *(bits.place(item) if bits.apart >= RUN else (item, 0)), mask, 1 << self.low.width

        starts = range(0, self._values, RUN)
        return np.array([[place(bits, item) for item in starts] for bits in (self.low, self.high or self.low)], "i4")

    @property
    def _values(self) -> int:
        return ggml.TYPES[self.kind].block_values

    def band(self, blocks: Array) -> Band:
        steps, offsets = self.scales(blocks)
        sharing = (self._values // RUN // steps.shape[1]).bit_length() - 1
        scales = steps.ravel(), NO_OFFSETS if offsets is None else offsets.ravel(), sharing
        levels = NO_LEVELS if self.levels is None else self.levels
        highest = self.lowest + (1 << (self.low.width + (self.high.width if self.high else 0))) - 1
        lattice = Lattice(levels, self.lowest, highest, *scales) if self.takes_nearest else None
        if self.kind == "NVFP4":
            return Band(partial(kernels.verify_decoding.nvfp4_blocks, blocks, levels, steps.ravel()), lattice)
        low, high = self._plane(self.low, blocks), self._plane(self.high, blocks) if self.high else blocks[:0]
        decode = partial(kernels.verify_decoding.blocks, low, high, self._places, levels, self.lowest, *scales)
        is_nibbles = self._values == 32 and self.low.width == 4 and not self.high
        return Band(decode, lattice, blocks=blocks if is_nibbles else None)

    def _plane(self, bits: Bits, blocks: Array) -> Array:
        """The kernel takes a run's bits from bytes that follow each other."""
        if bits.apart < RUN:
            return bits.read(blocks, self._values)
        return blocks.view(np.int8) if bits.width == 8 else blocks


def _half(blocks: Array, start: int) -> Array:
    return as_floats(blocks[:, start : start + 2].view(np.float16), "F16")


def _plain(blocks: Array) -> tuple[Array, None]:
    return _half(blocks, 0), None


def _with_offset(blocks: Array) -> tuple[Array, Array]:
    return _half(blocks, 0), _half(blocks, 2)


def _signs(blocks: Array) -> tuple[Array, Array]:
    return 2 * _half(blocks, 0), -_half(blocks, 0)


def _q2_k(blocks: Array) -> tuple[Array, Array]:
    return _half(blocks, 80) * (blocks[:, :16] & 15), -_half(blocks, 82) * (blocks[:, :16] >> 4)


def _six_bits(blocks: Array, low: Bits, high: Bits, count: int) -> Array:
    return np.asarray((low.read(blocks, count) | (high.read(blocks, count) << 4)).view(np.int8) - 32)


def _q3_k(blocks: Array) -> tuple[Array, None]:
    return _half(blocks, 108) * _six_bits(blocks, Bits(96, 4, 8), Bits(104, 2, 4), 16), None


def _iq4_xs(blocks: Array) -> tuple[Array, None]:
    return _half(blocks, 0) * _six_bits(blocks, Bits(4, 4, 1), Bits(2, 2, 1), 8), None


def _q4_k(blocks: Array) -> tuple[Array, Array]:
    """A word has the first four multiples of a scale, and the top bits of the other four. The third has their rest."""
    words = blocks[:, 4:16].view("<u4")

    def multiples(word: Array, rest: Array) -> Array:
        return np.stack([word & 0x3F3F3F3F, (rest & 0x0F0F0F0F) | ((word >> 2) & 0x30303030)], axis=1).view(np.uint8)

    steps, minimums = multiples(words[:, 0], words[:, 2]), multiples(words[:, 1], words[:, 2] >> 4)
    return _half(blocks, 0) * steps, -_half(blocks, 2) * minimums


def _q6_k(blocks: Array) -> tuple[Array, None]:
    return _half(blocks, 208) * blocks[:, 192:208].view(np.int8), None


def _mxfp4(blocks: Array) -> tuple[Array, None]:
    return look_up(HALF_E8M0, blocks[:, :1]), None


def _nvfp4(blocks: Array) -> tuple[Array, None]:
    return look_up(HALF_E4M3, blocks[:, :4].view(np.uint32).copy().view(np.uint8)), None


LAYOUTS = {
    layout.kind: layout
    for layout in (
        Layout("Q4_0", _plain, Bits(2, 4, 16), lowest=-8),
        Layout("Q4_1", _with_offset, Bits(4, 4, 16)),
        Layout("Q5_0", _plain, Bits(6, 4, 16), Bits(2, 1, 1), lowest=-16),
        Layout("Q5_1", _with_offset, Bits(8, 4, 16), Bits(4, 1, 1)),
        Layout("Q8_0", _plain, Bits(2, 8, 32), takes_nearest=False),
        Layout("Q2_0", _plain, Bits(2, 2, 1), lowest=-1, takes_nearest=False),
        Layout("Q1_0", _signs, Bits(2, 1, 1), takes_nearest=False),
        Layout("Q2_K", _q2_k, Bits(16, 2, 32)),
        Layout("Q3_K", _q3_k, Bits(32, 2, 32), Bits(0, 1, 32), lowest=-4),
        Layout("Q4_K", _q4_k, Bits(16, 4, 32)),
        Layout("Q5_K", _q4_k, Bits(48, 4, 32), Bits(16, 1, 32)),
        Layout("Q6_K", _q6_k, Bits(0, 4, 64), Bits(128, 2, 32), lowest=-32),
        Layout("IQ4_NL", _plain, Bits(2, 4, 16), levels=NONLINEAR),
        Layout("IQ4_XS", _iq4_xs, Bits(8, 4, 16), levels=NONLINEAR),
        Layout("MXFP4", _mxfp4, Bits(1, 4, 16), levels=TWICE_E2M1),
        Layout("NVFP4", _nvfp4, Bits(4, 4, 8), levels=TWICE_E2M1),
    )
}


def load_blocks(matrix: StoredTensor, kind: ggml.TensorType) -> Load | None:
    def load(reader: Reader, rows: Rows) -> Band:
        return LAYOUTS[kind.name].band(read_rows(matrix, reader, rows).reshape(-1, kind.block_bytes))

    if kind == ggml.F8_E4M3:
        return Formula(kind.name, Grid(matrix._replace(dtype=kind.name))).load(matrix.shape[1])
    return load if kind.name in LAYOUTS else None
