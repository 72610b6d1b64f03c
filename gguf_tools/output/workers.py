"""Runs chunks on threads, while the calling thread reports progress and stays free to be interrupted."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from gguf_tools.errors import CancelledError
from gguf_tools.output.layout import Chunk, Layout
from gguf_tools.output.render import render
from gguf_tools.storage import Reader
from gguf_tools.weights import Loss

T = TypeVar("T")
Write = Callable[[int, memoryview], None]  # at an offset
Sink = Callable[[], AbstractContextManager[Write]]  # gives each thread its own way to write

TICK = 0.1  # seconds between reports
PATIENCE = 0.4  # for a thread to stop; one that is compiling a kernel cannot


@dataclass(frozen=True)
class Watch:
    progress: Callable[[int, int], None] | None = None
    cancel: threading.Event | None = None

    def tick(self, done: int, total: int) -> None:
        if self.progress:
            self.progress(done, total)
        self.check()

    def part(self, before: int, total: int) -> "Watch":
        """For one stage of a longer task, which follows `before` of its `total` bytes."""
        progress = self.progress
        return Watch(progress and (lambda done, _: progress(before + done, total)), self.cancel)

    def check(self) -> None:
        if self.cancel and self.cancel.is_set():
            raise CancelledError("The conversion was cancelled. Nothing was written.")

    def wait_for(self, read: Callable[[], T]) -> T:
        """For a step that only reads, and may wait on a network. When cancelled, it is left to end by itself."""
        if self.cancel is None:
            return read()
        self.check()
        future: Future[T] = Future()

        def run() -> None:
            try:
                future.set_result(read())
            except BaseException as error:
                future.set_exception(error)

        thread = threading.Thread(target=run, name="gguf-tools", daemon=True)
        thread.start()
        while thread.is_alive():
            thread.join(TICK)
            self.check()
        return future.result()


def write_tensors(layout: Layout, sink: Sink, threads: int, watch: Watch) -> dict[str, float]:
    """Returns the NMSE of each tensor for which it was measured."""
    work = _Work(layout.chunks(), sink, len(layout.header))
    watch.tick(work.done, layout.size)
    workers = []
    try:
        for _ in range(threads):
            worker = threading.Thread(target=work.run, name="gguf-tools", daemon=True)
            worker.start()
            workers.append(worker)
        for worker in workers:
            while worker.is_alive() and not work.failures:
                worker.join(TICK)
                if work.done < layout.size:
                    watch.tick(work.done, layout.size)
    finally:
        work.stopped = True
        deadline = time.monotonic() + PATIENCE
        for worker in workers:
            worker.join(max(0, deadline - time.monotonic()))
    if work.failures:
        raise work.failures[min(work.failures)]
    watch.tick(layout.size, layout.size)

    totals: dict[str, Loss] = {}
    for _, name, loss in sorted(work.losses):  # in a fixed order, so that the sums are always the same
        totals[name] = loss.plus(totals.get(name, Loss(0, 0)))
    return {name: loss.error / loss.energy if loss.energy else 0.0 for name, loss in totals.items()}


class _Work:
    def __init__(self, chunks: Iterator[Chunk], sink: Sink, done: int) -> None:
        self.chunks, self.sink, self.done = chunks, sink, done
        self.lock = threading.Lock()
        self.stopped = False
        self.failures: dict[int, BaseException] = {}  # by offset
        self.losses: list[tuple[int, str, Loss]] = []

    def run(self) -> None:
        offset = written = 0
        try:
            # What overflows becomes infinite, which the encoders report.
            with Reader() as reader, self.sink() as write, np.errstate(all="ignore"):
                while chunk := self._next(written):
                    offset = chunk.offset
                    with reader.frame():
                        data, loss = render(chunk, reader)
                        write(offset, data.data.cast("B"))
                    if chunk.padding:
                        write(offset + data.nbytes, memoryview(bytes(chunk.padding)))
                    if loss:
                        self.losses.append((offset, chunk.tensor.name, loss))
                    written = data.nbytes + chunk.padding
        except BaseException as error:
            self.failures[offset] = error
            self.stopped = True

    def _next(self, written: int) -> Chunk | None:
        with self.lock:
            self.done += written
            return None if self.stopped else next(self.chunks, None)
