"""Python's garbage collector, which planning and compiling keep busy: they make many objects, and little garbage."""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

OBJECTS_BETWEEN_COLLECTIONS = 100_000

_lock = threading.Lock()
_users = 0
_found = 0  # the threshold, before the first of them came


@contextmanager
def rare_collections() -> Iterator[None]:
    """The threshold is the whole process's. So the first thread to come raises it, and the last to go sets it back,
    unless the program has chosen another meanwhile."""
    global _users, _found
    with _lock:
        if not _users:
            _found = gc.get_threshold()[0]
            gc.set_threshold(_raised(_found))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users and gc.get_threshold()[0] == _raised(_found):
                gc.set_threshold(_found)


def _raised(threshold: int) -> int:
    return threshold and max(threshold, OBJECTS_BETWEEN_COLLECTIONS)  # 0 means never


@contextmanager
def no_collections() -> Iterator[None]:
    """For compiling, which makes a million objects that mostly stay. They then count as old, and are seldom scanned."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # what a program has frozen stays so
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()
