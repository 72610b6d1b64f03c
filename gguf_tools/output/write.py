"""Writes a model's files, with their chunks made on threads: all of the files, or none."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

import numpy as np

from gguf_tools.errors import ConversionError
from gguf_tools.gguf_file import MAGIC
from gguf_tools.output.destination import unwritable
from gguf_tools.output.layout import Chunk, Layout
from gguf_tools.output.partial import PartialFiles, Write
from gguf_tools.output.render import render, reported_errors
from gguf_tools.planning import PlannedTensor
from gguf_tools.progress import Watch, on_threads
from gguf_tools.storage import Blob, Reader
from gguf_tools.weights import Loss

Sink = Callable[[], AbstractContextManager[Write]]  # gives each thread its own way to write


def write_files(
    layouts: Mapping[Path, Layout], sources: Iterable[Blob], threads: int, sync: bool, watch: Watch
) -> dict[str, float]:
    """Returns the NMSE of each tensor for which it was measured."""
    errors: dict[str, float] = {}
    done, total = 0, sum(layout.size for layout in layouts.values())
    try:
        with PartialFiles({path: layout.size for path, layout in layouts.items()}, sync) as files:
            for index, layout in enumerate(layouts.values()):
                errors |= write_tensors(layout, partial(files.writer, index), threads, watch.part(done, total))
                done += layout.size
                files.put(index, len(MAGIC), memoryview(layout.header)[len(MAGIC) :])
            for source in sources:
                source.check_unchanged()
            # The magic comes last, so that whatever a crash leaves does not pass for a GGUF file.
            for index in reversed(range(len(layouts))):
                files.put(index, 0, MAGIC)
            watch.check()
            files.commit()
    except OSError as error:
        raise unwritable(next(iter(layouts)), error) from error
    return errors


def write_text(path: Path, text: str) -> None:
    data = text.encode()
    try:
        with PartialFiles({path: len(data)}, sync=False) as files:
            files.put(0, 0, data)
            files.commit()
    except OSError as error:
        raise unwritable(path, error) from error


def write_tensors(layout: Layout, sink: Sink, threads: int, watch: Watch) -> dict[str, float]:
    """Returns the NMSE of each tensor for which it was measured."""
    work = _Work(layout.chunks(), sink, len(layout.header))

    def report() -> None:
        if work.done < layout.size:
            watch.tick(work.done, layout.size)

    report()
    try:
        on_threads(work.run, threads, report)
    except ConversionError as error:  # the first in the file, so that the message does not depend on the threads
        raise work.refusals[min(work.refusals)] if work.refusals else error from error.__cause__
    # In a fixed order, so that the sums are always the same.
    losses = (work.losses[offset] for offset in sorted(work.losses))
    errors = reported_errors((tensor, loss) for tensor, loss in losses if tensor.name not in work.unmeasured)
    watch.tick(layout.size, layout.size)
    return errors


class _Work:
    def __init__(self, chunks: Iterator[Chunk], sink: Sink, done: int) -> None:
        self.chunks, self.sink, self.done = chunks, sink, done
        self.lock = threading.Lock()
        self.refusals: dict[int, ConversionError] = {}  # by offset, as is the next
        self.losses: dict[int, tuple[PlannedTensor, Loss]] = {}
        self.unmeasured: set[str] = set()

    def run(self, stop: threading.Event) -> None:
        written = 0
        # What overflows becomes infinite, which the encoders report.
        with Reader() as reader, self.sink() as write, np.errstate(all="ignore"):
            while not stop.is_set() and (chunk := self._next(written)):
                try:
                    written = self._write(chunk, reader, write)
                except ConversionError as error:
                    self.refusals[chunk.offset] = error
                    raise

    def _write(self, chunk: Chunk, reader: Reader, write: Write) -> int:
        with reader.frame():
            data, loss = render(chunk, reader)
            write(chunk.offset, data.data.cast("B"))
        if chunk.padding:
            write(chunk.offset + data.nbytes, memoryview(bytes(chunk.padding)))
        if loss:
            self.losses[chunk.offset] = chunk.tensor, loss
        else:
            self.unmeasured.add(chunk.tensor.name)
        return data.nbytes + chunk.padding

    def _next(self, written: int) -> Chunk | None:
        with self.lock:
            self.done += written
            return next(self.chunks, None)
