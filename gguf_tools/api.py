"""The library's functions. They import the steps when called, so that importing the package costs almost nothing."""

import threading
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Unpack

from gguf_tools.batch import BatchReport, Job, JobResult
from gguf_tools.options import InMemory, Options, PathLike, Writable
from gguf_tools.report import Report

if TYPE_CHECKING:
    from concurrent.futures import Executor


def plan(source: PathLike | InMemory, out: PathLike | Writable | None = None, **options: Unpack[Options]) -> Report:
    """What `convert` would write. It reads no weights, writes nothing, and refuses whatever the headers show."""
    from gguf_tools.pipeline import prepare

    return prepare(source, out, options).report()


def convert(
    source: PathLike | InMemory,
    out: PathLike | Writable | None = None,
    *,
    threads: int | None = None,
    sync: bool = True,
    progress: Callable[[int, int], None] | None = None,
    cancel: threading.Event | None = None,
    **options: Unpack[Options],
) -> Report:
    """Converts a checkpoint to GGUF, or raises a `ConversionError` and leaves `out` as it was.

    `source` is a path, a hub id or a model in memory. `out` is a file, a folder for a file of the conventional name,
    or a stream, which gets the `plan(...).size` bytes in order. `progress(done, total)` is called on the calling
    thread, with bytes. Setting `cancel` raises `CancelledError`.
    """
    from gguf_tools.output import Watch
    from gguf_tools.pipeline import prepare

    return prepare(source, out, options).write(threads, sync, Watch(progress, cancel))


def convert_many(
    jobs: Iterable[Job],
    *,
    executor: "Executor | None" = None,
    workers: int = 1,
    threads: int | None = None,
    sync: bool = True,
    force: bool = False,
    dry_run: bool = False,
    progress: Callable[[int, int], None] | None = None,
    finished: Callable[[JobResult], None] | None = None,
    cancel: threading.Event | None = None,
) -> BatchReport:
    """Plans every job, then converts those whose outputs are not up to date. A job's failure is in the report.

    The jobs run on `executor`, or else in `workers` processes, which are replaced if they die. `progress(done, total)`
    and `finished(result)` are called on the calling thread. Setting `cancel` raises `CancelledError`.
    """
    from gguf_tools.batch.run import Batch
    from gguf_tools.output import Watch

    return Batch(executor, workers, threads, sync, force, Watch(progress, cancel), finished).run(list(jobs), dry_run)
