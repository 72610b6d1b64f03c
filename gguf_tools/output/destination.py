"""What must be true of the output's path before anything is written."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from gguf_tools.errors import OutputError
from gguf_tools.gguf_file import MAGIC


def check_destination(path: Path, inputs: Iterable[Path]) -> None:
    try:
        if not path.parent.is_dir():
            raise OutputError(f"{path}: its folder does not exist. Create it, or give another OUT.")
        if not path.exists():
            return
        if any(source.exists() and path.samefile(source) for source in inputs):
            raise OutputError(f"{path}: is one of the inputs. Give another OUT.")
        if not path.is_file() or _start(path) not in (MAGIC, b""):
            raise OutputError(
                f"{path}: exists and is no GGUF file, so it is not replaced. Remove it, or give another OUT."
            )
    except (OSError, ValueError) as error:
        raise unwritable(path, error) from error


def check_room(path: Path, size: int) -> None:
    usage = shutil.disk_usage(path.parent)
    if usage.total and usage.free < size:  # some network file systems report only zeros
        raise OutputError(
            f"{path}: needs {size / 1e6:,.0f} MB, but its disk has {usage.free / 1e6:,.0f} MB of free space. "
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
