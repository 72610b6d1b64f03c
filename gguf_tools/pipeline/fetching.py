"""Downloads the shards that a plan needs into the hub's cache, and checks them there."""

import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol, runtime_checkable

from gguf_tools.output import Watch
from gguf_tools.output.workers import PATIENCE, TICK
from gguf_tools.storage import Blob

AT_ONCE = 4


@runtime_checkable
class Remote(Protocol):
    """A blob on the hub. It is known by its shape, because importing huggingface_hub is slow."""

    keep: bool  # it is in the cache, or is to go there
    cached: Blob | None
    local: Blob | None  # once it is checked
    size: int

    def download(self, advance: Callable[[int], None]) -> object: ...

    def stop(self) -> None:
        """Ends its download, from another thread."""


def download(files: Sequence[Remote], watch: Watch) -> None:
    """On other threads, so that this one can report progress and be interrupted."""
    queue, done = iter(files), dict.fromkeys(files, 0)
    total = sum(file.size for file in files)
    failures: list[BaseException] = []

    def advance(file: Remote, count: int) -> None:
        done[file] = max(done[file], min(count, file.size - 1))  # the last byte counts once all are stored

    def work() -> None:
        try:
            while not failures and (file := next(queue, None)):
                file.download(partial(advance, file))
        except BaseException as error:
            failures.append(error)

    threads = []
    try:
        for _ in files[:AT_ONCE]:
            thread = threading.Thread(target=work, name="gguf-tools", daemon=True)
            try:
                thread.start()
            except RuntimeError:  # the process may have no more
                break
            threads.append(thread)
        if not threads:
            work()
        for thread in threads:
            while thread.is_alive() and not failures:
                watch.tick(sum(done.values()), total)
                thread.join(TICK)
        if failures:
            raise failures[0]
    except BaseException:
        for file in files:
            file.stop()
        deadline = time.monotonic() + PATIENCE  # to remove their partial files
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))
        raise
    watch.tick(total, total)
