"""Reads and validates a GGUF header. Values stay packed until they are asked for, so a vocabulary costs little."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np
from gguf import GGUFValueType as ValueType

from gguf_tools import ggml, limits
from gguf_tools.errors import SourceError, UnsupportedError
from gguf_tools.gguf_file.header import ALIGNMENT, MAGIC, NUMBER_TYPES, Packed, Value, pack, pack_keys, padded
from gguf_tools.storage import Blob, Reader, StoredTensor
from gguf_tools.storage.text import FETCH_AGAIN, check_is_content

DTYPES = {int(kind): dtype for dtype, kind in NUMBER_TYPES.items()}
TYPES_BY_ID = {kind.id: kind for kind in ggml.TYPES.values()}
LEAST_AHEAD, MOST_AHEAD = 16 << 10, 1 << 20  # most headers are short, and on the hub each read is a request
MOST_AXES = 4

_U32, _U64 = struct.Struct("<I"), struct.Struct("<Q")


class PlacedTensor(NamedTuple):
    name: str
    shape: tuple[int, ...]  # row-major
    type: ggml.TensorType
    blob: Blob
    offset: int  # from the start of the file

    @property
    def nbytes(self) -> int:
        return self.type.bytes_for(*self.shape)

    @property
    def stored(self) -> StoredTensor:
        """In its own shape if it is floats, and else with the bytes of a row as its last axis."""
        if self.type in (ggml.F32, ggml.F16, ggml.BF16):
            return StoredTensor(self.name, self.type.name, self.shape, self.blob, self.offset)
        shape = (*self.shape[:-1], self.type.bytes_for(self.shape[-1]))
        return StoredTensor(self.name, "U8", shape, self.blob, self.offset)


@dataclass(frozen=True)
class Header:
    label: str
    metadata: dict[str, Packed]
    tensors: dict[str, PlacedTensor]

    def get(self, key: str, default: Any = None) -> Any:
        return stated(self.metadata, key, default)

    @property
    def architecture(self) -> str:
        name = self.get("general.architecture")
        if not isinstance(name, str):
            raise SourceError(f"{self.label}: has no general.architecture, so it is no model. Give a model's file.")
        return name


@dataclass(frozen=True)
class FileHeader(Header):
    """Of one file, which may be a part of a model."""

    blob: Blob
    version: int
    alignment: int
    table: bytes  # of its tensors, as the file holds it
    data_start: int

    def with_keys(self, metadata: Mapping[str, Packed]) -> bytes:
        """What takes the place of all before `data_start`. Offsets count from there, so the table stays right."""
        packed = pack_keys(metadata, len(self.tensors), self.version) + self.table
        return packed.ljust(padded(len(packed), self.alignment), b"\0")


def unpack(value: Packed) -> Any:
    """A text, a number or a bool; a list of texts; or a numpy array."""
    (kind,) = _U32.unpack_from(value)
    if kind == ValueType.STRING:
        return value[12:].decode(errors="replace")
    if kind != ValueType.ARRAY:
        return np.frombuffer(value, DTYPES[kind], 1, 4).item()
    kind, count = struct.unpack_from("<IQ", value, 4)
    if kind != ValueType.STRING:
        return np.frombuffer(value, DTYPES[kind], count, 16)
    texts, end = [], 16
    for _ in range(count):
        start = end + 8
        end = start + _U64.unpack_from(value, end)[0]
        texts.append(value[start:end].decode(errors="replace"))
    return texts


def read_header(blob: Blob, any_type: bool = False) -> FileHeader:
    """With `any_type`, a tensor of a type that is unknown here is let pass, as having no bytes."""
    with Reader() as reader:
        cursor = _Cursor(blob, reader)
        check_is_content(cursor.data, blob.label)
        if blob.size < len(MAGIC) or cursor.take(len(MAGIC)) != MAGIC:
            raise cursor.damaged("is no GGUF file")
        if (version := cursor.number(_U32)) not in (2, 3):
            raise UnsupportedError(
                f"{blob.label}: is big-endian or of the unknown GGUF version {version}. Convert the checkpoint again."
            )
        tensor_count, key_count = cursor.count(limits.TENSORS, "tensors"), cursor.count(limits.GGUF_KEYS, "keys")
        metadata = {cursor.text(): cursor.value() for _ in range(key_count)}
        table_start = cursor.position
        tensors = {tensor.name: tensor for tensor in (cursor.tensor(any_type) for _ in range(tensor_count))}
    if (len(tensors), len(metadata)) != (tensor_count, key_count):
        raise cursor.damaged("has a key or a tensor twice")

    alignment = Header(blob.label, metadata, {}).get("general.alignment", ALIGNMENT)
    if type(alignment) is not int or alignment.bit_count() != 1 or alignment < 0:
        raise cursor.damaged("has an alignment that is no power of two")
    start, expected, is_exact = padded(cursor.position, alignment), 0, True
    for name, tensor in tensors.items():
        if tensor.offset < expected or (is_exact and tensor.offset > expected):
            raise cursor.damaged(f"has a gap or an overlap before the data of {name}")
        if start + tensor.offset + tensor.nbytes > blob.size:
            raise cursor.damaged(f"is cut short at {blob.size:,} bytes, in the data of {name}")
        tensors[name] = tensor._replace(offset=start + tensor.offset)
        expected, is_exact = tensor.offset + padded(tensor.nbytes, alignment), tensor.type.id in TYPES_BY_ID
    table = bytes(cursor.data[table_start : cursor.position])
    return FileHeader(blob.label, metadata, tensors, blob, version, alignment, table, min(start, blob.size))


class _Cursor:
    def __init__(self, blob: Blob, reader: Reader) -> None:
        self.blob, self.reader = blob, reader
        self.data = reader.read(blob, 0, min(LEAST_AHEAD, blob.size))
        self.position = 0
        self.texts_left = limits.JSON_VALUES

    def take(self, size: int) -> bytearray:
        self._reach(self.position + size)
        self.position += size
        return self.data[self.position - size : self.position]

    def number(self, layout: struct.Struct) -> int:
        return int(layout.unpack(self.take(layout.size))[0])

    def count(self, limit: int, what: str) -> int:
        count = self.number(_U64)
        if count > limit:
            raise self.damaged(f"claims {count:,} {what}, past the limit")
        return count

    def text(self) -> str:
        try:
            return self.take(self.number(_U64)).decode()
        except UnicodeDecodeError:
            raise self.damaged("has a name that is not UTF-8") from None

    def value(self) -> Packed:
        start, kind, count = self.position, self.number(_U32), 1
        if kind == ValueType.ARRAY:
            kind, count = self.number(_U32), self.number(_U64)
        if kind == ValueType.STRING:
            self._skip_texts(count)
        elif kind in DTYPES:
            self.take(count * DTYPES[kind].itemsize)
        else:
            raise self.damaged(f"has a value of the unknown type {kind}")
        return Packed(self.data[start : self.position])

    def tensor(self, any_type: bool) -> PlacedTensor:
        name, rank = self.text(), self.number(_U32)
        if rank > MOST_AXES:
            raise self.damaged(f"gives {name} {rank} dimensions")
        *sides, number, offset = struct.unpack(f"<{rank}QIQ", self.take(8 * rank + 12))
        if number not in TYPES_BY_ID and not any_type:
            raise UnsupportedError(
                f"{self.blob.label}: stores {name} in the unknown type {number}. Try a newer gguf-tools."
            )
        shape, kind = tuple(sides[::-1]) or (1,), TYPES_BY_ID.get(number) or ggml.TensorType("unknown", number, 1, 0)
        if not prod(shape) or not kind.fits(shape[-1]):
            raise self.damaged(f"gives {name} the shape {list(shape)}, which is empty or not whole blocks of {kind}")
        if max(shape) > limits.WIDTH:
            raise self.damaged(f"gives {name} the shape {list(shape)}, past the limit of {limits.WIDTH:,} on a side")
        return PlacedTensor(name, shape, kind, self.blob, offset)

    def damaged(self, cause: str) -> SourceError:
        return SourceError(f"{self.blob.label}: {cause}. {FETCH_AGAIN}")

    def _skip_texts(self, count: int) -> None:
        self.texts_left -= count
        if self.texts_left < 0:
            raise self.damaged(f"holds over {limits.JSON_VALUES:,} texts, past the limit")
        position, data, length_at = self.position, self.data, _U64.unpack_from
        for _ in range(count):
            if position + 8 > len(data):
                self._reach(position + 8)
            position += 8 + length_at(data, position)[0]
        self._reach(position)
        self.position = position

    def _reach(self, end: int) -> None:
        if end > self.blob.size:
            raise self.damaged(f"is cut short at {self.blob.size:,} bytes, inside its header")
        if end > limits.HEADER_BYTES:
            raise self.damaged(f"has a header past the limit of {limits.HEADER_BYTES >> 20} MB")
        if end > len(self.data):
            stop = min(end + min(len(self.data), MOST_AHEAD), self.blob.size)
            self.data += self.reader.read(self.blob, len(self.data), stop - len(self.data))


def stated(metadata: Mapping[str, Value], key: str, default: Any = None) -> Any:
    """A value as a file would give it, whether it was read from one or is yet to be written."""
    return unpack(pack(metadata[key])) if key in metadata else default
