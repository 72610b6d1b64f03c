"""Runs a batch in two rounds: every job is planned, and then those that need it are written."""

import os
import threading
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from gguf_tools.batch.jobs import BatchReport, Job, JobResult
from gguf_tools.batch.processes import Processes
from gguf_tools.batch.task import Task, run_task
from gguf_tools.errors import CancelledError, OptionError, OutputError, as_failure
from gguf_tools.options import Reading, Running
from gguf_tools.output import clear_abandoned, usable_cores
from gguf_tools.output.lease import lease_beside
from gguf_tools.output.resumable import saved_bytes
from gguf_tools.parsing import parse_outputs
from gguf_tools.progress import TICK, Watch
from gguf_tools.report import Report

Group = Mapping[int, Job]  # the jobs of one task, by their numbers


@dataclass
class Batch:
    executor: Executor | None
    workers: int
    threads: int | None
    sync: bool
    resume: bool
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
                    self._write(jobs, processes)
        finally:
            for number in self.sizes:
                if self.results[number].status == "planned":
                    self._clear(self.results[number])
        return BatchReport(tuple(self.results[number] for number in range(len(jobs))))

    def _check(self, jobs: Sequence[Job]) -> None:
        if min(self.workers, 1 if self.threads is None else self.threads) < 1:
            raise OptionError("workers and threads: cannot be fewer than 1. Give more.")
        for job in jobs:
            is_job = isinstance(job, Job) and isinstance(job.options, Mapping)
            if not is_job or not all(isinstance(path, str | os.PathLike) for path in (job.source, job.out or "")):
                raise OptionError(f"jobs: has {job!r:.200}. Give Job(source, out, options), with paths or hub ids.")

    def _plan(self, jobs: Sequence[Job], processes: Processes) -> None:
        with closing(self._round([{number: job} for number, job in enumerate(jobs)], processes)) as results:
            planned = dict(results)
        owners: dict[str, int] = {}
        for number, result in sorted(planned.items()):
            for path in _paths(result):
                if (owner := owners.setdefault(os.path.realpath(path), number)) != number:
                    error = OutputError(
                        f"{path}: is also the output of {jobs[owner].called(owner)}, from {jobs[owner].source}. "
                        "Give one of them its own `out`, in a manifest."
                    )
                    result = replace(result, status="failed", error=error)
            self._record(number, result)

    def _write(self, jobs: Sequence[Job], processes: Processes) -> None:
        due = {number: result for number, result in self.results.items() if result.status == "planned"}
        self.sizes = {number: sum(report.size for report in _reports(result)) for number, result in due.items()}
        self.written = dict.fromkeys(due, 0)
        with ExitStack() as held:
            lease = None
            if due and not isinstance(self.executor, ThreadPoolExecutor | None):
                with suppress(OutputError):  # the workers may be able to write where we cannot
                    lease = held.enter_context(lease_beside(_paths(due[min(due)])[0]))
            groups = _by_source({number: jobs[number] for number in due})
            for number, result in held.enter_context(closing(self._round(groups, processes, True, lease))):
                if result.report is None:
                    self._clear(due[number])
                self.written[number] = self.sizes[number]
                self._record(number, replace(result, report=result.report or due[number].report))
        self._tick()

    def _round(
        self, groups: Sequence[Group], processes: Processes, write: bool = False, lease: Path | None = None
    ) -> Generator[tuple[int, JobResult], None, None]:
        """The results as they come."""
        at_once = min(self.workers, len(groups))
        threads = self.threads or (max(1, usable_cores() // at_once) if at_once > 1 else None)
        stop = threading.Event()

        def submit(group: Group, executor: Executor | None) -> Future[list[JobResult]]:
            task = Task(list(group.values()), write, self.force, Running(threads, self.sync, self.resume), lease)
            watch = Watch(partial(self._advance, group), stop)
            if isinstance(executor, ThreadPoolExecutor):
                return executor.submit(run_task, task, watch)
            with suppress(BrokenExecutor):
                if executor is not None:
                    return executor.submit(run_task, task)
            return processes.submit(task, replace(watch, cancel=None))

        running: dict[Future[list[JobResult]], Group] = {}
        try:
            for group in groups:
                running[submit(group, self.executor)] = group
            while running:
                self._tick()
                done, _ = wait(running, TICK, FIRST_COMPLETED)
                for future in done.union(filter(Future.cancelled, running)):
                    group = running.pop(future)
                    error = CancelledError("The executor cancelled it.") if future.cancelled() else future.exception()
                    if isinstance(error, BrokenExecutor):  # a pool that fails every job when one worker dies
                        running[submit(group, None)] = group
                    elif error is None:
                        yield from zip(group, future.result(), strict=True)
                    else:
                        for number, job in group.items():
                            yield number, JobResult(job, "failed", error=as_failure(job.source, error))
        finally:
            stop.set()
            started = [future for future in running if not future.cancel()]
            if isinstance(self.executor, ThreadPoolExecutor):
                wait(started)

    def _advance(self, numbers: Iterable[int], done: int, total: int) -> None:
        """A job's last byte counts only once it has ended."""
        for number in numbers:
            self.written[number] = max(self.written[number], (self.sizes[number] - 1) * done // total)

    def _tick(self) -> None:
        if self.sizes and self.watch.progress:
            self.watch.progress(sum(self.written.values()), sum(self.sizes.values()))
        unfinished = not self.sizes or any(self.results[number].status == "planned" for number in self.sizes)
        if unfinished and self.watch.cancel and self.watch.cancel.is_set():
            raise CancelledError("The batch was cancelled. Finished outputs stay, and another run will skip them.")

    def _record(self, number: int, result: JobResult) -> None:
        if error := result.error:
            first, *others = error.args or ("",)
            named = type(error)(f"{result.job.called(number)}: {first}", *others, code=error.code)
            result = replace(result, error=named)
        result = self.results[number] = replace(result, job=result.job.without_token())
        if self.finished and result.status != "planned":
            self.finished(result)

    def _clear(self, planned: JobResult) -> None:
        """A worker that was killed could not remove its partial files, which hold their full size."""
        paths = _paths(planned)
        clear_abandoned(*paths, spare_resumable=self.resume and saved_bytes(paths[0]) > 0)


def _by_source(jobs: Mapping[int, Job]) -> list[Group]:
    """Jobs that read the same source in the same way go together."""
    sources: dict[object, list[tuple[Reading, dict[int, Job]]]] = {}
    for number, job in sorted(jobs.items()):
        reading, known = parse_outputs(job.options)[0].reading, sources.setdefault(job.source, [])
        if (group := next((group for other, group in known if other == reading), None)) is None:
            known.append((reading, group := {}))
        group[number] = job
    return sorted((group for known in sources.values() for _, group in known), key=min)


def _reports(result: JobResult) -> list[Report]:
    models = (result.report, *result.report.others) if result.report else ()
    return [report for model in models for report in (model, model.projector) if report]


def _paths(result: JobResult) -> list[Path]:
    return [path for report in _reports(result) for path in report.outputs]
