"""Work runs on other threads, so that the calling one can report progress and stays free to be interrupted."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar, TypeVarTuple

from gguf_tools.errors import CancelledError

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

TICK = 0.1  # seconds between reports
PATIENCE = 0.4  # for a thread to stop; one that is compiling a kernel cannot


@dataclass(frozen=True)
class Watch:
    progress: Callable[[int, int], None] | None = None
    cancel: threading.Event | None = None
    # Gives each named stage a progress of its own, in place of one for the whole.
    display: Callable[[str], AbstractContextManager[Callable[[int, int], None]]] | None = None
    tell: Callable[[str], None] = lambda _: None  # what should not wait for the report

    def tick(self, done: int, total: int) -> None:
        if self.progress:
            self.progress(done, total)
        self.check()

    def part(self, before: int, total: int) -> "Watch":
        """For one stage of a longer task, which follows `before` of its `total` bytes."""
        progress = self.progress
        return Watch(progress and (lambda done, _: progress(before + done, total)), self.cancel, tell=self.tell)

    @contextmanager
    def stage(self, verb: str, before: int, total: int) -> Iterator["Watch"]:
        with self.display(verb) if self.display else nullcontext() as progress:
            yield Watch(progress, self.cancel, tell=self.tell) if progress else self.part(before, total)

    def check(self) -> None:
        if self.cancel and self.cancel.is_set():
            raise CancelledError("The conversion was cancelled. Nothing was written.")

    def wait_for(self, read: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        """For a step that only reads, and may wait on a network. When cancelled, it is left to end by itself."""
        if self.cancel is None:
            return read(*arguments)
        self.check()
        results: list[T] = []
        on_threads(lambda _: results.append(read(*arguments)), 1, self.check)
        self.check()
        return results[0]


def on_threads(
    work: Callable[[threading.Event], None],
    count: int,
    poll: Callable[[], None],
    abort: Callable[[], None] = lambda: None,
) -> None:
    """Runs `work` so many times at once, and `poll` meanwhile. If either raises, the event asks the others to stop,
    and `abort` frees those that are waiting.

    Where the system grants fewer threads, those must do; if it grants none, this one does the work.
    """
    stop = threading.Event()
    failures: list[BaseException] = []
    threads: list[threading.Thread] = []

    def run() -> None:
        try:
            work(stop)
        except BaseException as error:
            failures.append(error)
            stop.set()

    try:
        with suppress(RuntimeError):
            for _ in range(count):
                thread = threading.Thread(target=run, name="gguf-tools", daemon=True)
                thread.start()
                threads.append(thread)
        if count and not threads:
            work(stop)
        for thread in threads:
            while thread.is_alive() and not failures:
                thread.join(TICK)
                poll()
        if failures:
            raise failures[0]
    except BaseException:
        stop.set()
        abort()
        deadline = time.monotonic() + PATIENCE
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))
        raise


def among_threads(
    items: Iterable[T],
    work: Callable[[Iterator[T]], None],
    count: int,
    poll: Callable[[], None],
    abort: Callable[[], None] = lambda: None,
) -> None:
    """The same, where each thread takes the next item until none is left, or it is asked to stop."""
    queue, lock = iter(items), threading.Lock()

    def share(stop: threading.Event) -> Iterator[T]:
        while not stop.is_set():
            with lock:
                taken = list(islice(queue, 1))
            if not taken:
                return
            yield taken[0]

    on_threads(lambda stop: work(share(stop)), count, poll, abort)
