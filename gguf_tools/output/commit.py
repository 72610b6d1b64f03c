"""Puts the files of a split in place. No system renames several files at once, so the order does the work."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from gguf_tools.output.partial import PartialFile

if sys.platform != "win32":
    import fcntl


def commit_together(files: Sequence[PartialFile]) -> None:
    """The first file is the first to go and the last to come, so old and new ones never load as one model."""
    if len(files) == 1:
        files[0].commit()
        return
    # Named as partial files are, so that the next run clears them if this one is killed.
    spares = {file.destination: PartialFile(file.destination, 0, sync=False).path for file in files}
    with _one_at_a_time(files[0].destination.parent):
        # Each undoing is noted before its step, because an interrupt may come right after that.
        with ExitStack() as undo:
            for file in files:
                if file.destination.exists():
                    with suppress(OSError):
                        os.chmod(file.path, file.destination.stat().st_mode & 0o777)
                    undo.callback(_restore, spares[file.destination], file.destination)
                    os.replace(file.destination, spares[file.destination])
            for file in reversed(files):
                undo.callback(file.destination.unlink, missing_ok=True)
                file.commit()
            undo.pop_all()
        for spare in spares.values():
            with suppress(OSError):
                spare.unlink()


def _restore(spare: Path, destination: Path) -> None:
    with suppress(FileNotFoundError):
        os.replace(spare, destination)


@contextmanager
def _one_at_a_time(folder: Path) -> Iterator[None]:
    """Keeps two runs from each winning some of the files, where a folder can be locked."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            with suppress(OSError):
                descriptor = os.open(folder, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
