"""Makes the chunks on threads, and hands each to its place."""

import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from itertools import islice

import numpy as np

from gguf_tools.errors import ConversionError
from gguf_tools.gguf_file import padded
from gguf_tools.output.chunks import Chunk, chunks
from gguf_tools.output.layout import Layout
from gguf_tools.output.losses import Losses, check_losses
from gguf_tools.output.partial import Write
from gguf_tools.output.render import render
from gguf_tools.output.tally import Tally, Written
from gguf_tools.progress import Watch, on_threads
from gguf_tools.storage import Reader

Sink = Callable[[int], AbstractContextManager[Write]]  # gives a thread its own way to write a file


class Work:
    def __init__(self, layouts: Sequence[Layout], sink: Sink, measures: bool, tally: Tally | None = None) -> None:
        """`tally` is what an earlier run has done."""
        self._layouts, self._sink, self._measures = layouts, sink, measures
        self._tally = tally or Tally.empty(len(layouts))
        self._chunks = islice(enumerate(chunks(layouts)), self._tally.chunks, None)
        self._done = sum(self._tally.sizes) + sum(len(layout.header) for layout in layouts)
        self._lock = threading.Lock()
        self._early: dict[int, list[Written]] = {}  # by the chunk's number, as is the next
        self._refusals: dict[int, ConversionError] = {}

    def run(self, threads: int, watch: Watch, poll: Callable[[], None] = lambda: None) -> list[Losses]:
        size = sum(layout.size for layout in self._layouts)

        def report() -> None:
            if self._done < size:
                watch.tick(self._done, size)
                poll()

        report()
        try:
            on_threads(self._work, threads, report)
        except ConversionError as error:  # the first in the file, so that the message does not depend on the threads
            raise self._refusals[min(self._refusals)] if self._refusals else error from error.__cause__
        for layout, losses in zip(self._layouts, self._tally.losses, strict=True):
            check_losses(layout.tensors, losses)
        watch.tick(size, size)
        return self._tally.losses

    def tally(self) -> Tally:
        with self._lock:
            return self._tally.copy()

    def _work(self, stop: threading.Event) -> None:
        writers: dict[int, Write] = {}
        # What overflows becomes infinite, which the encoders report.
        with Reader() as reader, ExitStack() as opened, np.errstate(all="ignore"):
            while not stop.is_set() and (task := self._next()):
                number, chunk = task
                files = {place.file for form in chunk.forms for place in form.places}
                if not files <= writers.keys():  # a split may have more files than a process may open
                    opened.close()
                    writers = {file: opened.enter_context(self._sink(file)) for file in files}
                try:
                    with reader.frame():
                        self._count(number, self._write(chunk, reader, writers))
                except ConversionError as error:
                    self._refusals[number] = error
                    raise

    def _write(self, chunk: Chunk, reader: Reader, writers: dict[int, Write]) -> list[Written]:
        written = []
        for (tensor, places), (data, loss) in zip(chunk.forms, render(chunk, reader, self._measures), strict=True):
            start = tensor.type.bytes_for(chunk.before)
            end = start + data.nbytes
            padding = padded(end) - end if chunk.is_last else 0
            for file, offset in places:
                writers[file](offset + start, data.data.cast("B"))
                if padding:
                    writers[file](offset + end, memoryview(bytes(padding)))
                written.append(Written(file, tensor.name, data.nbytes + padding, loss))
        return written

    def _next(self) -> tuple[int, Chunk] | None:
        with self._lock:
            return next(self._chunks, None)

    def _count(self, number: int, written: list[Written]) -> None:
        with self._lock:
            self._done += sum(each.size for each in written)
            self._early[number] = written
            while self._tally.chunks in self._early:
                self._tally.add(self._early.pop(self._tally.chunks))
