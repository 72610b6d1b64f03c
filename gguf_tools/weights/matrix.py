"""A stored matrix: where its codes and scales lie, and how to read some of its rows."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from gguf_tools.errors import SourceError
from gguf_tools.storage import DTYPES, Array, Reader, StoredTensor
from gguf_tools.storage.tensor import as_float32
from gguf_tools.weights.encoding import BadValuesError, Band, Encoding
from gguf_tools.weights.floats import Fp8, Plain

SLAB_BYTES = 1 << 19
WORTH_A_READ = 16 << 10  # skipping fewer bytes than this costs more than reading them


class Plane(Protocol):
    """One array of a band: the codes, or the scales."""

    @property
    def sideways(self) -> bool:
        """Whether its rows are stored as columns, so that it pays to read many at once."""

    def read(self, reader: Reader, start: int, stop: int) -> Array:
        """These rows of the matrix, contiguous, and the caller's to overwrite."""


class StoredPlane(NamedTuple):
    tensor: StoredTensor  # two-dimensional
    sideways: bool = False
    repeat: int = 1  # rows of the matrix that share one row of the plane
    as_scales: bool = False  # read as F32 values
    divides: bool = False  # and then as their reciprocals

    def read(self, reader: Reader, start: int, stop: int) -> Array:
        first, last = start // self.repeat, (stop - 1) // self.repeat + 1
        rows = self._columns(reader, first, last) if self.sideways else self._rows(reader, first, last)
        if self.as_scales:
            rows = as_float32(rows, self.tensor.dtype)
        if self.divides:
            with np.errstate(all="ignore"):  # the encoding's check reports what is not finite
                rows = np.where(np.isfinite(rows), 1 / rows, rows)
        return rows if self.repeat == 1 else rows.take(np.arange(start, stop) // self.repeat - first, axis=0)

    def _rows(self, reader: Reader, start: int, stop: int) -> Array:
        tensor = self.tensor
        rows = reader.array((stop - start, tensor.shape[1]), DTYPES[tensor.dtype])
        reader.fill(tensor.blob, tensor.offset + start * tensor.shape[1] * rows.itemsize, rows.data)
        return rows

    def _columns(self, reader: Reader, start: int, stop: int) -> Array:
        tensor = self.tensor
        height, width = tensor.shape
        columns = reader.array((stop - start, height), DTYPES[tensor.dtype])
        size = columns.itemsize
        whole_rows = (width - len(columns)) * size < WORTH_A_READ
        step = max(1, SLAB_BYTES // ((width if whole_rows else len(columns)) * size))
        for top in range(0, height, step):
            bottom = min(top + step, height)
            with reader.frame():
                if whole_rows:
                    slab = self._rows(reader, top, bottom)[:, start:stop]
                else:
                    slab = reader.array((bottom - top, len(columns)), columns.dtype)
                    for index, row in enumerate(slab, top):
                        reader.fill(tensor.blob, tensor.offset + (index * width + start) * size, row.data)
                columns[:, top:bottom] = slab.T
        return columns


class ComputedPlane(NamedTuple):
    """Small F32 values that are a function of others."""

    compute: Callable[[Reader], Array]
    shape: tuple[int, int]
    sideways: bool = False

    def read(self, reader: Reader, start: int, stop: int) -> Array:
        with np.errstate(all="ignore"):  # the encoding's check reports what is not finite
            return np.reshape(self.compute(reader), self.shape)[start:stop].astype(np.float32, order="C")


class Matrix(NamedTuple):
    """Its values are the decoded planes × `global_scale` × `column_scales`. The other scales never enter them."""

    name: str
    shape: tuple[int, int]
    encoding: Encoding
    planes: tuple[Plane, ...]
    global_scale: float | None = None
    column_scales: StoredTensor | None = None
    input_scale: float | None = None
    cache_scale: float | None = None  # of the keys or values that it makes
    weight_only: bool = False  # calibrated for activations that are not quantized

    def read(self, reader: Reader, start: int, stop: int, only: int | None = None) -> Band:
        """With `only`, that plane alone, unchecked."""
        if only is not None:
            return (self.planes[only].read(reader, start, stop),)
        band = tuple([plane.read(reader, start, stop) for plane in self.planes])
        try:
            self.encoding.check(band)
        except BadValuesError as error:
            raise self.damaged(str(error)) from None
        return band

    def decode(self, band: Band, scale: float, out: Array) -> None:
        try:
            self.encoding.decode(band, scale, out)
        except BadValuesError as error:
            raise self.damaged(str(error)) from None

    def read_column_scales(self, reader: Reader) -> Array | None:
        if self.column_scales is None:
            return None
        scales = as_float32(self.column_scales.load(reader), self.column_scales.dtype).ravel()
        if not (np.isfinite(scales).all() and scales.min() >= 0):
            raise self.damaged("has a column scale that is NaN, infinite or negative")
        return scales

    def damaged(self, cause: str) -> SourceError:
        return SourceError(f"{self.name}: {cause}. The checkpoint is damaged: download or export it again.")

    def turned(self) -> "Matrix | None":
        """Its transpose as a matrix of the same codes, if each code stands alone."""
        planes = [plane for plane in self.planes if isinstance(plane, StoredPlane)]
        encoding = self.encoding
        if self.column_scales or len(planes) != len(self.planes) or not isinstance(encoding, Plain | Fp8):
            return None
        planes = [plane._replace(sideways=not plane.sideways) for plane in planes]
        if isinstance(encoding, Fp8) and encoding.block:
            rows, columns = planes[1].repeat, encoding.block
            encoding, planes[1] = replace(encoding, block=rows), planes[1]._replace(repeat=columns)
        return self._replace(shape=self.shape[::-1], encoding=encoding, planes=tuple(planes))
