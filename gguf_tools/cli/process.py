"""What only a command may do: handle signals, print errors and choose an exit code."""

import atexit
import gc
import io
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from gguf_tools.errors import ConversionError, OptionError

OBJECTS_BETWEEN_COLLECTIONS = 100_000


class Interrupted(BaseException):
    """Unwinds the stack, so that partial files are removed."""

    def __init__(self, number: int) -> None:
        self.number = number


@contextmanager
def as_a_command() -> Iterator[None]:
    # Nothing here multiplies matrices, and starting BLAS's threads is a third of numpy's import.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports and large plans make many objects and no garbage: scanning them, then and at exit, frees nothing.
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    known = (getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name))
    stops = [number for number in known if signal.getsignal(number) is not signal.SIG_IGN]  # as under nohup

    def interrupt(number: int, _frame: object) -> None:
        for stop in stops:
            signal.signal(stop, signal.SIG_IGN)  # a second Ctrl-C must not cut the clean-up short
        raise Interrupted(number)

    before = {number: signal.signal(number, interrupt) for number in stops}
    try:
        yield
    except ConversionError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, OptionError) else 1)
    except Interrupted as interrupted:
        print("Stopped.", file=sys.stderr, flush=True)
        os._exit(128 + interrupted.number)  # a thread may still be compiling a kernel
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
