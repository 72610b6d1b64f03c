"""Downloads the shards that a plan needs into the hub's cache, and checks them there."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Protocol, runtime_checkable

from gguf_tools.progress import Watch, among_threads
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
    done, total = dict.fromkeys(files, 0), sum(file.size for file in files)

    def advance(file: Remote, count: int) -> None:
        done[file] = max(done[file], min(count, file.size - 1))  # the last byte counts once all are stored

    def work(share: Iterator[Remote]) -> None:
        for file in share:
            file.download(partial(advance, file))

    def abort() -> None:
        for file in files:
            file.stop()

    watch.tick(0, total)
    among_threads(files, work, min(len(files), AT_ONCE), lambda: watch.tick(sum(done.values()), total), abort)
    watch.tick(total, total)
