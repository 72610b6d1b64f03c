"""What must be true of the output's path before anything is written."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from gguf_tools.errors import OutputError, in_bytes
from gguf_tools.gguf_file import MAGIC


def check_destination(path: Path, inputs: Iterable[Path]) -> None:
    if "\0" in str(path):
        raise OutputError(f"{path}: has a NUL character, which no file's name can have. Give another OUT.")
    try:
        if not path.parent.is_dir():
            raise OutputError(f"{path}: its folder does not exist. Create it, or give another OUT.")
        if not path.exists():
            return
        if is_input(path, inputs):
            raise OutputError(f"{path}: is one of the inputs. Give another OUT.")
        if not path.is_file() or _start(path) not in (MAGIC, b""):
            raise OutputError(
                f"{path}: exists and is no GGUF file, so it is not replaced. Remove it, or give another OUT."
            )
    except (OSError, ValueError) as error:
        raise unwritable(path, error) from error


def is_input(path: Path, inputs: Iterable[Path]) -> bool:
    return os.path.exists(path) and any(source.exists() and path.samefile(source) for source in inputs)


def check_room(path: Path, size: int) -> None:
    usage = shutil.disk_usage(path.parent)
    if usage.total and usage.free < size:  # some network file systems report only zeros
        raise OutputError(
            f"{path}: needs {in_bytes(size)}, but its disk has {in_bytes(usage.free)} of free space. "
            "Free some, or write to another disk."
        )


def unwritable(path: os.PathLike[str] | str, error: Exception) -> OutputError:
    cause = getattr(error, "strerror", None) or error
    return OutputError(
        f"{path}: cannot be written ({cause}). Check the disk's space and permissions, or give another OUT."
    )


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(len(MAGIC))
