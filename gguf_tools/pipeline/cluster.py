"""One conversion on an executor's workers. Each plans it again and fills one part's files; the caller commits all."""

import os
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from gguf_tools.errors import CancelledError, ConversionError, OutputError, as_failure
from gguf_tools.options import InMemory, Part, PathLike, Reading, Running, anchored
from gguf_tools.output import clear_abandoned
from gguf_tools.output.destination import as_output_errors, check_room
from gguf_tools.output.lease import Revoked, lease_beside
from gguf_tools.output.partial import PartialFiles
from gguf_tools.output.resumable import ResumableFiles, saved_bytes
from gguf_tools.output.write import seal
from gguf_tools.pipeline.fingerprints import fingerprint, marked
from gguf_tools.pipeline.outputs import Outcome, Output, all_files
from gguf_tools.pipeline.parts import deal, share_of
from gguf_tools.pipeline.placing import Request
from gguf_tools.pipeline.preparation import plan_outputs
from gguf_tools.pipeline.writing import fetched, filled, still_missing, threads_for
from gguf_tools.progress import TICK, Watch
from gguf_tools.report import Report

PAUSES = 0, 1, 10, 60  # in seconds, before each attempt at a part
PATIENCE = 5  # for workers to stop
PROGRESS_SECONDS = 1  # between looks at the workers' records


class Filled(NamedTuple):
    paths: list[Path]  # of the partial files
    outcome: Outcome


@dataclass(frozen=True)
class Task:
    source: PathLike
    reading: Reading
    requests: Sequence[Request]
    running: Running  # with the part
    fingerprints: Sequence[str]
    lease: Path
    attempt: int = 0


def write_elsewhere(
    source: PathLike | InMemory, requests: Sequence[Request], outputs: Sequence[Output], running: Running, watch: Watch
) -> list[Report]:
    assert not isinstance(source, InMemory)
    files = all_files(outputs)
    shares = deal(files, running.parts or min(len(files), _slots(running.executor) or len(files)))
    sizes = {path: files[path].size for share in shares for path in share}
    fingerprints = [watch.wait_for(fingerprint, output) for output in outputs]
    source = os.path.abspath(source) if isinstance(source, os.PathLike) or os.path.exists(source) else source
    requests = [replace(each, writing=anchored(each.writing), out=_absolute(each.out)) for each in requests]

    with ExitStack() as clean_up, as_output_errors(first := next(iter(files))):
        clear_abandoned(*files, spare_resumable=running.resume)
        if not running.resume:
            clean_up.callback(clear_abandoned, *files)
        with _Crew(running.executor) as crew, lease_beside(first) as lease:
            check_room(still_missing({path: sizes[path] for path in share} for share in shares))
            for number in range(1, len(shares) + 1):
                own = Running(running.threads, running.sync, running.resume, Part(number, len(shares)))
                crew.submit(Task(source, anchored(outputs[0].reading), requests, own, fingerprints, lease))
            with watch.stage("Writing", 0, total := sum(sizes.values())) as stage:
                for done in _progress(crew, shares):
                    stage.tick(min(done, total - 1), total)
                stage.tick(total, total)
        results = [crew.results[number] for number in sorted(crew.results)]
        outputs = [output.widened(threads_for(outputs, running), watch) for output in outputs]
        partial = dict(zip(sizes, (path for result in results for path in result.paths), strict=True))
        whole = PartialFiles({path: sizes[path] for path in files}, running.sync)
        whole.paths = [partial[path] for path in files]
        seal(whole, watch)
        clear_abandoned(*files)

    outcome = Outcome()
    for share, (_, found) in zip(shares, results, strict=True):  # under the paths that the caller gave
        losses = dict[Path | None, Any](zip(share, found.losses.values(), strict=True))
        outcome = outcome.plus(Outcome(losses, dict(zip(share, found.resumed.values(), strict=False)), found.notes))
    return [output.report(outcome) for output in outputs]


