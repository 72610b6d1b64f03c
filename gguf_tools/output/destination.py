"""What must be true of the output's path before anything is written."""

import errno
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from gguf_tools.errors import OutputError, in_bytes
from gguf_tools.gguf_file import MAGIC


def check_destination(path: Path, inputs: Iterable[Path]) -> None:
    if is_input(path, inputs):
        raise OutputError(f"{path}: is one of the inputs. Give another OUT.")
    check_replaceable(path, re.escape(MAGIC), "GGUF file", "OUT")


def check_replaceable(path: Path, start: bytes, kind: str, flag: str) -> None:
    """Only an empty file is replaced, or one of the same kind, whose first bytes match the pattern `start`."""
    if "\0" in str(path):
        raise OutputError(f"{path}: has a NUL character, which no file's name can have. Give another {flag}.")
    try:
        if not path.parent.is_dir():
            raise OutputError(f"{path}: its folder does not exist. Create it, or give another {flag}.")
        if path.exists() and not (path.is_file() and re.match(rb"\Z|" + start, _start(path), re.DOTALL)):
            raise OutputError(
                f"{path}: exists and is no {kind}, so it is not replaced. Remove it, or give another {flag}."
            )
    except (OSError, ValueError) as error:
        raise unwritable(path, error) from error


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except (OSError, ValueError) as error:
        raise unwritable(folder, error) from error


def is_input(path: Path, inputs: Iterable[Path]) -> bool:
    return os.path.exists(path) and any(source.exists() and path.samefile(source) for source in inputs)


def check_room(sizes: Mapping[Path, int]) -> None:
    disks: dict[int, list[Path]] = {}
    for path in sizes:
        disks.setdefault(path.parent.stat().st_dev, []).append(path)
    for paths in disks.values():
        usage, size = shutil.disk_usage(paths[0].parent), sum(sizes[path] for path in paths)
        if usage.total and usage.free < size:  # some network file systems report only zeros
            raise OutputError(
                f"{paths[0]}: needs {in_bytes(size)}, but its disk has {in_bytes(usage.free)} of free space. "
                "Free some, or write to another disk.",
                code="disk_full",
            )


def unwritable(path: os.PathLike[str] | str, error: Exception) -> OutputError:
    cause = getattr(error, "strerror", None) or error
    return OutputError(
        f"{path}: cannot be written ({cause}). Check the disk's space and permissions, or give another OUT.",
        code="disk_full" if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) else None,
    )


@contextmanager
def as_output_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise unwritable(path, error) from error


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4096)
