"""Keeps compiled kernels on disk, as a mere short cut: if that is damaged, full or unwritable, they are compiled."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path

import numpy as np

from gguf_tools.kernels.machine import description

PACKAGE = Path(__file__).parent
SEAL_BYTES = 32


def remembered(name: str, variant: str, build: Callable[[], bytes]) -> bytes:
    # Machines and installs may share a folder. Only an edit or an upgrade replaces a file.
    key = repr((name, variant, PACKAGE, description(), sys.implementation.cache_tag, object.__basicsize__)).encode()
    file = f"{name.removeprefix(f'{__package__}.')}-{sha256(key).hexdigest()[:16]}.kernel"

    def seal(content: bytes) -> bytes:
        return sha256(key + _sources() + content).digest()

    for folder in _folders():
        with suppress(OSError):
            saved = (folder / file).read_bytes()
            if saved[:SEAL_BYTES] == seal(saved[SEAL_BYTES:]):  # damaged machine code might run
                return saved[SEAL_BYTES:]
        if _is_writable(folder):
            content = build()
            with suppress(OSError):
                (folder / file).write_bytes(seal(content) + content)
            return content
    return build()


@cache
def _sources() -> bytes:
    """A kernel has code from other files in it, and knows where numpy keeps an array's fields."""
    return sha256(b"".join([np.__version__.encode(), *map(Path.read_bytes, sorted(PACKAGE.glob("*.py")))])).digest()


def _folders() -> Iterator[Path]:
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        yield Path(chosen, "gguf-tools")
    yield PACKAGE / "__pycache__"
    variable = "LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME"
    usual = os.path.expanduser("~/Library/Caches" if sys.platform == "darwin" else "~/.cache")
    if (users := Path(os.environ.get(variable) or usual)).is_absolute():  # which it is not without a home
        yield users / "gguf-tools" / "kernels"


def _is_writable(folder: Path) -> bool:
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        return os.access(folder, os.W_OK)
    return False
