"""What only a command may do: handle signals, print errors and choose an exit code."""

import atexit
import gc
import io
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gguf_tools.collector import OBJECTS_BETWEEN_COLLECTIONS
from gguf_tools.errors import ConversionError, OptionError, OutputError


class Interrupted(BaseException):
    """Unwinds the stack, so that partial files are removed."""

    def __init__(self, number: int) -> None:
        self.number = number


class _Forgiving(io.FileIO):
    """A full disk or a closed pipe behind a standard stream must not end the work midway."""

    failure: OSError | None = None

    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            self.failure = error
            return len(data)


def _guard_standard_streams() -> _Forgiving | None:
    """Returns what lies behind stdout, unless a program that calls the command has replaced that."""
    # Or the output file would get a closed stream's number, and with it whatever a library prints.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(spare, True)
    os.close(spare)
    files = {}
    for number, name in (1, "stdout"), (2, "stderr"):
        if (stream := getattr(sys, name)) is getattr(sys, f"__{name}__"):
            if stream and stream.isatty():  # which cannot fill up, and on Windows is no file
                stream.reconfigure(errors="backslashreplace")
                continue
            files[name] = _Forgiving(number, "w", closefd=False)
            text = io.TextIOWrapper(
                io.BufferedWriter(files[name]), stream and stream.encoding, "backslashreplace", line_buffering=True
            )
            setattr(sys, name, text)
    return files.get("stdout")


@contextmanager
def as_a_command() -> Iterator[None]:
    # Nothing here multiplies matrices, and starting BLAS's threads is a third of numpy's import.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports and large plans make many objects and no garbage: scanning them, then and at exit, frees nothing.
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    output = _guard_standard_streams()
    known = (getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name))
    stops = [number for number in known if signal.getsignal(number) is not signal.SIG_IGN]  # as under nohup

    def interrupt(number: int, _frame: object) -> None:
        for stop in stops:
            signal.signal(stop, signal.SIG_IGN)  # a second Ctrl-C must not cut the clean-up short
        raise Interrupted(number)

    before = {number: signal.signal(number, interrupt) for number in stops}
    try:
        try:
            yield
        finally:
            sys.stdout.flush()
            if output and output.failure:
                cause = output.failure.strerror
                raise OutputError(f"stdout: cannot be written ({cause}). Any file that was finished stays as it is.")
    except ConversionError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, OptionError) else 1)
    except Interrupted as interrupted:
        print("Stopped.", file=sys.stderr, flush=True)
        os._exit(128 + interrupted.number)  # a thread may still be compiling a kernel
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
