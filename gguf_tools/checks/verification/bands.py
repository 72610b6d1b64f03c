"""Rows that are read at once, and decoded a few at a time, so that their values never leave the processor's cache."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gguf_tools import kernels
from gguf_tools.checks.verification.grids import Grid, Rows
from gguf_tools.storage import Array, Reader, StoredTensor

RUN = 16  # values that the kernels take at once
ONE = np.float32(1)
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


class Coded(NamedTuple):
    """Rows of a source, as `kernels.verify_decoding.scaled` takes them."""

    codes: Array
    levels: Array
    scales: Array
    zeros: Array
    groups: Array


class Band(NamedTuple):
    decode: Callable[[int, np.float32, Array], object]  # from a row on, times a factor, into as many rows as are given
    lattice: Lattice | None = None
    # Where a source's 4-bit codes may have been kept: so many of its rows from one on, and the file's blocks of 32.
    coded: Callable[[int, int], Coded] | None = None
    blocks: Array | None = None

    def after(self, rows: int) -> "Band":
        """Of a source."""
        coded = self.coded
        return Band(
            lambda row, factor, out: self.decode(rows + row, factor, out),
            coded=coded and (lambda row, count: coded(rows + row, count)),
        )


class Span(NamedTuple):
    """Some rows of a weight."""

    load: "Load"
    rows: Rows
    factor: np.float32
    scheme: str = ""
    tensors: tuple[StoredTensor, ...] = ()  # if they hold its rows in the scheme's usual way


Load = Callable[[Reader, Rows], Band]  # valid until the reader's frame ends, unless its tensor is sideways


def as_levels(whole_numbers: ArrayLike) -> Array:
    return np.asarray(whole_numbers).astype(np.int8).view(np.int32)


def load_floats(floats: Grid) -> Load | None:
    dtype = floats.tensor.dtype

    def load(reader: Reader, rows: Rows) -> Band:
        words = floats.words(reader, rows)
        if dtype == "F32":
            return of_values(words)
        return Band(partial(kernels.verify_decoding.halves, words.view(np.uint16), dtype == "BF16"))

    return load if dtype == "F32" or (dtype in ("BF16", "F16") and floats.shape[1] % RUN == 0) else None


def of_values(values: Array) -> Band:
    return Band(lambda row, factor, out: np.multiply(values[row : row + len(out)], factor, out))
