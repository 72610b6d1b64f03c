"""Text and progress for a terminal or a log. Every line passes `printable`: names in it come from a checkpoint."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from gguf_tools.errors import in_bytes, printable

SECONDS_BETWEEN_LINES = 10


def show(lines: Iterable[str]) -> None:
    print("\n".join(map(printable, lines)))


def note(line: str) -> None:
    """Not part of the result."""
    print(printable(line), file=sys.stderr, flush=True)


def table(rows: Sequence[Sequence[object]], indent: str = "") -> Iterator[str]:
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        yield indent + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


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
