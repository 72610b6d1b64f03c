"""Writes to a stream that cannot seek. Threads still make chunks side by side, and take turns to hand them over."""

import io
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from gguf_tools.errors import OutputError
from gguf_tools.options import Writable
from gguf_tools.output.layout import Layout
from gguf_tools.output.losses import Losses
from gguf_tools.output.partial import Write
from gguf_tools.output.work import Work
from gguf_tools.progress import Watch
from gguf_tools.storage import Blob


def write_stream(layout: Layout, stream: Writable, sources: Iterable[Blob], threads: int, watch: Watch) -> Losses:
    """The last byte waits until all is known to be well, so a stream of the promised size is a sound file."""
    turns = _Turns(stream, layout.size)
    watch.tick(0, layout.size)
    try:
        turns.write(0, memoryview(layout.header))
        (losses,) = Work([layout], turns.writer, measures=False).run(threads, watch)
    finally:
        turns.close()
    for source in sources:
        source.check_unchanged()
    _send(stream, turns.last_byte)
    return losses


class _Turns:
    def __init__(self, stream: Writable, size: int) -> None:
        self.stream, self.size = stream, size
        self.position = 0
        self.last_byte = b""
        self.closed = False
        self.moved = threading.Condition()

    @contextmanager
    def writer(self, _file: int) -> Iterator[Write]:
        try:
            yield self.write
        except BaseException:
            self.close()  # the others would wait for this thread's chunk for ever
            raise

    def write(self, offset: int, data: memoryview) -> None:
        end = offset + len(data)
        with self.moved:
            self.moved.wait_for(lambda: self.closed or self.position == offset)
            if self.closed:
                return
            if end == self.size:
                data, self.last_byte = data[:-1], bytes(data[-1:])
            _send(self.stream, bytes(data))  # a copy, because the stream may keep it
            self.position = end
            self.moved.notify_all()

    def close(self) -> None:
        """After this, no thread touches the stream."""
        with self.moved:
            self.closed = True
            self.moved.notify_all()


def _send(stream: Writable, data: bytes) -> None:
    try:
        while data:
            count = stream.write(data)
            if count == 0 or (count is None and isinstance(stream, io.RawIOBase)):
                raise BlockingIOError("it takes no more bytes")
            data = data[count:] if type(count) is int else b""
    except (OSError, ValueError) as error:
        raise OutputError(f"The output stream: cannot be written ({error}). Discard what it received.") from error
