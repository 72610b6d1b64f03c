"""Stops work on other machines through the folder that they share: it goes on only for as long as a file is there."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from gguf_tools.output.destination import as_output_errors, make_folder
from gguf_tools.output.partial import PartialFiles


@contextmanager
def lease_beside(destination: Path) -> Iterator[Path]:
    """It is an empty partial file, so a later run clears it if this one is killed."""
    make_folder(destination.parent)
    with ExitStack() as held:
        with as_output_errors(destination):
            files = held.enter_context(PartialFiles({destination.resolve().with_name("lease"): 0}, sync=False))
        yield files.paths[0]


class Revoked(threading.Event):
    """A worker's `cancel`."""

    def __init__(self, lease: Path) -> None:
        super().__init__()
        self._lease = lease

    def is_set(self) -> bool:
        return not self._lease.exists()
