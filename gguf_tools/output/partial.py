"""Files that are written beside their destinations, and take their places only when all are whole."""

import ctypes
import errno
import io
import os
import re
import secrets
import sys
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Self

from gguf_tools.output.destination import as_output_errors, check_room

if sys.platform != "win32":
    import fcntl

SUFFIX = ".partial"
RESUMABLE = "resume"  # the name of a run that another may take up; all others are random
PARTIAL = re.compile(rf"(\..*\.[0-9a-f]{{8}}\.)([0-9a-f]{{8}}|{RESUMABLE})(?:\.\w+)*\{SUFFIX}", re.DOTALL)
Write = Callable[[int, memoryview], None]  # at an offset


class PartialFiles:
    """A run holds a lock on the first for as long as it lives. The others are named after it, and are not kept open."""

    def __init__(self, sizes: Mapping[Path, int], sync: bool) -> None:
        self.destinations = [path.resolve() for path in sizes]  # a link keeps pointing at the file
        self.sizes, self.sync = list(sizes.values()), sync
        self.paths: list[Path] = []
        self.is_committed = False
        self._first: io.FileIO | None = None

    def __enter__(self) -> Self:
        try:
            clear_abandoned(*self.destinations, spare_resumable=True)
            self._create()
            check_room(self.missing(self.paths))
            for path, size in zip(self.paths, self.sizes, strict=True):
                with io.FileIO(path, "a") as file:
                    _reserve(file, size)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            if self._first:
                self._first.close()
        for path in () if self.is_committed else reversed(self.paths):
            with suppress(OSError):
                path.unlink()

    def paths_of(self, run: str) -> list[Path]:
        first, *others = self.destinations
        names = (partial_path(first, run, str(index)).name for index in range(1, len(self.destinations)))
        return [partial_path(first, run), *map(Path.with_name, others, names)]

    def missing(self, paths: Sequence[Path]) -> dict[Path, int]:
        """The room that each destination needs, beyond what these partial files hold."""
        held = (path.stat().st_size if path.exists() else 0 for path in paths)
        return {path: max(0, size - n) for path, size, n in zip(self.destinations, self.sizes, held, strict=True)}

    def clear_others(self) -> None:
        """All that an earlier run of the same name has left, but the locked file."""
        for path in _runs(self.destinations).get(self.paths[0], []):
            if path != self.paths[0]:
                path.unlink(missing_ok=True)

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
            sync_file(self.paths[index])

    def commit(self) -> None:
        """No system renames several files at once. The first is the first to go and the last to come, so old and new
        ones never load as one model."""
        moves = list(zip(self.paths, self.destinations, strict=True))
        for path, destination in moves:
            with suppress(OSError):
                os.chmod(path, destination.stat().st_mode & 0o777)
        if self._first and sys.platform == "win32":  # which cannot rename an open file
            self._first.close()
        if len(moves) == 1:
            os.replace(*moves[0])
        else:
            with locked_folder(self.destinations[0].parent):  # keeps two runs from each winning some of the files
                _replace_all(moves)
        self.is_committed = True
        for parent in {destination.parent for destination in self.destinations} if self.sync else ():
            sync_folder(parent)

    def _create(self) -> None:
        while True:
            self.paths = self.paths_of(secrets.token_hex(4))
            self._first = io.FileIO(self.paths[0], "x")
            # Until it is locked, another run may take it for abandoned.
            if try_lock(self._first) is not False and self.paths[0].exists():
                return
            self.__exit__()


def write_text(path: Path, text: str) -> None:
    data = text.encode()
    with as_output_errors(path), PartialFiles({path: len(data)}, sync=False) as files:
        files.put(0, 0, data)
        files.commit()


def clear_abandoned(*destinations: Path, spare_resumable: bool = False) -> None:
    """Frees the space that killed runs held for these files."""
    with suppress(OSError):
        for first, paths in _runs([path.resolve() for path in destinations]).items():
            if spare_resumable and first.name.endswith(RESUMABLE + SUFFIX):
                continue
            with suppress(OSError), ExitStack() as held:
                if sys.platform == "win32":  # which will not delete the file of a living run
                    first.unlink(missing_ok=True)
                elif first in paths and not try_lock(held.enter_context(io.FileIO(first, "r+"))):
                    continue
                for path in paths:
                    path.unlink(missing_ok=True)


def partial_path(destination: Path, run: str, *more: str) -> Path:
    return destination.with_name(_stem(destination) + ".".join((run, *more)) + SUFFIX)


def _runs(destinations: Sequence[Path]) -> dict[Path, list[Path]]:
    """The partial files of the runs that began with one of these, by the one that holds the lock."""
    stems, runs = {_stem(path): path for path in destinations}, dict[Path, list[Path]]()
    for path in chain.from_iterable(map(Path.iterdir, {path.parent for path in destinations})):
        if (found := PARTIAL.fullmatch(path.name)) and found[1] in stems:
            runs.setdefault(partial_path(stems[found[1]], found[2]), []).append(path)
    return runs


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


def sync_file(path: Path) -> None:
    with io.FileIO(path, "r+") as file:
        os.fsync(file.fileno())


def sync_folder(path: Path) -> None:
    with _opened_folder(path) as folder, suppress(OSError):  # not every system can
        if folder is not None:
            os.fsync(folder)


@contextmanager
def locked_folder(path: Path) -> Iterator[None]:
    """Where the system can lock one."""
    with _opened_folder(path) as folder:
        with suppress(OSError):
            if folder is not None and sys.platform != "win32":
                fcntl.flock(folder, fcntl.LOCK_EX)
        yield


@contextmanager
def _opened_folder(folder: Path) -> Iterator[int | None]:
    """None where folders cannot be opened."""
    with ExitStack() as held:
        descriptor = None
        with suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY)
            held.callback(os.close, descriptor)
        yield descriptor


def try_lock(file: io.FileIO) -> bool | None:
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
