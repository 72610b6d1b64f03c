"""Every way in which a conversion is refused or fails. A message names its subject, the cause and the way out."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal, get_args

LONGEST_LINE = 1500

# Programs act on these, so none is ever renamed. docs/errors.md says what each means.
RetryableCode = Literal["network", "rate_limited", "changed", "disk_full", "busy", "worker_lost"]
Code = (
    RetryableCode
    | Literal["not_found", "unauthorized", "unreadable", "damaged", "unsupported", "unwritable", "parts_differ"]
    | Literal["option", "cancelled", "unexpected"]
)


def printable(text: str) -> str:
    """The text as one line without control characters, so that a checkpoint cannot write to a terminal through us."""
    if len(text) > LONGEST_LINE:
        text = f"{text[: LONGEST_LINE // 2]} ... {text[-LONGEST_LINE // 3 :]}"
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def some_of(names: Sequence[object], most: int = 3) -> str:
    shown = ", ".join(map(str, names[:most]))
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def in_bytes(count: int) -> str:
    for unit, scale in ("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count} B"


class ConversionError(Exception):
    """The base of every error that this library raises on purpose. Each argument is one line of the message."""

    code: Code = "unexpected"

    def __init__(self, *lines: str, code: Code | None = None) -> None:
        super().__init__(*map(printable, lines))
        if code:
            self.code = code

    @property
    def retryable(self) -> bool:
        """Whether the same call may succeed later."""
        return self.code in get_args(RetryableCode)

    def __str__(self) -> str:
        return "\n".join(self.args)


class SourceError(ConversionError):
    """The source is missing, damaged or at odds with itself."""

    code: Code = "damaged"


class UnsupportedError(ConversionError):
    """The source may be sound, but llama.cpp or this converter cannot represent it faithfully."""

    code: Code = "unsupported"


class OutputError(ConversionError):
    """The output cannot be written."""

    code: Code = "unwritable"


class OptionError(ConversionError, ValueError):
    """An option has a value that means nothing."""

    code: Code = "option"


class CancelledError(ConversionError):
    """The caller asked the work to stop."""

    code: Code = "cancelled"


@contextmanager
def dispensable() -> Iterator[None]:
    """Passes over a file that cannot be read; but not if it may be next time, or the output would depend on luck."""
    try:
        yield
    except SourceError as error:
        if error.retryable:
            raise


class Problems:
    """Collects errors, to raise them as one in which those that differ only in their numbers share a line."""

    MOST_KINDS = 8

    def __init__(self) -> None:
        self._kinds: dict[str, list[ConversionError]] = {}
        self.count = 0

    def add(self, error: ConversionError) -> None:
        _subject, _, cause = str(error).partition(": ")
        self._kinds.setdefault(re.sub(r"\d+", "", cause), []).append(error)
        self.count += 1

    @contextmanager
    def collect(self) -> Iterator[None]:
        try:
            yield
        except (SourceError, UnsupportedError) as error:
            self.add(error)

    def raise_any(self) -> None:
        if not self._kinds:
            return
        kinds = list(self._kinds.values())
        lines: list[str] = []
        for first, *others in kinds[: self.MOST_KINDS]:
            lines += first.args
            if others:
                lines.append(f"  Likewise: {some_of([str(error).partition(': ')[0] for error in others])}.")
        if len(kinds) > self.MOST_KINDS:
            lines.append(f"There are {sum(map(len, kinds[self.MOST_KINDS :])):,} more problems.")
        # Trying again helps only if every problem may pass.
        errors = [error for kind in kinds for error in kind]
        telling = next((error for error in errors if not error.retryable), errors[0])
        raise type(telling)(*lines, code=telling.code)


def as_failure(source: object, error: BaseException) -> ConversionError:
    """For a worker to return: a copy without the traceback, which would keep the whole plan in memory."""
    if isinstance(error, ConversionError):
        return type(error)(*error.args, code=error.code)
    return ConversionError(f"{source}: failed unexpectedly ({type(error).__name__}: {error}). Convert it alone.")
