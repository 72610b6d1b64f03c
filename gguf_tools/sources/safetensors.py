"""One safetensors header, validated here so that later code can trust it."""

from collections.abc import Iterable
from contextlib import suppress
from math import prod
from typing import Any, NamedTuple

from gguf_tools import limits
from gguf_tools.errors import SourceError, UnsupportedError
from gguf_tools.storage import DTYPES, Blob, Reader, Settings, StoredTensor
from gguf_tools.storage.text import FETCH_AGAIN, check_is_content, decode_text, parse_object

MOST_AXES = 8


class Shard(NamedTuple):
    tensors: list[StoredTensor]
    notes: Settings  # what its writer left in the header


def read_header(blob: Blob, reader: Reader) -> Shard:
    start = reader.read(blob, 0, min(blob.size, 64))
    check_is_content(start, blob.label)
    length = int.from_bytes(start[:8], "little")
    if length > limits.HEADER_BYTES:
        raise _damaged(
            blob, f"is no safetensors file, or its header is past the limit of {limits.HEADER_BYTES >> 20} MB"
        )
    if 8 + length > blob.size:
        raise _damaged(blob, f"is cut short at {blob.size:,} bytes, inside its header")

    header = parse_object(decode_text(reader.read(blob, 8, length), blob.label), blob.label)
    notes = header.pop("__metadata__", None)
    tensors = [_tensor(name, entry, blob, 8 + length) for name, entry in header.items()]

    end = 8 + length
    for offset, size, name in sorted((tensor.offset, tensor.nbytes, tensor.name) for tensor in tensors):
        if offset != end:
            raise _damaged(blob, f"has a gap or an overlap before the data of {name}")
        end += size
    if end != blob.size:
        fault = "is cut short" if end > blob.size else "is too long"
        raise _damaged(blob, f"{fault}, with {blob.size:,} bytes where its header needs {end:,}")
    return Shard(tensors, Settings(notes if isinstance(notes, dict) else {}, blob.label))


def too_many_tensors(blobs: Iterable[Blob], reader: Reader) -> bool:
    """Counts without parsing, which for so many would take seconds. What it cannot read, `read_header` reports."""
    count = 0
    for blob in blobs:
        with suppress(SourceError):
            length = int.from_bytes(reader.read(blob, 0, 8), "little")
            count += reader.read(blob, 8, length).count(b'"data_offsets"') if length <= limits.HEADER_BYTES else 0
        if count > limits.TENSORS:
            return True
    return False


def _tensor(name: str, entry: Any, blob: Blob, data_start: int) -> StoredTensor:
    try:
        dtype, shape, (start, stop) = entry["dtype"], entry["shape"], entry["data_offsets"]
        sound = type(dtype) is str and type(shape) is list and len(shape) <= MOST_AXES
        sound = sound and all(type(number) is int and 0 <= number < 1 << 62 for number in (*shape, start, stop))
    except (KeyError, TypeError, ValueError):
        sound = False
    if not sound:
        raise _damaged(blob, f"has a malformed entry for {name}")
    if dtype not in DTYPES:
        raise UnsupportedError(
            f"{blob.label}: stores {name} as {dtype}, which is unknown. Convert a BF16 copy instead."
        )
    if stop - start != prod(shape) * DTYPES[dtype].itemsize:
        raise _damaged(blob, f"gives {name} a size that does not match its shape")
    return StoredTensor(name, dtype, tuple(shape), blob, data_start + start)


def _damaged(blob: Blob, cause: str) -> SourceError:
    return SourceError(f"{blob.label}: {cause}. {FETCH_AGAIN}")
