"""pytorch_model.bin. torch reads its list of tensors, running no code, and the values are read where they lie."""

import io
import struct
import zipfile
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch

from gguf_tools.errors import ConversionError, SourceError
from gguf_tools.sources.safetensors import Shard
from gguf_tools.sources.torch_tensors import TensorBlob, dtype_name, stored_tensors
from gguf_tools.storage import Blob, Reader, Settings, StoredTensor
from gguf_tools.storage.text import check_is_content

ZIP_MAGIC = b"PK\x03\x04"
MOST_GROWTH = 16  # weights hardly compress
WAY_OUT = "Download it again, or save the model as safetensors."
LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and the extra field that follow it


def read_pickled(blob: Blob, reader: Reader) -> Shard:
    return Shard(_tensors(blob, reader), Settings({}, blob.label))


def _tensors(blob: Blob, reader: Reader) -> list[StoredTensor]:
    start = reader.read(blob, 0, min(blob.size, 64))
    check_is_content(start, blob.label)
    if start.startswith(ZIP_MAGIC):
        records = _read_records(blob, reader)
        state = _load(blob, reader, "meta")
        if _is_where_torch_says(state, records, blob, reader):
            return [_in_place(name, tensor, blob) for name, tensor in state.items()]
    # torch's format before 1.6, or an archive that another program packed again.
    _make_local(blob)
    return list(stored_tensors(_load(blob, reader, "cpu")).values())


def _make_local(blob: Blob) -> None:
    """A hub's file is downloaded, and so checked, for the tensors that lie in it. These are copied out of it."""
    if make_local := getattr(blob, "make_local", None):
        make_local()


def _load(blob: Blob, reader: Reader, device: str) -> Mapping[str, torch.Tensor]:
    try:
        state = torch.load(io.BufferedReader(_BlobFile(blob, reader)), map_location=device, weights_only=True)
    except ConversionError:
        raise
    except Exception as error:  # a pickle can fail in any way
        raise SourceError(
            f"{blob.label}: is damaged, or holds objects that only running its code could load "
            f"({type(error).__name__}). {WAY_OUT}"
        ) from error
    if not isinstance(state, Mapping):
        raise SourceError(f"{blob.label}: holds a {type(state).__name__}. Save the model's state dict instead.")
    for name, tensor in state.items():
        dtype_name(name, tensor)
        if tensor.nbytes > max(tensor.untyped_storage().nbytes(), blob.size):
            raise SourceError(f"{blob.label}: gives {name} more values than it holds. {WAY_OUT}")
    return state


def _read_records(blob: Blob, reader: Reader) -> dict[str, zipfile.ZipInfo]:
    try:
        with zipfile.ZipFile(_BlobFile(blob, reader)) as archive:
            records = archive.infolist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise SourceError(f"{blob.label}: is damaged ({error}). {WAY_OUT}") from error
    if sum(record.file_size for record in records) > MOST_GROWTH * blob.size:
        raise SourceError(f"{blob.label}: unpacks to over {MOST_GROWTH} times its size, past the limit. {WAY_OUT}")
    return {record.filename.partition("/")[2]: record for record in records}


def _is_where_torch_says(
    state: Mapping[str, torch.Tensor], records: Mapping[str, zipfile.ZipInfo], blob: Blob, reader: Reader
) -> bool:
    """torch works the offsets out as if it had written the archive itself, so they are checked against it."""

    def place(name: str) -> tuple[int, int] | None:
        record = records.get(name)
        if record is None or record.compress_type != zipfile.ZIP_STORED:
            return None
        lengths = LOCAL_HEADER.unpack(reader.read(blob, record.header_offset, LOCAL_HEADER.size))
        return record.header_offset + LOCAL_HEADER.size + sum(lengths), record.file_size

    if "byteorder" in records and not ((order := place("byteorder")) and reader.read(blob, *order) == b"little"):
        return False
    storages = sorted({(_offset(tensor), tensor.untyped_storage().nbytes()) for tensor in state.values()})
    return all(place(f"data/{number}") == storage for number, storage in enumerate(storages))


def _offset(tensor: torch.Tensor) -> int:
    return getattr(tensor.untyped_storage(), "_checkpoint_offset", None) or -1


def _in_place(name: str, tensor: torch.Tensor, blob: Blob) -> StoredTensor:
    dtype, shape = dtype_name(name, tensor), tuple(tensor.shape)
    if tensor.is_contiguous() and not tensor.is_neg():
        return StoredTensor(name, dtype, shape, blob, _offset(tensor) + int(tensor.storage_offset()) * tensor.itemsize)
    gathered = TensorBlob(
        f"{blob.label}: {name}", tensor.nbytes, partial(_read_view, tensor, blob), blob.check_unchanged
    )
    return StoredTensor(name, dtype, shape, gathered, 0)


def _read_view(outline: torch.Tensor, blob: Blob) -> torch.Tensor:
    _make_local(blob)
    with Reader() as reader:
        data = reader.read(blob, _offset(outline), outline.untyped_storage().nbytes())
    view = torch.frombuffer(data, dtype=outline.dtype).as_strided(
        outline.shape, outline.stride(), outline.storage_offset()
    )
    return -view if outline.is_neg() else view


class _BlobFile(io.RawIOBase):
    def __init__(self, blob: Blob, reader: Reader) -> None:
        self.blob, self.reader, self.position = blob, reader, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.position = max(0, offset + (0, self.position, self.blob.size)[whence])
        return self.position

    def readinto(self, buffer: Any) -> int:
        part = memoryview(buffer).cast("B")[: max(0, self.blob.size - self.position)]
        self.reader.fill(self.blob, self.position, part)
        self.position += len(part)
        return len(part)
