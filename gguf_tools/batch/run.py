"""Runs a batch in two rounds: every job is planned, and then those that need it are written."""

import os
import threading
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, ThreadPoolExecutor, wait
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from gguf_tools.batch.jobs import BatchReport, Job, JobResult
from gguf_tools.batch.processes import Processes
from gguf_tools.batch.task import Task, as_failure, run_task
from gguf_tools.errors import CancelledError, OptionError, OutputError
from gguf_tools.options import Running
from gguf_tools.output import clear_abandoned, usable_cores
from gguf_tools.progress import TICK, Watch


@dataclass
class Batch:
    executor: Executor | None
    workers: int
    threads: int | None
    sync: bool
    force: bool
    watch: Watch
    finished: Callable[[JobResult], None] | None

    results: dict[int, JobResult] = field(default_factory=dict)  # by the job's number, as are the next two
    sizes: dict[int, int] = field(default_factory=dict)  # of what is to be written
    written: dict[int, int] = field(default_factory=dict)

    def run(self, jobs: Sequence[Job], dry_run: bool) -> BatchReport:
        self._check(jobs)
        try:
            with Processes(self.workers) as processes:
                self._plan(jobs, processes)
                if not dry_run:
                    self._write(processes)
        finally:
            # A worker that was killed could not remove its partial files, which hold their full size.
            for number in self.sizes:
                if self.results[number].status == "planned":
                    _clear(self.results[number])
        return BatchReport(tuple(self.results[number] for number in range(len(jobs))))

    def _check(self, jobs: Sequence[Job]) -> None:
        if min(self.workers, 1 if self.threads is None else self.threads) < 1:
            raise OptionError("workers and threads: cannot be fewer than 1. Give more.")
        for job in jobs:
            if not isinstance(job, Job) or not all(
                isinstance(p, str | os.PathLike) for p in (job.source, job.out or "")
            ):
                raise OptionError(f"jobs: has {job!r:.200}. Give Job(source, out, options), with paths or hub ids.")

    def _plan(self, jobs: Sequence[Job], processes: Processes) -> None:
        with closing(self._round(dict(enumerate(jobs)), processes, write=False)) as results:
            planned = dict(results)
        owners: dict[str, int] = {}
        for number, result in sorted(planned.items()):
            for path in _paths(result):
                if (owner := owners.setdefault(os.path.realpath(path), number)) != number:
                    error = OutputError(
                        f"{path}: is also the output of job {owner + 1} ({jobs[owner].source}). "
                        "Give one of them its own `out`, in a manifest."
                    )
                    result = replace(result, status="failed", error=error)
            self._record(number, result)

    def _write(self, processes: Processes) -> None:
        due = {number: result for number, result in self.results.items() if result.status == "planned"}
        self.sizes = {number: result.report.size for number, result in due.items() if result.report}
        self.written = dict.fromkeys(due, 0)
        with closing(self._round({number: due[number].job for number in due}, processes, write=True)) as results:
            for number, result in results:
                if result.report is None:
                    _clear(due[number])
                self.written[number] = self.sizes[number]
                self._record(number, replace(result, report=result.report or due[number].report))
        self._tick()

    def _round(
        self, jobs: Mapping[int, Job], processes: Processes, write: bool
    ) -> Generator[tuple[int, JobResult], None, None]:
        """The results as they come."""
        threads = self.threads or (max(1, usable_cores() // self.workers) if self.workers > 1 else None)
        stop = threading.Event()

        def submit(number: int, executor: Executor | None) -> Future[JobResult]:
            task = Task(jobs[number], write, self.force, Running(threads, self.sync))
            watch = Watch(partial(self._advance, number), stop)
            if isinstance(executor, ThreadPoolExecutor):
                return executor.submit(run_task, task, watch)
            with suppress(BrokenExecutor):
                if executor is not None:
                    return executor.submit(run_task, task)
            return processes.submit(task, replace(watch, cancel=None))

        running: dict[Future[JobResult], int] = {}
        try:
            for number in jobs:
                running[submit(number, self.executor)] = number
            while running:
                self._tick()
                done, _ = wait(running, TICK, FIRST_COMPLETED)
                for future in done.union(filter(Future.cancelled, running)):
                    number = running.pop(future)
                    error = CancelledError("The executor cancelled it.") if future.cancelled() else future.exception()
                    if isinstance(error, BrokenExecutor):  # a pool that fails every job when one worker dies
                        running[submit(number, None)] = number
                    elif error is None:
                        yield number, future.result()
                    else:
                        yield number, JobResult(jobs[number], "failed", error=as_failure(jobs[number], error))
        finally:
            stop.set()
            started = [future for future in running if not future.cancel()]
            if isinstance(self.executor, ThreadPoolExecutor):
                wait(started)

    def _advance(self, number: int, done: int, total: int) -> None:
        """A job's last byte counts only once it has ended."""
        self.written[number] = max(self.written[number], (self.sizes[number] - 1) * done // total)

    def _tick(self) -> None:
        if self.sizes and self.watch.progress:
            self.watch.progress(sum(self.written.values()), sum(self.sizes.values()))
        unfinished = not self.sizes or any(self.results[number].status == "planned" for number in self.sizes)
        if unfinished and self.watch.cancel and self.watch.cancel.is_set():
            raise CancelledError("The batch was cancelled. Finished outputs stay, and another run will skip them.")

    def _record(self, number: int, result: JobResult) -> None:
        self.results[number] = result
        if self.finished and result.status != "planned":
            self.finished(result)


def _clear(planned: JobResult) -> None:
    if planned.report:
        clear_abandoned(*_paths(planned))


def _paths(result: JobResult) -> list[Path]:
    reports = result.report, result.report and result.report.projector
    return [path for report in reports if report for path in report.outputs]
