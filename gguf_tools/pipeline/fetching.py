"""Downloads the shards that a plan needs into the hub's cache."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol, runtime_checkable

from gguf_tools.errors import CancelledError
from gguf_tools.output import Watch
from gguf_tools.output.workers import TICK
from gguf_tools.storage import Blob

AT_ONCE = 4


@runtime_checkable
class Remote(Protocol):
    """A blob on the hub. It is known by its shape, because importing huggingface_hub is slow."""

    keep: bool
    local: Blob | None
    size: int

    def download(self, advance: Callable[[int], None]) -> None: ...


def download(files: Sequence[Remote], watch: Watch) -> None:
    """On other threads, so that this one can report progress and be interrupted."""
    queue, done = iter(files), dict.fromkeys(files, 0)
    total = sum(file.size for file in files)
    failures: list[BaseException] = []
    stopped = threading.Event()

    def advance(file: Remote, count: int) -> None:
        done[file] = max(done[file], min(count, file.size - 1))  # the last byte counts once all are stored
        if stopped.is_set():
            raise CancelledError

    def work() -> None:
        try:
            while not stopped.is_set() and (file := next(queue, None)):
                file.download(partial(advance, file))
        except BaseException as error:
            failures.append(error)
            stopped.set()

    threads = [threading.Thread(target=work, name="gguf-tools", daemon=True) for _ in files[:AT_ONCE]]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            while thread.is_alive() and not failures:
                watch.tick(sum(done.values()), total)
                thread.join(TICK)
    finally:
        stopped.set()
    if failures:
        raise failures[0]
    watch.tick(total, total)
