"""What a worker does for one job. It holds no state, so it may run anywhere, and twice."""

import secrets
import time
from dataclasses import dataclass, field

from gguf_tools.batch.jobs import Job, JobResult, Status
from gguf_tools.batch.stamp import Stamp
from gguf_tools.errors import ConversionError
from gguf_tools.output.destination import unwritable
from gguf_tools.pipeline import Conversion, plan_conversion
from gguf_tools.progress import Watch


@dataclass(frozen=True)
class Task:
    job: Job
    write: bool  # or only plan
    force: bool
    threads: int | None
    sync: bool
    # Dask answers a call that it has seen before from memory.
    nonce: str = field(default_factory=secrets.token_hex)


def run_task(task: Task, watch: Watch | None = None) -> JobResult:
    job, start, report = task.job, time.monotonic(), None
    watch = watch or Watch()
    try:
        conversion = watch.wait_for(lambda: plan_conversion(job.source, job.options)).to(job.out, folder_to_come=True)
        report, stamp = conversion.report(), Stamp(conversion, job.options)
        status: Status = "up to date" if not task.force and stamp.is_current() else "planned"
        if task.write and status == "planned":
            _make_folder(conversion)
            report, status = conversion.write(task.threads, task.sync, watch), "converted"
            stamp.save()
    except Exception as error:  # even a bug in one job must not end the others
        return JobResult(job, "failed", report, as_failure(job, error), time.monotonic() - start)
    return JobResult(job, status, report, seconds=time.monotonic() - start)


def as_failure(job: Job, error: BaseException) -> ConversionError:
    """A copy without the traceback, which would keep the whole plan in memory."""
    if isinstance(error, ConversionError):
        return type(error)(*error.args)
    return ConversionError(f"{job.source}: failed unexpectedly ({type(error).__name__}: {error}). Convert it alone.")


def _make_folder(conversion: Conversion) -> None:
    folder = conversion.paths[0].parent
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise unwritable(folder, error) from error
