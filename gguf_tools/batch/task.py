"""What a worker does for some jobs of one source. It holds no state, so it may run anywhere, and twice."""

import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path

from gguf_tools import pipeline
from gguf_tools.batch.jobs import Job, JobResult
from gguf_tools.batch.stamp import Stamp
from gguf_tools.errors import CancelledError, as_failure
from gguf_tools.options import Running
from gguf_tools.output.lease import Revoked
from gguf_tools.parsing import parse_outputs
from gguf_tools.pipeline import Output, requests_for
from gguf_tools.progress import Watch
from gguf_tools.report import as_one


@dataclass(frozen=True)
class Task:
    jobs: Sequence[Job]  # that read their source alike, and so read it once
    write: bool  # or only plan
    force: bool
    running: Running
    lease: Path | None = None  # whose end stops a worker that has no watch
    # Dask answers a call that it has seen before from memory.
    nonce: str = field(default_factory=secrets.token_hex)


def run_task(task: Task, watch: Watch | None = None) -> list[JobResult]:
    if watch is None:  # a worker that does not share the folder cannot be reached
        watch = Watch(cancel=Revoked(task.lease) if task.lease and task.lease.exists() else None)
    start = time.monotonic()
    results = _run(task, watch)
    error = results[0].error
    if len(task.jobs) > 1 and error and not error.retryable and not isinstance(error, CancelledError):
        return [run_task(replace(task, jobs=[job]), watch)[0] for job in task.jobs]  # it may concern only one
    return [replace(result, seconds=time.monotonic() - start) for result in results]


def _run(task: Task, watch: Watch) -> list[JobResult]:
    results, stamps = [JobResult(job, "failed") for job in task.jobs], list[Stamp]()

    def is_due(outputs: Sequence[Output]) -> bool:
        rest = iter(outputs)
        of_jobs = [list(islice(rest, len(each))) for each in requests]
        stamps.extend(map(Stamp, of_jobs))
        is_current = not task.force and all(stamp.is_current() for stamp in stamps)
        results[:] = (
            JobResult(job, "up to date" if is_current else "planned", as_one([output.report() for output in own]))
            for job, own in zip(task.jobs, of_jobs, strict=True)
        )
        return task.write and not is_current

    try:
        choices = [parse_outputs(job.options) for job in task.jobs]
        requests = [requests_for(own, job.out, makes_folder=True) for job, own in zip(task.jobs, choices, strict=True)]
        source, reading = task.jobs[0].source, choices[0][0].reading
        reports = pipeline.convert(source, reading, list(chain(*requests)), task.running, watch, is_due)
        if not reports[0].written:
            return results
        for stamp in stamps:
            stamp.save()
        rest = iter(reports)
        return [
            JobResult(job, "converted", as_one(list(islice(rest, len(own)))))
            for job, own in zip(task.jobs, requests, strict=True)
        ]
    except Exception as error:  # even a bug in one job must not end the others
        return [replace(result, status="failed", error=as_failure(result.job.source, error)) for result in results]
