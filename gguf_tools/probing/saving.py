"""Writes a profile, over nothing but an older one."""

import os
from contextlib import suppress
from pathlib import Path

from gguf_tools.errors import OptionError, OutputError
from gguf_tools.planning.builds import Build
from gguf_tools.planning.profiles import profile_text, read_profile


def check_profile_path(path: Path) -> None:
    if not os.path.isdir(path.parent):
        raise OutputError(f"{path}: its folder does not exist. Create it, or give another --output.")
    if os.path.exists(path) and not (path.is_file() and (not path.stat().st_size or _is_profile(path))):
        raise OutputError(f"{path}: exists and is no profile, so it is not replaced. Give another --output.")


def save_profile(build: Build, path: Path) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        partial.write_text(profile_text(build) + "\n", encoding="utf-8")
        partial.replace(path)
    except OSError as error:
        raise OutputError(f"{path}: cannot be written ({error.strerror}). Give another --output.") from error
    finally:
        with suppress(OSError):
            partial.unlink()


def _is_profile(path: Path) -> bool:
    try:
        read_profile(path)
    except OptionError:
        return False
    return True
