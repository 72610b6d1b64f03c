"""What a worker does for one job. It holds no state, so it may run anywhere, and twice."""

import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from gguf_tools import pipeline
from gguf_tools.batch.jobs import Job, JobResult
from gguf_tools.batch.stamp import Stamp
from gguf_tools.errors import ConversionError
from gguf_tools.options import Running, parse_options
from gguf_tools.pipeline import Output, Request
from gguf_tools.progress import Watch


@dataclass(frozen=True)
class Task:
    job: Job
    write: bool  # or only plan
    force: bool
    running: Running
    # Dask answers a call that it has seen before from memory.
    nonce: str = field(default_factory=secrets.token_hex)


def run_task(task: Task, watch: Watch | None = None) -> JobResult:
    job, start = task.job, time.monotonic()
    result, stamps = JobResult(job, "failed"), []

    def is_due(outputs: Sequence[Output]) -> bool:
        nonlocal result
        stamps.append(Stamp(outputs[0], reading, writing))
        is_current = not task.force and stamps[0].is_current()
        result = JobResult(job, "up to date" if is_current else "planned", outputs[0].report())
        return task.write and not is_current

    try:
        reading, writing, _ = parse_options(job.options)
        request = Request(writing, job.out, makes_folder=True)
        (report,) = pipeline.convert(job.source, reading, [request], task.running, watch or Watch(), is_due)
        if report.written:
            stamps[0].save()
            result = JobResult(job, "converted", report)
    except Exception as error:  # even a bug in one job must not end the others
        result = replace(result, status="failed", error=as_failure(job, error))
    return replace(result, seconds=time.monotonic() - start)


def as_failure(job: Job, error: BaseException) -> ConversionError:
    """A copy without the traceback, which would keep the whole plan in memory."""
    if isinstance(error, ConversionError):
        return type(error)(*error.args)
    return ConversionError(f"{job.source}: failed unexpectedly ({type(error).__name__}: {error}). Convert it alone.")
