"""Rows that are read at once, and decoded a few at a time, so that their values never leave the processor's cache."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gguf_tools import kernels
from gguf_tools.checks.verification.grids import Grid, Packing
from gguf_tools.storage import DTYPES, Array, Reader, StoredTensor

RUN = 16  # values that the kernels take at once
NO_LEVELS = np.empty(0, np.int32)


class Lattice(NamedTuple):
    """The values that each sub-block's codes can stand for, given its scales: offset + step × level.

    A quantizer may choose any scales, but then takes the nearest code. A damaged byte, be it a code or a scale, leaves
    values that are not the nearest, even where it changes them by less than the rounding does.
    """

    levels: Array  # of 16 codes, unless they are the whole numbers from `lowest` to `highest`
    lowest: int
    highest: int
    steps: Array
    offsets: Array  # or none
    sharing: int  # a sub-block is 2 ** sharing runs


class Band(NamedTuple):
    decode: Callable[[int, np.float32, Array], None]  # from a row on, times a factor, into as many rows as are given
    lattice: Lattice | None = None


class Span(NamedTuple):
    """Some rows of a weight."""

    load: "Load"
    rows: range
    factor: np.float32
    scheme: str = ""
    tensors: tuple[StoredTensor, ...] = ()  # if they hold its rows in the scheme's usual way


Load = Callable[[Reader, range], Band]  # valid until the reader's frame ends


def as_levels(whole_numbers: ArrayLike) -> Array:
    return np.asarray(whole_numbers).astype(np.int8).view(np.int32)


def read_rows(tensor: StoredTensor, reader: Reader, rows: range) -> Array:
    data = reader.array((len(rows), tensor.shape[1]), DTYPES[tensor.dtype])
    reader.fill(tensor.blob, tensor.offset + rows.start * data.strides[0], data.data)
    return data


def load_floats(tensor: StoredTensor) -> Load | None:
    def load(reader: Reader, rows: range) -> Band:
        words = read_rows(tensor, reader, rows).view(np.uint16)
        return Band(partial(kernels.verify_decoding.halves, words, tensor.dtype == "BF16"))

    return load if tensor.dtype in ("BF16", "F16") and tensor.shape[1] % RUN == 0 else None


def load_scaled(codes: Grid, zero: int, scales: Grid | None, width: int) -> Load | None:
    """For E4M3, and for nibbles that follow each other along a row."""
    bits = 4 if codes.packing == Packing(1, 4) else 8
    group = min(scales.cell[1], width) if scales else width
    is_known = (bits == 4 or codes.tensor.dtype == "F8_E4M3") and not (scales and scales.groups)
    if not is_known or width % RUN or group % RUN or 8 * codes.tensor.nbytes != codes.tensor.shape[0] * width * bits:
        return None
    levels = as_levels(2 * ((np.arange(16) if codes.table is None else codes.table) - zero))
    by_group = scales and scales._replace(cell=(scales.cell[0], 1))

    def load(reader: Reader, rows: range) -> Band:
        data = read_rows(codes.tensor, reader, rows).view(np.uint8)
        factors = by_group.tile(reader, rows, range(-(-width // group))) if by_group else np.ones((len(rows), 1), "f4")
        return Band(partial(kernels.verify_decoding.scaled, data, bits, levels, factors, group // RUN))

    return load
