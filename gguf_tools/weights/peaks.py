"""New global scales for NVFP4. They follow from each matrix's largest value, so they are found only in writing."""

import threading
from dataclasses import dataclass, field

import numpy as np

from gguf_tools.storage import Array, Reader
from gguf_tools.weights.piece import Piece
from gguf_tools.weights.weight import Weight

LARGEST_NVFP4 = 6 * 448
SMALLEST_SCALE = 1e-30  # also that of a matrix of zeros; its inverse is finite
BAND_VALUES = 1 << 21


class NewScales:
    """The weight's bytes and its side tensor both ask here, so they cannot disagree."""

    def __init__(self, weight: Weight) -> None:
        self.weight = weight
        self.count = weight.shape[0] if len(weight.shape) == 3 else 1
        self._lock = threading.Lock()
        self._bands: list[list[_Band]] = []

    def of_matrix(self, index: int, reader: Reader) -> np.float32:
        """Threads that need the same matrix share the work: each first takes the bands that no other is reading."""
        with self._lock:
            self._bands = self._bands or list(map(_bands, self.weight.unstack() if self.count > 1 else [self.weight]))
        for wait in (False, True):
            for band in self._bands[index]:
                band.scan(reader, wait)
        return np.float32(max(max(band.peak or 0 for band in self._bands[index]) / LARGEST_NVFP4, SMALLEST_SCALE))

    def of_all(self, reader: Reader) -> Array:
        return np.array([self.of_matrix(index, reader) for index in range(self.count)])


@dataclass(slots=True)
class _Band:
    piece: Piece
    start: int
    stop: int
    peak: float | None = None
    lock: "threading.Lock" = field(default_factory=threading.Lock)

    def scan(self, reader: Reader, wait: bool) -> None:
        if self.peak is not None or not self.lock.acquire(wait):
            return
        try:
            if self.peak is None:
                with reader.frame():
                    parts = self.piece.read_values(reader, self.start, self.stop, self.piece.scale)
                    self.peak = max(float(max(values.max(), -values.min())) for values in parts)
        finally:
            self.lock.release()


def _bands(matrix: Weight) -> list[_Band]:
    bands = []
    for piece in map(_as_stored, matrix.pieces):
        step = max(1, BAND_VALUES // piece.matrix.shape[1])
        bands += [_Band(piece, start, min(start + step, piece.height)) for start in range(0, piece.height, step)]
    return bands


def _as_stored(piece: Piece) -> Piece:
    """The order of the values does not matter here, so they are read in the fastest one."""
    if piece.matrix.planes[0].sideways and not piece.transposed:
        piece = piece.transpose()
    return piece._replace(transposed=False)
