"""One thread's open files and reusable memory."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from math import prod
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gguf_tools.errors import SourceError
from gguf_tools.storage.blobs import Blob, Stream, unreadable

Array = NDArray[Any]

CACHE_LINE = 64
REQUESTS_AT_ONCE = 16


def is_remote(blob: Blob) -> bool:
    """Whether each read of it is a request over a network."""
    return getattr(blob, "is_remote", False)


class Reader:
    """Each thread seeks in files of its own, so nothing needs `pread`, which Windows lacks."""

    MOST_OPEN = 2  # a weight and its scales; with many threads, more would exhaust the descriptors

    def __init__(self) -> None:
        self._streams: dict[Blob, Stream] = {}
        self._memory = np.empty(0, np.uint8)
        self._used = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while self._streams:
            self._streams.popitem()[1].close()

    def array(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        """Uninitialized memory, valid until the enclosing `frame` ends."""
        size = prod(shape) * np.dtype(dtype).itemsize
        start = self._used
        self._used += size + -size % CACHE_LINE
        if self._used > len(self._memory):
            # Arrays handed out earlier keep the old memory alive for as long as they need it.
            memory = np.empty(self._used * 5 // 4 + CACHE_LINE, np.uint8)
            self._memory = memory[-memory.ctypes.data % CACHE_LINE :]
        return np.ndarray(shape, dtype, self._memory, start)

    @contextmanager
    def frame(self) -> Iterator[None]:
        """Frees, at its end, the arrays made inside it. Reused memory stays in cache and causes no page faults."""
        used = self._used
        try:
            yield
        finally:
            self._used = used

    def read(self, blob: Blob, offset: int, size: int) -> bytearray:
        data = bytearray(size)
        self.fill(blob, offset, memoryview(data))
        return data

    def read_many(self, spans: Iterable[tuple[Blob, int, int]]) -> Iterator[bytearray]:
        """In order. Requests are made side by side, since a small one is all waiting."""
        waiting: deque[Callable[[], bytearray]] = deque()
        for span in spans:
            waiting.append(_begin_reading(*span) if is_remote(span[0]) else partial(self.read, *span))
            if len(waiting) == REQUESTS_AT_ONCE:
                yield waiting.popleft()()
        yield from (finish() for finish in waiting)

    def fill(self, blob: Blob, offset: int, buffer: memoryview) -> None:
        if not buffer.nbytes:
            return
        rest = buffer.cast("B")
        try:
            stream = self._stream(blob)
            stream.seek(offset)
            while rest:
                count = stream.readinto(rest)
                if not count:
                    raise SourceError(
                        f"{blob.label}: shrank while it was being read. Convert again once it is complete.",
                        code="changed",
                    )
                rest = rest[count:]
        except OSError as error:
            raise unreadable(blob, error) from error

    def _stream(self, blob: Blob) -> Stream:
        stream = self._streams.pop(blob, None)
        if stream is None:
            if len(self._streams) == self.MOST_OPEN:
                self._streams.pop(next(iter(self._streams))).close()
            stream = blob.open()
        self._streams[blob] = stream
        return stream


def _begin_reading(blob: Blob, offset: int, size: int) -> Callable[[], bytearray]:
    """On a daemon thread: an executor's would keep the process alive for as long as the hub stalls."""
    future: Future[bytearray] = Future()

    def read() -> None:
        try:
            with Reader() as reader:
                future.set_result(reader.read(blob, offset, size))
        except BaseException as error:
            future.set_exception(error)

    try:
        threading.Thread(target=read, name="gguf-tools", daemon=True).start()
    except RuntimeError:  # the process may have no more
        read()
    return future.result
