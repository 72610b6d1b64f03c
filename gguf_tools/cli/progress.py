"""Progress in bytes, on stderr: a bar on a terminal, and a plain line now and then in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gguf_tools.cli.text import note
from gguf_tools.errors import in_bytes

SECONDS_BETWEEN_LINES = 10


@contextmanager
def progress_display(verb: str) -> Iterator[Callable[[int, int], None]]:
    if not sys.stderr.isatty():
        yield _plain_lines(verb)
        return
    from rich import console, progress

    columns = (
        verb,
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(
        *columns, console=console.Console(stderr=True), transient=True, auto_refresh=False, redirect_stdout=False
    ) as bar:
        task = bar.add_task(verb, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total, refresh=True)


def _plain_lines(verb: str) -> Callable[[int, int], None]:
    due = 0.0

    def report(done: int, total: int) -> None:
        nonlocal due
        if time.monotonic() >= due or done == total:
            due = time.monotonic() + SECONDS_BETWEEN_LINES
            note(f"{verb}: {in_bytes(done)} of {in_bytes(total)} ({done / max(total, 1):.0%})")

    return report
