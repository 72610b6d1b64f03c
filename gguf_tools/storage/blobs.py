"""Runs of bytes that can be read at any offset."""

import io
import os
from pathlib import Path
from typing import Protocol

from gguf_tools.errors import Code, SourceError


class Stream(Protocol):
    def seek(self, offset: int, /) -> object: ...
    def readinto(self, buffer: memoryview, /) -> int | None: ...
    def close(self) -> None: ...


class Blob(Protocol):
    @property
    def label(self) -> str:
        """What messages call it."""

    @property
    def size(self) -> int: ...

    def open(self) -> Stream:
        """A stream of its own for one thread."""

    def check_unchanged(self) -> None:
        """Raises if the bytes may differ from those that the plan was made for."""


class LocalFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.label = str(path)
        self._seen: tuple[int, ...] | None = None

    @property
    def size(self) -> int:
        self._seen = self._seen or self._state()
        return self._seen[0]

    def open(self) -> Stream:
        self.check_unchanged()
        return io.FileIO(self.path)

    def check_unchanged(self) -> None:
        state = self._state()
        self._seen = self._seen or state
        if state != self._seen:
            raise SourceError(
                f"{self.label}: changed while it was being read. Convert again once it is complete.", code="changed"
            )

    def _state(self) -> tuple[int, ...]:
        try:
            status = os.stat(self.path)
        except (OSError, ValueError) as error:
            raise unreadable(self, error) from error
        return status.st_size, status.st_mtime_ns, status.st_ino, status.st_ctime_ns  # the last cannot be set back


class MemoryBlob:
    def __init__(self, label: str, data: bytes) -> None:
        self.label, self.size, self._data = label, len(data), data

    def open(self) -> Stream:
        return io.BytesIO(self._data)

    def check_unchanged(self) -> None:
        """Bytes cannot change."""


def unreadable(blob: Blob, error: Exception) -> SourceError:
    return SourceError(
        f"{blob.label}: cannot be read ({getattr(error, 'strerror', None) or error}). "
        "Check the file, its permissions and its disk, or download it again.",
        code=code_of_unreadable(error),
    )


def code_of_unreadable(error: Exception) -> Code:
    return "not_found" if isinstance(error, FileNotFoundError | NotADirectoryError) else "unreadable"
