"""The library's functions. They import the steps when called, so that importing the package costs almost nothing."""

import threading
from collections.abc import Callable
from typing import Unpack

from gguf_tools.options import Options, PathLike
from gguf_tools.report import Report


def plan(source: PathLike, out: PathLike | None = None, **options: Unpack[Options]) -> Report:
    """What `convert` would write. It reads no weights, writes nothing, and refuses whatever the headers show."""
    from gguf_tools.pipeline import prepare

    return prepare(source, out, options).report()


def convert(
    source: PathLike,
    out: PathLike | None = None,
    *,
    threads: int | None = None,
    sync: bool = True,
    progress: Callable[[int, int], None] | None = None,
    cancel: threading.Event | None = None,
    **options: Unpack[Options],
) -> Report:
    """Converts a checkpoint to GGUF, or raises a `ConversionError` and leaves `out` as it was.

    `out` is a file, or a folder for a file of the conventional name. `progress(done, total)` is called on the calling
    thread, with bytes. Setting `cancel` raises `CancelledError`.
    """
    from gguf_tools.output import Watch
    from gguf_tools.pipeline import prepare

    return prepare(source, out, options).write(threads, sync, Watch(progress, cancel))
