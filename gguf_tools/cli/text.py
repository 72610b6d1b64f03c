"""Plain text for a terminal. Every line passes `printable`, because names in it come from a checkpoint."""

import sys
from collections.abc import Iterable, Iterator, Sequence

from gguf_tools.errors import printable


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
