"""Text and JSON, read the same however an editor saved them."""

import json
import os
from typing import Any

from gguf_tools import limits
from gguf_tools.errors import SourceError

FETCH_AGAIN = "Download it again."


def check_is_content(start: bytes | bytearray, label: str) -> None:
    """Names the two things that a failed download leaves in a file's place."""
    if start.startswith(b"version https://git-lfs"):
        raise SourceError(f"{label}: is a Git LFS pointer, not the file itself. Run `git lfs pull` in its folder.")
    if start[:64].lstrip().lower().startswith((b"<!doctype html", b"<html")):
        raise SourceError(f"{label}: is a web page, probably an error or a login. Sign in and download it again.")


def decode_text(data: bytes | bytearray, label: str) -> str:
    check_is_content(data, label)
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise SourceError(f"{label}: is not UTF-8 or UTF-16 text (byte {error.start}). Save it as UTF-8.") from error


def parse_object(text: str, label: str) -> dict[str, Any]:
    """A JSON object. Infinity and NaN are allowed, because Python writes them."""
    # Counted before parsing: a value takes far more memory than its text.
    if len(text) > limits.JSON_VALUES and sum(map(text.count, ",[{")) > limits.JSON_VALUES:
        raise SourceError(f"{label}: holds over {limits.JSON_VALUES:,} JSON values, past the limit. {FETCH_AGAIN}")
    try:
        content = json.loads(text, parse_float=_number)
    except RecursionError:
        raise _too_deep(label) from None
    except ValueError as error:
        cause = f"is not valid JSON ({error})" if text.strip() else "is empty"
        raise SourceError(f"{label}: {cause}. Correct it, or download it again.") from error
    if not isinstance(content, dict):
        raise SourceError(f"{label}: is not a JSON object. {FETCH_AGAIN}")
    return content


def check_depth(content: object, label: str) -> None:
    """After this, code may walk the content recursively."""
    level = [content]
    for _ in range(limits.JSON_DEPTH + 1):
        containers = (value for value in level if isinstance(value, dict | list))
        level = [item for value in containers for item in (value.values() if isinstance(value, dict) else value)]
        if not level:
            return
    raise _too_deep(label)


def _number(text: str) -> float:
    """Some tools write every number with a point, ids and sizes too."""
    value = float(text)
    return int(value) if value.is_integer() and abs(value) < 1 << 53 else value


def _too_deep(label: str) -> SourceError:
    return SourceError(f"{label}: is nested over {limits.JSON_DEPTH} levels deep, past the limit. {FETCH_AGAIN}")


def as_utf8(name: str) -> str:
    """Names in a checkpoint or a GGUF file are UTF-8, whatever the locale."""
    return os.fsencode(name).decode(errors="replace")
