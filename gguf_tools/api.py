"""The library's functions. They import the steps when called, so that importing the package costs almost nothing."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Unpack, cast

from gguf_tools.batch import BatchReport, Job, JobResult
from gguf_tools.findings import Inspection, Verification
from gguf_tools.options import InMemory, Options, PathLike, Running, Writable
from gguf_tools.parsing import parse_options, parse_outputs, parse_part
from gguf_tools.progress import Watch
from gguf_tools.report import Report, as_one

if TYPE_CHECKING:
    from concurrent.futures import Executor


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
    from gguf_tools import pipeline

    choices = parse_outputs(options)
    requests = pipeline.requests_for(choices, out)
    with _as_one_step(progress, cancel) as watch:
        return as_one(pipeline.convert(source, choices[0].reading, requests, Running(), watch, lambda _: False))


def convert(
    source: PathLike | InMemory,
    out: PathLike | Writable | None = None,
    *,
    threads: int | None = None,
    sync: bool = True,
    resume: bool = False,
    part: str | tuple[int, int] | None = None,
    executor: "Executor | Any | None" = None,
    parts: int | None = None,
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
    **options: Unpack[Options],
) -> Report:
    """Converts a checkpoint to GGUF, or raises a `ConversionError` and leaves `out` as it was.

    `source` is a path, a hub id or a model in memory. `out` is a file, a folder for a file of the conventional name,
    or a stream, which gets the `plan(...).size` bytes in order. `progress(done, total)` is called on the calling
    thread, with bytes. Setting `cancel` raises `CancelledError`.

    With `resume`, an interrupted call keeps its work for the next. `part="3/8"` writes only that share of a split's
    files. An `executor`, or a Dask client, writes all shares on its workers, as `parts` tasks.
    """
    from gguf_tools import pipeline

    choices, running = parse_outputs(options), Running(threads, sync, resume, parse_part(part), executor, parts)
    requests = pipeline.requests_for(choices, out)
    return as_one(pipeline.convert(source, choices[0].reading, requests, running, Watch(progress, cancel)))


def inspect(
    path: PathLike,
    *,
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
    **options: Unpack[Options],
) -> Inspection:
    """Describes a checkpoint or a GGUF file, and says which llama.cpp builds run it right. It reads no weights."""
    from gguf_tools.checks import inspection

    with _as_one_step(progress, cancel) as watch:
        return watch.wait_for(inspection.inspect, path, parse_options(options))


def verify(  # type: ignore[misc]  # here `runtime` is no option of the conversion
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
    from gguf_tools.checks import verification

    run = verification.RunOn(runtime, device, timeout, trace)
    choices = parse_options(cast(Options, options))
    return verification.verify(source, out, choices, run, Running(threads), Watch(progress, cancel))


def convert_many(
    jobs: Iterable[Job],
    *,
    executor: "Executor | None" = None,
    workers: int = 1,
    threads: int | None = None,
    sync: bool = True,
    resume: bool = True,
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

    batch = Batch(executor, workers, threads, sync, resume, force, Watch(progress, cancel), finished)
    return batch.run(list(jobs), dry_run)


@contextmanager
def _as_one_step(progress: Progress | None, cancel: threading.Event | None) -> Iterator[Watch]:
    watch = Watch(progress, cancel)
    watch.tick(0, 1)
    yield watch
    watch.tick(1, 1)
