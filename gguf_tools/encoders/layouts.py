"""Where the searched types keep their codes and scales."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gguf_tools.storage import Array

D, DMIN, MULTIPLE, MINIMUM = range(4)  # the planes of a search's `heads`


class Field(NamedTuple):
    """Some bits of a number that belongs to a sub-block. None crosses from one byte to the next."""

    plane: int
    sub_block: int
    shift: int
    bits: int


class Weave(NamedTuple):
    """Some bits of every code, as `kernels.blocks.weave` lays them out."""

    shift: int
    bits: int
    run: int
    start: int


class Layout(NamedTuple):
    sub_block: int  # the values that share a scale
    fields: Array  # each with the bit of the block at which it lies
    weaves: tuple[Weave, ...]
    fifth_bits: int | None = None  # where they start, if they are not woven


def _at(start: int, *groups: Iterable[Field]) -> Array:
    """Fields that follow each other from this byte on."""
    fields = np.array([field for group in groups for field in group], np.int64)
    bits = fields[:, -1]
    return np.column_stack((fields, 8 * start + bits.cumsum() - bits))


def _halves(*planes: int) -> list[Field]:
    return [Field(plane, 0, shift, 8) for plane in planes for shift in (0, 8)]


def _multiples(sub_blocks: Iterable[int], shift: int, bits: int) -> list[Field]:
    return [Field(MULTIPLE, sub_block, shift, bits) for sub_block in sub_blocks]


def _both_nibbles(sub_blocks: range) -> list[Field]:
    return [Field(plane, sub_block, 0, 4) for sub_block in sub_blocks for plane in (MULTIPLE, MINIMUM)]


def _columns(rows: int) -> Iterable[int]:
    """The order of 16 sub-blocks, in so many rows, column by column."""
    return np.arange(16).reshape(rows, -1).T.flat


def _nibbles(start: int, run: int = 16) -> tuple[Weave, ...]:
    return (Weave(0, 4, run, start),)


_SIX_BITS = [
    field
    for plane in (MULTIPLE, MINIMUM)
    for k in range(4)
    for field in (Field(plane, k, 0, 6), Field(plane, k + 4, 4, 2))
]
_Q2_K = np.vstack((_at(0, _both_nibbles(range(16))), _at(80, _halves(D, DMIN))))
_Q3_K = _at(96, _multiples(_columns(2), 0, 4), _multiples(_columns(4), 4, 2), _halves(D))
_Q4_K = _at(0, _halves(D, DMIN), _SIX_BITS, _both_nibbles(range(4, 8)))
_Q6_K = _at(192, _multiples(range(16), 0, 8), _halves(D))
_IQ4_XS = _at(0, _halves(D), _multiples(range(8), 4, 2), _multiples(range(8), 0, 4))

LAYOUTS = {
    "Q2_K": Layout(16, _Q2_K, (Weave(0, 2, 32, 16),)),
    "Q3_K": Layout(16, _Q3_K, (Weave(0, 2, 32, 32), Weave(2, 1, 32, 0))),
    "Q4_K": Layout(32, _Q4_K, _nibbles(16, run=32)),
    "Q5_K": Layout(32, _Q4_K, (*_nibbles(48, run=32), Weave(4, 1, 32, 16))),
    "Q6_K": Layout(16, _Q6_K, (*_nibbles(0, run=64), Weave(4, 2, 32, 128))),
    "Q4_0": Layout(32, _at(0, _halves(D)), _nibbles(2)),
    "Q4_1": Layout(32, _at(0, _halves(D, DMIN)), _nibbles(4)),
    "Q5_0": Layout(32, _at(0, _halves(D)), _nibbles(6), fifth_bits=2),
    "Q5_1": Layout(32, _at(0, _halves(D, DMIN)), _nibbles(8), fifth_bits=4),
    "IQ4_NL": Layout(32, _at(0, _halves(D)), _nibbles(2)),
    "IQ4_XS": Layout(32, _IQ4_XS, _nibbles(8)),
    "MXFP4": Layout(32, _at(0, [Field(D, 0, 0, 8)]), _nibbles(1)),
    "NVFP4": Layout(16, _at(0, [Field(D, k, 0, 8) for k in range(4)]), _nibbles(4, run=8)),
}
