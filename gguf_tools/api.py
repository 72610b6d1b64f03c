"""The library's functions. They import the steps when called, so that importing the package costs almost nothing."""

import threading
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, TypeVar, Unpack

from gguf_tools.batch import BatchReport, Job, JobResult
from gguf_tools.findings import Inspection, Verification
from gguf_tools.options import InMemory, Options, PathLike, Writable
from gguf_tools.report import Report

if TYPE_CHECKING:
    from concurrent.futures import Executor


T = TypeVar("T")
Progress = Callable[[int, int], None]  # (done, total); always called on the calling thread


def plan(
    source: PathLike | InMemory,
    out: PathLike | Writable | None = None,
    *,
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
    **options: Unpack[Options],
) -> Report:
    """What `convert` would write. It reads no weights, writes nothing, and refuses whatever the headers show."""
    from gguf_tools.pipeline import prepare

    return _as_one_step(lambda: prepare(source, out, options).report(), progress, cancel)


def convert(
    source: PathLike | InMemory,
    out: PathLike | Writable | None = None,
    *,
    threads: int | None = None,
    sync: bool = True,
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
    **options: Unpack[Options],
) -> Report:
    """Converts a checkpoint to GGUF, or raises a `ConversionError` and leaves `out` as it was.

    `source` is a path, a hub id or a model in memory. `out` is a file, a folder for a file of the conventional name,
    or a stream, which gets the `plan(...).size` bytes in order. `progress(done, total)` is called on the calling
    thread, with bytes. Setting `cancel` raises `CancelledError`.
    """
    from gguf_tools.pipeline import prepare
    from gguf_tools.progress import Watch

    watch = Watch(progress, cancel)
    return watch.wait_for(lambda: prepare(source, out, options)).write(threads, sync, watch)


def inspect(
    path: PathLike,
    *,
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
    **options: Unpack[Options],
) -> Inspection:
    """Describes a checkpoint or a GGUF file, and says which llama.cpp builds run it right. It reads no weights."""
    from gguf_tools import inspection

    return _as_one_step(lambda: inspection.inspect(path, options), progress, cancel)


def verify(
    source: PathLike,
    out: PathLike,
    *,
    runtime: PathLike | None = None,
    device: str = "cpu",
    timeout: float | None = None,
    trace: str | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
    **options: Unpack[Options],
) -> Verification:
    """Compares a GGUF file with its source, and runs it on `runtime` if that is given.

    `device` is "cpu", "gpu" or llama.cpp's name for one, and `timeout` the seconds that each run may take. After a
    wrong run, the first tensor that overflows is sought among those that match the regular expression `trace`.

    A wrong file raises nothing: the result's `ok` is false, and its `faults` say why.
    """
    from gguf_tools import verification
    from gguf_tools.progress import Watch

    return verification.verify(
        source,
        out,
        options,
        runtime=runtime,
        device=device,
        timeout=timeout,
        trace=trace,
        threads=threads,
        watch=Watch(progress, cancel),
    )


def convert_many(
    jobs: Iterable[Job],
    *,
    executor: "Executor | None" = None,
    workers: int = 1,
    threads: int | None = None,
    sync: bool = True,
    force: bool = False,
    dry_run: bool = False,
    progress: Progress | None = None,
    finished: Callable[[JobResult], None] | None = None,
    cancel: threading.Event | None = None,
) -> BatchReport:
    """Plans every job, then converts those whose outputs are not up to date. A job's failure is in the report.

    The jobs run on `executor`, or else in `workers` processes, which are replaced if they die. `progress(done, total)`
    and `finished(result)` are called on the calling thread. Setting `cancel` raises `CancelledError`.
    """
    from gguf_tools.batch.run import Batch
    from gguf_tools.progress import Watch

    return Batch(executor, workers, threads, sync, force, Watch(progress, cancel), finished).run(list(jobs), dry_run)


def _as_one_step(read: Callable[[], T], progress: Progress | None, cancel: threading.Event | None) -> T:
    from gguf_tools.progress import Watch

    watch = Watch(progress, cancel)
    watch.tick(0, 1)
    result = watch.wait_for(read)
    watch.tick(1, 1)
    return result
