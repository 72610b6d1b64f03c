"""Side scales that follow from a matrix's values, and so are found only in writing."""

import threading
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self
from weakref import WeakValueDictionary

import numpy as np

from gguf_tools import kernels
from gguf_tools.storage import Array, Reader
from gguf_tools.weights.encoding import Band, E4m3Place
from gguf_tools.weights.headroom import HALVED, MOST_HALVINGS, SIZES, STAYS_NORMAL, halvings
from gguf_tools.weights.nvfp4 import LARGEST_CODE, LARGEST_SCALE, SUB_BLOCK
from gguf_tools.weights.piece import Piece
from gguf_tools.weights.weight import Weight, matrix_count

SMALLEST_SCALE = 1e-30  # also that of a matrix of zeros; its inverse is finite
BAND_VALUES = 1 << 21


class NewScale(NamedTuple):
    value: float
    halvings: int  # of the matrix's E4M3 numbers, which the value makes up for


@dataclass(slots=True)
class _Share:
    piece: Piece
    start: int
    stop: int
    found: Array | None = None
    lock: "threading.Lock" = field(default_factory=threading.Lock)


_in_use: WeakValueDictionary[tuple[Any, ...], Any] = WeakValueDictionary()


class NewScales(ABC):
    """The weight's bytes and its side tensor both ask here, so they cannot disagree."""

    def __init__(self, weight: Weight) -> None:
        self.weight = weight
        self.count = matrix_count(weight.shape)
        self._lock = threading.Lock()
        self._matrices: list[Weight] = []
        self._open: dict[int, list[_Share]] = {}
        self._found: dict[int, NewScale] = {}

    @classmethod
    def of(cls, weight: Weight, *arguments: Any) -> Self:
        """Outputs of one model share it, so that the weight is measured once. It keeps the weight's id from reuse."""
        shared: Self = _in_use.setdefault((cls, id(weight), *arguments), cls(weight, *arguments))
        return shared

    def of_matrix(self, index: int, reader: Reader) -> NewScale:
        """Threads that need the same matrix share the work: each first takes the bands that no other is reading."""
        with self._lock:
            if index in self._found:
                return self._found[index]
            self._matrices = self._matrices or (self.weight.unstack() if self.count > 1 else [self.weight])
            matrix = self._matrices[index]
            bands = self._open[index] = self._open.get(index) or self._bands(matrix)
        for wait in (False, True):
            for band in bands:
                if band.found is None and band.lock.acquire(wait):
                    try:
                        with reader.frame():
                            band.found = self._measure(band, reader) if band.found is None else band.found
                    finally:
                        band.lock.release()
        scale = self._conclude(matrix, np.array([band.found for band in bands]))
        with self._lock:
            self._found[index] = scale
            self._open.pop(index, None)
            if len(self._found) == self.count:
                self._matrices = []
        return scale

    def of_all(self, reader: Reader) -> Array:
        return np.array([self.of_matrix(index, reader).value for index in range(self.count)])

    def _bands(self, matrix: Weight) -> list[_Share]:
        bands = []
        for piece in map(self._as_measured, matrix.pieces):
            step = max(1, self._band_values // piece.matrix.shape[1])
            bands += [_Share(piece, start, min(start + step, piece.height)) for start in range(0, piece.height, step)]
        return bands

    _band_values = BAND_VALUES

    def _as_measured(self, piece: Piece) -> Piece:
        return piece

    @abstractmethod
    def _measure(self, band: _Share, reader: Reader) -> Array: ...

    @abstractmethod
    def _conclude(self, matrix: Weight, measured: Array) -> NewScale:
        """From a row for each band."""


class ShiftedScales(NewScales):
    """For codes that are kept: the stored scale, doubled as often as the E4M3 numbers are halved."""

    _band_values = 4 * BAND_VALUES

    def shift(self, piece: Piece, band: Band, row: int, reader: Reader) -> None:
        """Halves the numbers of a band that begins at this row of the weight."""
        place, height = self._place, self.weight.shape[-2]
        numbers = band[place.plane]
        for first in range(-(row % height), len(numbers), height):
            index, own = (row + first) // height % self.count, numbers[max(first, 0) : first + height]
            if len(own) == height == self.weight.size // self.count // piece.width:  # as small experts are: all at hand
                self._found[index] = self._from_tally(piece, self._tally(own))
            times = (self._found.get(index) or self.of_matrix(index, reader)).halvings
            kernels.e4m3_bytes.halve(own.ravel(), place.period, times, HALVED[times])

    @cached_property
    def _place(self) -> E4m3Place:
        place = self.weight.pieces[0].matrix.encoding.e4m3
        assert place
        return place

    def _measure(self, band: _Share, reader: Reader) -> Array:
        return self._tally(*band.piece.read_codes(reader, band.start, band.stop, self._place.plane))

    def _conclude(self, matrix: Weight, measured: Array) -> NewScale:
        return self._from_tally(matrix.pieces[0], measured.sum(axis=0))

    def _tally(self, numbers: Array) -> Array:
        tally = np.zeros(130)
        kernels.e4m3_bytes.count(numbers.ravel(), self._place.period, STAYS_NORMAL, tally)
        return tally

    def _from_tally(self, piece: Piece, tally: Array) -> NewScale:
        times = halvings(tally, self._place.largest_code)
        return NewScale(piece.scale * 2**times, times)


class FittedScales(NewScales):
    """For values that are rounded to NVFP4: the largest goes to the top of its range, less the headroom."""

    _SAMPLED = 7  # one block in so many
    _BINS = (np.arange(1 << 11, dtype=np.uint32) << 20).view(np.float32)[:-8]  # eight to an octave, as E4M3 has

    def __init__(self, weight: Weight, with_headroom: bool) -> None:
        super().__init__(weight)
        self.with_headroom = with_headroom

    def _as_measured(self, piece: Piece) -> Piece:
        """The order of the values hardly matters here, so they are read in the fastest one."""
        if piece.matrix.planes[0].sideways and not piece.transposed:
            piece = piece.transpose()
        return piece._replace(transposed=False)

    def _measure(self, band: _Share, reader: Reader) -> Array:
        """The largest value, and then how many blocks have their own largest in each bin."""
        found = np.zeros(1 + len(self._BINS))
        for values in band.piece.read_values(reader, band.start, band.stop, band.piece.scale):
            found[0] = max(found[0], values.max(), -values.min())
            if self.with_headroom:
                blocks = values.ravel()[: values.size - values.size % SUB_BLOCK].reshape(-1, SUB_BLOCK)
                bins = np.abs(blocks[:: self._SAMPLED]).max(axis=1).view(np.uint32) >> 20
                found[1:] += np.bincount(bins, minlength=len(self._BINS))[: len(self._BINS)]
        return found

    def _conclude(self, matrix: Weight, measured: Array) -> NewScale:
        scale = float(np.float32(max(measured[:, 0].max() / (LARGEST_CODE * LARGEST_SCALE), SMALLEST_SCALE)))
        if not self.with_headroom:
            return NewScale(scale, 0)
        codes = SIZES.searchsorted(self._BINS / np.float64(LARGEST_CODE * scale)).clip(0, len(SIZES) - 2)
        counts = np.bincount(codes, measured[:, 1:].sum(axis=0), len(SIZES))
        counts[-2] += 1  # the largest value's block, which the sample may have missed
        # The search makes the best of subnormal scales. Going two further leaves a later conversion nothing to move.
        times = min(halvings(counts, LARGEST_CODE) + 2, MOST_HALVINGS)
        return NewScale(scale * 2**times, times)
