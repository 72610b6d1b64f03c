"""Writes a GGUF header. The gguf package's writer packs one value at a time, which takes seconds for a vocabulary."""

import io
import struct
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from gguf import GGUFValueType as ValueType

from gguf_tools.errors import SourceError
from gguf_tools.ggml import TensorType
from gguf_tools.storage import Array

MAGIC = b"GGUF"
VERSION = 3
ALIGNMENT = 32
BATCH = 4096  # texts that are packed without a step in Python

NUMBER_TYPES = {
    np.dtype(name.lower()): ValueType[name] for name in ValueType.__members__ if name not in ("STRING", "ARRAY")
}
DEFAULT_DTYPES = {bool: np.bool_, int: np.uint32, float: np.float32}
DEFAULT_ITEM_DTYPES = {**DEFAULT_DTYPES, int: np.int32}

_length = struct.Struct("<Q").pack


class Packed(bytes):
    """A value as the file holds it, type included. A vocabulary takes a tenth of the memory this way."""


# An int is written as U32, a float as F32 and a list of ints as I32. numpy's types are written as they are.
Value = str | bool | int | float | Sequence[str] | Sequence[int] | Sequence[float] | np.generic | Array | Packed
Metadata = dict[str, Value]


class Entry(NamedTuple):
    name: str
    shape: tuple[int, ...]  # row-major
    type: TensorType

    @property
    def nbytes(self) -> int:
        return self.type.bytes_for(*self.shape)


def padded(size: int, alignment: int = ALIGNMENT) -> int:
    return size + -size % alignment


def pack_header(metadata: Metadata, entries: Sequence[Entry]) -> bytes:
    """Everything before the first tensor's data. The tensors follow in order, each padded."""
    parts, offset = [pack_keys(metadata, len(entries))], 0
    for entry in entries:
        rank = len(entry.shape)
        parts += _strings([entry.name]), struct.pack(f"<I{rank}QIQ", rank, *entry.shape[::-1], entry.type.id, offset)
        offset += padded(entry.nbytes)
    size = sum(map(len, parts))
    return b"".join([*parts, bytes(padded(size) - size)])


def pack_keys(metadata: Mapping[str, Value], tensor_count: int, version: int = VERSION) -> bytes:
    """Everything before the table of tensors."""
    parts = [MAGIC, struct.pack("<IQQ", version, tensor_count, len(metadata))]
    for key, value in metadata.items():
        parts += _strings([key]), pack(value)
    return b"".join(parts)


def pack(value: Value) -> Packed:
    if isinstance(value, Packed):
        return value
    if isinstance(value, str):
        return Packed(struct.pack("<I", ValueType.STRING) + _strings([value]))
    if isinstance(value, bool | int | float | np.generic):
        number = np.asarray(value, DEFAULT_DTYPES.get(type(value)))
        return Packed(struct.pack("<I", NUMBER_TYPES[number.dtype]) + number.tobytes())
    if isinstance(value, np.ndarray) or (value and not isinstance(value[0], str)):
        numbers = value if isinstance(value, np.ndarray) else np.asarray(value, DEFAULT_ITEM_DTYPES[type(value[0])])
        kind, data = NUMBER_TYPES[numbers.dtype], numbers.tobytes()
    else:
        kind, data = ValueType.STRING, _strings(value)  # type: ignore[arg-type]
    return Packed(struct.pack("<IIQ", ValueType.ARRAY, kind, len(value)) + data)


def _strings(texts: Sequence[str]) -> bytes:
    out = io.BytesIO()
    try:
        for start in range(0, len(texts), BATCH):
            data = list(map(str.encode, texts[start : start + BATCH]))
            out.writelines(chain.from_iterable(zip(map(_length, map(len, data)), data, strict=True)))
    except UnicodeEncodeError as error:
        raise SourceError(
            f"{error.object[:80]!a}: is not valid Unicode, so GGUF cannot hold it. Correct the file that has this text."
        ) from None
    return out.getvalue()
