"""A tensor as it lies in a file."""

from collections.abc import Iterable, Iterator
from math import prod
from typing import NamedTuple

import numpy as np

from gguf_tools.storage.blobs import Blob
from gguf_tools.storage.reader import Array, Reader, is_remote

# safetensors' names. A float that numpy lacks is read as its bits.
DTYPES = {
    name: np.dtype(code)
    for code, names in {
        "<f8": "F64",
        "<f4": "F32",
        "<f2": "F16",
        "<c8": "C64",
        "<i8": "I64",
        "<i4": "I32",
        "<i2": "I16",
        "i1": "I8",
        "<u8": "U64",
        "<u4": "U32",
        "<u2": "U16 BF16",
        "u1": "U8 BOOL F8_E4M3 F8_E5M2 F8_E8M0 F8_E4M3FNUZ F8_E5M2FNUZ",
    }.items()
    for name in names.split()
}
FLOATS = ("BF16", "F16", "F32", "F64")

COMPARED_BYTES = 1 << 20
NEARBY_BYTES = 16 << 10  # skipping less than this costs more than reading it
NEARBY_REMOTE_BYTES = 128 << 10  # over a network; much more would fetch all that lies between experts' tables


class StoredTensor(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int, ...]
    blob: Blob
    offset: int

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * DTYPES[self.dtype].itemsize

    def reshape(self, *shape: int) -> "StoredTensor":
        return StoredTensor(self.name, self.dtype, shape, self.blob, self.offset)

    def narrow(self, start: int, stop: int) -> "StoredTensor":
        """A range of the first axis."""
        offset = self.offset + start * self.nbytes // self.shape[0]
        return StoredTensor(self.name, self.dtype, (stop - start, *self.shape[1:]), self.blob, offset)

    def at(self, index: int) -> "StoredTensor":
        return self.narrow(index, index + 1).reshape(*self.shape[1:])

    def load(self, reader: Reader) -> Array:
        """The whole tensor, which had better be small."""
        return np.frombuffer(reader.read(self.blob, self.offset, self.nbytes), DTYPES[self.dtype]).reshape(self.shape)

    def equals(self, other: "StoredTensor", reader: Reader) -> bool:
        if (self.dtype, self.shape) != (other.dtype, other.shape):
            return False
        if (self.blob, self.offset) == (other.blob, other.offset):
            return True
        steps = ((start, min(COMPARED_BYTES, self.nbytes - start)) for start in range(0, self.nbytes, COMPARED_BYTES))
        return all(
            reader.read(self.blob, self.offset + start, size) == reader.read(other.blob, other.offset + start, size)
            for start, size in steps
        )

    def __str__(self) -> str:
        return f"{self.dtype} {list(self.shape)}"


def as_float32(stored: Array, dtype: str) -> Array:
    """The values of an array read from a tensor of a float type. Bytes are exponents (E8M0), in which 255 is NaN."""
    if dtype == "BF16":
        return (stored.astype(np.uint32) << 16).view(np.float32)
    with np.errstate(over="ignore", invalid="ignore"):
        if dtype in ("F8_E8M0", "U8"):
            return np.ldexp(np.float32(1), stored.astype(np.int32) - 127)
        return stored.astype(np.float32, copy=False)


def load_together(
    tensors: Iterable[StoredTensor], reader: Reader, remote_gap: int = NEARBY_REMOTE_BYTES
) -> Iterator[tuple[StoredTensor, Array]]:
    """Many small tensors, flat, with one read for those that lie close together."""
    runs: list[list[StoredTensor]] = []
    end = 0
    for tensor in sorted(tensors, key=lambda tensor: (tensor.blob.label, tensor.offset)):
        gap = remote_gap if is_remote(tensor.blob) else NEARBY_BYTES
        near = runs and tensor.blob is runs[-1][0].blob and end <= tensor.offset < end + gap
        if not near or tensor.offset - runs[-1][0].offset > COMPARED_BYTES:
            runs.append([])
        runs[-1].append(tensor)
        end = tensor.offset + tensor.nbytes
    spans = ((run[0].blob, run[0].offset, run[-1].offset + run[-1].nbytes - run[0].offset) for run in runs)
    for run, data in zip(runs, reader.read_many(spans), strict=True):
        for tensor in run:
            yield tensor, np.frombuffer(data, DTYPES[tensor.dtype], tensor.size, tensor.offset - run[0].offset)