def fill_part(task: Task) -> Filled | ConversionError:
    """What a worker runs. An error is returned, because executors log what is raised, with the task's arguments."""
    assert task.running.part
    watch, running, share = Watch(cancel=Revoked(task.lease)), replace(task.running, resume=True), list[Output]()
    try:
        if not task.lease.exists():
            raise OutputError(f"{task.lease.parent}: is not shared with the workers. Write to a folder that is.")
        for _ in range(round(PAUSES[task.attempt] / TICK)):
            watch.check()
            time.sleep(TICK)
        outputs = plan_outputs(task.source, task.reading, task.requests, replace(running, part=None), watch)
        if list(map(fingerprint, outputs)) != task.fingerprints:
            raise OutputError(
                f"{task.source}: is not the same on a worker, or that has another version of gguf-tools. "
                "Name a revision, and install one version everywhere.",
                code="parts_differ",
            )
        share, _ = fetched(share_of(list(map(marked, outputs, task.fingerprints)), task.running.part), running, watch)
        with filled(share, running, watch) as (files, outcome):
            assert isinstance(files, ResumableFiles)
            return Filled(files.hand_over(), outcome)
    except Exception as error:
        if isinstance(error, CancelledError) and not task.running.resume:
            clear_abandoned(*all_files(share))
        return as_failure(task.source, error)


class _Crew:
    """The parts that are under way. One that is lost, or fails for a passing reason, is submitted again."""

    def __init__(self, executor: Any) -> None:
        self.executor: Executor = executor.get_executor(pure=False) if hasattr(executor, "get_executor") else executor
        self.running: dict[Future[Filled | ConversionError], Task] = {}
        self.results: dict[Part, Filled] = {}
        self._here = ThreadPoolExecutor(1, "gguf-tools")

    def __enter__(self) -> "_Crew":
        return self

    def __exit__(self, *_: object) -> None:
        """The lease has ended by now, so every part stops by itself."""
        for future in wait(self.running, PATIENCE).not_done:
            future.cancel()
        self._here.shutdown(wait=False)

    def submit(self, task: Task) -> None:
        with suppress(BrokenExecutor):  # a pool that takes no more work once a worker has died
            self.running[self.executor.submit(fill_part, task)] = task
            return
        self.running[self._here.submit(fill_part, task)] = task

    def collect(self) -> None:
        done, _ = wait(self.running, TICK, FIRST_COMPLETED)
        for future in done.union(filter(Future.cancelled, self.running)):
            task = self.running.pop(future)
            assert task.running.part
            result = _lost(task) if future.cancelled() or future.exception() else future.result()
            if isinstance(result, Filled):
                self.results[task.running.part] = result
            elif result.retryable and task.attempt + 1 < len(PAUSES):
                self.submit(replace(task, attempt=task.attempt + 1))
            else:
                raise result


def _progress(crew: _Crew, shares: Sequence[Sequence[Path]]) -> Iterator[int]:
    """The bytes that the workers' records vouch for, until every part is filled."""
    done, due = 0, 0.0
    while crew.running:
        if time.monotonic() >= due:
            done, due = max(done, sum(saved_bytes(share[0]) for share in shares)), time.monotonic() + PROGRESS_SECONDS
        yield done
        crew.collect()


def _lost(task: Task) -> ConversionError:
    return ConversionError(
        f"{task.source}: lost the worker of part {task.running.part} {len(PAUSES)} times. "
        "Check the workers' memory and logs, and that each has gguf-tools.",
        code="worker_lost",
    )


def _slots(executor: Any) -> int:
    """How many tasks a Dask client runs at once. Other executors do not say."""
    return sum(executor.nthreads().values()) if hasattr(executor, "nthreads") else 0


def _absolute(out: Any) -> str:
    """A final slash stays: it says that this is a folder."""
    return os.path.join(os.getcwd(), out or "")
