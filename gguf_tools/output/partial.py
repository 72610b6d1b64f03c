"""A file that is written beside its destination, and takes its place only when it is whole."""

import ctypes
import errno
import io
import os
import secrets
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from gguf_tools.output.destination import check_room
from gguf_tools.output.workers import Write

if sys.platform != "win32":
    import fcntl

SUFFIX = ".partial"


class PartialFile:
    def __init__(self, destination: Path, size: int, sync: bool) -> None:
        self.destination = destination.resolve()  # a link keeps pointing at the file
        self.size, self.sync = size, sync
        name = os.fsencode(self.destination.name)
        # Short enough for any destination that has a legal name.
        self._stem = f".{self.destination.name[:40]}.{zlib.crc32(name):08x}."
        self.path = self._new_path()
        self._file: io.FileIO | None = None

    def __enter__(self) -> Self:
        try:
            self._clear_abandoned()
            check_room(self.destination, self.size)
            self._create()
            assert self._file
            _reserve(self._file, self.size)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            if self._file:
                self._file.close()
        with suppress(OSError):
            self.path.unlink()

    @contextmanager
    def writer(self) -> Iterator[Write]:
        """For one thread. Each seeks in a file object of its own, so nothing needs `pwrite`, which Windows lacks."""
        with io.FileIO(self.path, "r+") as file:

            def write(offset: int, data: memoryview) -> None:
                size = len(data)
                file.seek(offset)
                while data:
                    data = data[file.write(data) :]
                if self.sync and hasattr(os, "posix_fadvise"):
                    # Starts the disk on these pages now, so that the final sync has little left to wait for.
                    with suppress(OSError):
                        os.posix_fadvise(file.fileno(), offset, size, os.POSIX_FADV_DONTNEED)

            yield write

    def flush(self) -> None:
        assert self._file
        if self.sync:
            os.fsync(self._file.fileno())

    def commit(self) -> None:
        assert self._file
        with suppress(OSError):
            os.chmod(self.path, self.destination.stat().st_mode & 0o777)
        if sys.platform == "win32":  # which cannot rename an open file
            self._file.close()
        os.replace(self.path, self.destination)
        if self.sync:
            with suppress(OSError):  # not every system can sync a folder
                folder = os.open(self.destination.parent, os.O_RDONLY)
                try:
                    os.fsync(folder)
                finally:
                    os.close(folder)

    def _new_path(self) -> Path:
        return self.destination.with_name(f"{self._stem}{secrets.token_hex(4)}{SUFFIX}")

    def _create(self) -> None:
        while True:
            self._file = io.FileIO(self.path, "x")
            # Until it is locked, another run may take it for abandoned.
            if _lock(self._file) is not False and self.path.exists():
                return
            self.__exit__()
            self.path = self._new_path()

    def _clear_abandoned(self) -> None:
        """A run holds a lock on its file for as long as it lives. Windows will not delete an open file at all."""
        with suppress(OSError):
            for path in self.destination.parent.iterdir():
                if path.name.startswith(self._stem) and path.name.endswith(SUFFIX):
                    with suppress(OSError):
                        if sys.platform == "win32":
                            path.unlink()
                            continue
                        with io.FileIO(path, "r+") as file:
                            if _lock(file):
                                path.unlink()


def _lock(file: io.FileIO) -> bool | None:
    """Whether the lock was won; None where there are no locks."""
    if sys.platform == "win32":
        return None
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return False if isinstance(error, BlockingIOError) else None
    return True


def _reserve(file: io.FileIO, size: int) -> None:
    """Claims the space where that is cheap. glibc's posix_fallocate would otherwise write the whole file to do it."""
    if sys.platform == "linux":
        libc = ctypes.CDLL(None, use_errno=True)
        fallocate = getattr(libc, "fallocate64", None) or libc.fallocate
        if fallocate(file.fileno(), 0, ctypes.c_int64(0), ctypes.c_int64(size)) == 0:
            return
        if (code := ctypes.get_errno()) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise OSError(code, os.strerror(code))
    file.truncate(size)
