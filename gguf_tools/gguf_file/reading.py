"""Reads and validates a GGUF header. Values stay packed until they are asked for, so a vocabulary costs little."""

import re
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gguf import GGUFValueType as ValueType

from gguf_tools import ggml, limits
from gguf_tools.errors import SourceError, UnsupportedError
from gguf_tools.gguf_file.header import ALIGNMENT, MAGIC, NUMBER_TYPES, Packed, Value, pack, padded
from gguf_tools.storage import Blob, LocalFile, Reader, StoredTensor
from gguf_tools.storage.text import FETCH_AGAIN, check_is_content

DTYPES = {int(kind): dtype for dtype, kind in NUMBER_TYPES.items()}
TYPES_BY_ID = {kind.id: kind for kind in ggml.TYPES.values()}
READ_AHEAD = 1 << 20
MOST_AXES = 4

_U32, _U64 = struct.Struct("<I"), struct.Struct("<Q")
PART = re.compile(r"(.*)-\d{5}-of-\d{5}\.gguf")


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


def read_header(blob: Blob) -> Header:
    with Reader() as reader:
        cursor = _Cursor(blob, reader)
        check_is_content(reader.read(blob, 0, min(64, blob.size)), blob.label)
        if blob.size < len(MAGIC) or cursor.take(len(MAGIC)) != MAGIC:
            raise cursor.damaged("is no GGUF file")
        if (version := cursor.number(_U32)) not in (2, 3):
            raise UnsupportedError(
                f"{blob.label}: is big-endian or of the unknown GGUF version {version}. Convert the checkpoint again."
            )
        tensor_count, key_count = cursor.count(limits.TENSORS, "tensors"), cursor.count(limits.GGUF_KEYS, "keys")
        metadata = {cursor.text(): cursor.value() for _ in range(key_count)}
        tensors = {tensor.name: tensor for tensor in (cursor.tensor() for _ in range(tensor_count))}
    if (len(tensors), len(metadata)) != (tensor_count, key_count):
        raise cursor.damaged("has a key or a tensor twice")

    alignment = Header(blob.label, metadata, {}).get("general.alignment", ALIGNMENT)
    if type(alignment) is not int or alignment.bit_count() != 1 or alignment < 0:
        raise cursor.damaged("has an alignment that is no power of two")
    start, expected = padded(cursor.position, alignment), 0
    for name, tensor in tensors.items():
        if tensor.offset != expected:
            raise cursor.damaged(f"has a gap or an overlap before the data of {name}")
        if start + expected + tensor.nbytes > blob.size:
            raise cursor.damaged(f"is cut short at {blob.size:,} bytes, in the data of {name}")
        tensors[name] = tensor._replace(offset=start + expected)
        expected += padded(tensor.nbytes, alignment)
    return Header(blob.label, metadata, tensors)


class _Cursor:
    def __init__(self, blob: Blob, reader: Reader) -> None:
        self.blob, self.reader = blob, reader
        self.data = bytearray()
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

    def tensor(self) -> PlacedTensor:
        name, rank = self.text(), self.number(_U32)
        if rank > MOST_AXES:
            raise self.damaged(f"gives {name} {rank} dimensions")
        *sides, number, offset = struct.unpack(f"<{rank}QIQ", self.take(8 * rank + 12))
        if number not in TYPES_BY_ID:
            raise UnsupportedError(
                f"{self.blob.label}: stores {name} in the unknown type {number}. Try a newer gguf-tools."
            )
        shape, kind = tuple(sides[::-1]) or (1,), TYPES_BY_ID[number]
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
            self.data += self.reader.read(
                self.blob, len(self.data), min(end + READ_AHEAD, self.blob.size) - len(self.data)
            )


def stated(metadata: Mapping[str, Value], key: str, default: Any = None) -> Any:
    """A value as a file would give it, whether it was read from one or is yet to be written."""
    return unpack(pack(metadata[key])) if key in metadata else default


def is_gguf(path: Path) -> bool:
    """By its name or its first bytes."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return path.suffix == ".gguf" or file.read(len(MAGIC)) == MAGIC
    except (OSError, ValueError):
        return False


def read_file(path: Path) -> Header:
    """The whole model, given any of its parts, as if it had never been split."""
    header = read_header(LocalFile(path))
    count = header.get("split.count", 1)
    if type(count) is not int or not 0 <= count <= limits.SHARDS:
        raise SourceError(f"{path}: has a split.count that cannot be. Download it again.")
    parts = [header]
    if count > 1:
        named = PART.fullmatch(path.name)
        if named is None:
            raise SourceError(f"{path}: is one of {count} parts. Name them as NAME-00001-of-{count:05}.gguf and so on.")
        paths = (path.with_name(f"{named[1]}-{number:05}-of-{count:05}.gguf") for number in range(1, count + 1))
        parts = [header if part == path else read_header(LocalFile(part)) for part in paths]

    tensors = {name: tensor for part in parts for name, tensor in part.tensors.items()}
    stated = parts[0].get("split.tensors.count", len(tensors))
    if type(stated) is not int or not len(tensors) == stated == sum(len(part.tensors) for part in parts):
        raise SourceError(f"{path}: its parts do not hold the tensors of one model. Download them all again.")
    metadata = {key: value for key, value in parts[0].metadata.items() if not key.startswith("split.")}
    return Header(str(path), metadata, tensors)
