"""Files that are written beside their destinations, and take their places only when all are whole."""

import ctypes
import errno
import io
import os
import secrets
import sys
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Self

from gguf_tools.output.destination import check_room

if sys.platform != "win32":
    import fcntl

SUFFIX = ".partial"
Write = Callable[[int, memoryview], None]  # at an offset


class PartialFiles:
    """A run holds a lock on the first for as long as it lives. The others are named after it, and are not kept open."""

    def __init__(self, sizes: Mapping[Path, int], sync: bool) -> None:
        self.destinations = [path.resolve() for path in sizes]  # a link keeps pointing at the file
        self.sizes, self.sync = list(sizes.values()), sync
        self.paths: list[Path] = []
        self._first: io.FileIO | None = None

    def __enter__(self) -> Self:
        try:
            clear_abandoned(*self.destinations)
            check_room(dict(zip(self.destinations, self.sizes, strict=True)))
            self._create_first()
            for index, (path, size) in enumerate(zip(self.paths, self.sizes, strict=True)):
                with io.FileIO(path, "x" if index else "r+") as file:
                    _reserve(file, size)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            if self._first:
                self._first.close()
        for path in reversed(self.paths):
            with suppress(OSError):
                path.unlink()

    @contextmanager
    def writer(self, index: int) -> Iterator[Write]:
        """For one thread. Each seeks in a file object of its own, so nothing needs `pwrite`, which Windows lacks."""
        with io.FileIO(self.paths[index], "r+") as file:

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

    def put(self, index: int, offset: int, data: bytes | memoryview) -> None:
        """Writes, and if syncing waits until all of the file is on the disk."""
        with self.writer(index) as write:
            write(offset, memoryview(data))
        if self.sync:
            with io.FileIO(self.paths[index], "r+") as file:
                os.fsync(file.fileno())

    def commit(self) -> None:
        """No system renames several files at once. The first is the first to go and the last to come, so old and new
        ones never load as one model."""
        assert self._first
        moves = list(zip(self.paths, self.destinations, strict=True))
        for path, destination in moves:
            with suppress(OSError):
                os.chmod(path, destination.stat().st_mode & 0o777)
        if sys.platform == "win32":  # which cannot rename an open file
            self._first.close()
        with _opened_folder(self.destinations[0].parent) as folder:
            if len(moves) == 1:
                os.replace(*moves[0])
            else:
                with suppress(OSError):  # keeps two runs from each winning some of the files
                    if folder is not None and sys.platform != "win32":
                        fcntl.flock(folder, fcntl.LOCK_EX)
                _replace_all(moves)
        for parent in {destination.parent for destination in self.destinations} if self.sync else ():
            with _opened_folder(parent) as folder, suppress(OSError):  # not every system can sync a folder
                if folder is not None:
                    os.fsync(folder)

    def _create_first(self) -> None:
        while True:
            run = _stem(self.destinations[0]) + secrets.token_hex(4)
            numbers = ["", *(f".{index}" for index in range(1, len(self.sizes)))]
            self.paths = [path.with_name(run + n + SUFFIX) for path, n in zip(self.destinations, numbers, strict=True)]
            self._first = io.FileIO(self.paths[0], "x")
            # Until it is locked, another run may take it for abandoned.
            if _lock(self._first) is not False and self.paths[0].exists():
                return
            self.__exit__()


def clear_abandoned(destination: Path, *others: Path) -> None:
    """Frees the space that a killed run held for this file, and for those that were written with it."""
    with suppress(OSError):
        destination = destination.resolve()
        stem, runs = _stem(destination), dict[str, list[Path]]()
        folders = {path.resolve().parent for path in (destination, *others)}
        for path in chain.from_iterable(map(Path.iterdir, folders)):
            if path.name.startswith(stem) and path.name.endswith(SUFFIX):
                runs.setdefault(path.name.removeprefix(stem).partition(".")[0], []).append(path)
        for run, paths in runs.items():
            with suppress(OSError), ExitStack() as held:
                first = destination.with_name(stem + run + SUFFIX)
                if sys.platform == "win32":  # which will not delete the file of a living run
                    first.unlink(missing_ok=True)
                elif first in paths and not _lock(held.enter_context(io.FileIO(first, "r+"))):
                    continue
                for path in paths:
                    path.unlink(missing_ok=True)


def _stem(destination: Path) -> str:
    """Short enough for any destination that has a legal name."""
    return f".{destination.name[:40]}.{zlib.crc32(os.fsencode(destination.name)):08x}."


def _replace_all(moves: list[tuple[Path, Path]]) -> None:
    # Named as partial files are, so that the next run clears them if this one is killed.
    spares = {destination: path.with_suffix(f".old{SUFFIX}") for path, destination in moves}
    # Each undoing is noted before its step, because an interrupt may come right after that.
    with ExitStack() as undo:
        for destination in filter(Path.exists, spares):
            undo.callback(_restore, spares[destination], destination)
            os.replace(destination, spares[destination])
        for path, destination in reversed(moves):
            undo.callback(destination.unlink, missing_ok=True)
            os.replace(path, destination)
        undo.pop_all()
    for spare in spares.values():
        with suppress(OSError):
            spare.unlink()


def _restore(spare: Path, destination: Path) -> None:
    with suppress(FileNotFoundError):
        os.replace(spare, destination)


@contextmanager
def _opened_folder(folder: Path) -> Iterator[int | None]:
    """None where folders cannot be opened."""
    with ExitStack() as held:
        descriptor = None
        with suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY)
            held.callback(os.close, descriptor)
        yield descriptor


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
    """Claims the space where that is cheap. glibc's posix_fallocate, and Windows' truncate, may write all of it."""
    if sys.platform == "linux":
        libc = ctypes.CDLL(None, use_errno=True)
        fallocate = getattr(libc, "fallocate64", None) or libc.fallocate
        failed = fallocate(file.fileno(), 0, ctypes.c_int64(0), ctypes.c_int64(size))
        if failed and (code := ctypes.get_errno()) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise OSError(code, os.strerror(code))
