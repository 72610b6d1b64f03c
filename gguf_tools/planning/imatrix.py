"""llama.cpp's importance matrix: for each weight, how large the inputs of each of its columns were on some text."""

import struct
from dataclasses import dataclass
from math import prod
from pathlib import Path

import numpy as np

from gguf_tools import ggml, limits
from gguf_tools.errors import SourceError
from gguf_tools.gguf_file import MAGIC, read_header
from gguf_tools.storage import Array, LocalFile, Reader, StoredTensor

SUMS = ".in_sum2"
LONGEST_NAME = 1024
LEAST_IMPORTANCE = 1e-6  # of the greatest: a column that the text never used may still be used by another
MAKE_IT = "Give a file that llama-imatrix made from this model."


@dataclass(frozen=True)
class Imatrix:
    """Only the proportions within a row count, so the numbers of tokens behind the sums are not needed."""

    file: LocalFile
    entries: dict[str, StoredTensor]  # by GGUF tensor name

    def entry(self, name: str, shape: tuple[int, ...]) -> StoredTensor | None:
        """With a row for each matrix of the weight."""
        if (found := self.entries.get(name)) is None:
            return None
        rows, width = prod(shape[:-2]), shape[-1]
        if found.size != rows * width:
            if name == "token_embd.weight":  # old files have something else under this name
                return None
            raise SourceError(
                f"{self.file.label}: has {found.size:,} values for {name}, which needs {rows * width:,}. {MAKE_IT}"
            )
        return found.reshape(rows, width)


def read_sums(stored: StoredTensor, reader: Reader) -> Array:
    """Of an entry, or of one of its rows."""
    sums = stored.load(reader)
    if not (sums.min() >= 0 and sums.max() < np.inf):
        raise SourceError(
            f"{stored.blob.label}: has NaN, infinite or negative values in {stored.name}. Run llama-imatrix again."
        )
    return sums


def relative_importance(sums: Array) -> Array | None:
    """Of one matrix's columns. None for an expert that the text never reached."""
    return np.maximum(sums / sums.max(), LEAST_IMPORTANCE) if sums.any() else None


def read_imatrix(path: Path) -> Imatrix:
    """Where each entry lies, in the GGUF format or the older one."""
    file = LocalFile(path)
    with Reader() as reader:
        is_gguf = reader.read(file, 0, min(len(MAGIC), file.size)) == MAGIC
        entries = _gguf_entries(file) if is_gguf else _old_entries(file, reader)
    if not entries:
        raise _no_imatrix(file)
    return Imatrix(file, entries)


def _gguf_entries(file: LocalFile) -> dict[str, StoredTensor]:
    sums = {name: tensor for name, tensor in read_header(file).tensors.items() if name.endswith(SUMS)}
    if any(tensor.type != ggml.F32 for tensor in sums.values()):
        raise _no_imatrix(file)
    return {name.removesuffix(SUMS): tensor.stored for name, tensor in sums.items()}


def _old_entries(file: LocalFile, reader: Reader) -> dict[str, StoredTensor]:
    """A count, and for each entry: its name's length, its name, a number of calls, a count, and so many F32."""
    position = 0

    def skip(size: int) -> int:
        nonlocal position
        position += size
        if position > file.size:
            raise _no_imatrix(file)
        return position - size

    def number(most: int) -> int:
        (value,) = struct.unpack("<I", reader.read(file, skip(4), 4))
        if value > most:
            raise _no_imatrix(file)
        return int(value)

    entries = {}
    for _ in range(number(limits.TENSORS)):
        length = number(LONGEST_NAME)
        name = reader.read(file, skip(length), length).decode(errors="replace")
        skip(4)
        count = number(file.size)
        entries[name] = StoredTensor(name, "F32", (count,), file, skip(4 * count))
    return entries


def _no_imatrix(file: LocalFile) -> SourceError:
    return SourceError(f"{file.label}: is no importance matrix, or is cut short. {MAKE_IT}")
