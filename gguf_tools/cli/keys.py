"""A GGUF file's keys as text and as JSON."""

import json
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from gguf_tools.cli.text import counted, show, table
from gguf_tools.errors import printable
from gguf_tools.gguf_file import Packed, unpack
from gguf_tools.metadata.edits import TOKEN_ID, Change, Keys, no_such_key, vocabulary
from gguf_tools.metadata.typed_values import TEXT, as_json, length_of, type_of

ITEMS, JSON_ITEMS, CHARACTERS = 8, 256, 80  # that are shown of a long list or text


def print_all(keys: Keys, in_json: bool) -> None:
    if in_json:
        print(json.dumps({key: _entry(value) for key, value in keys.items()}, indent=1))
    else:
        show(table([(printable(key), type_of(value), _short(value)) for key, value in keys.items()]))


def print_one(key: str, keys: Keys, in_json: bool) -> None:
    if key not in keys:
        raise no_such_key("KEY", key, keys)
    if in_json or type_of(keys[key]) != TEXT:
        print(json.dumps(as_json(keys[key])))
    elif sys.stdout.isatty():
        print("\n".join("".join(map(printable, line)) for line in as_json(keys[key]).expandtabs().split("\n")))
    else:  # as the file holds it, so that it can be saved
        sys.stdout.buffer.write(keys[key][12:])


def change_lines(changes: Sequence[Change], keys: Keys) -> Iterator[str]:
    for key, old, new in changes:
        if new is None:
            yield f"Removed {key}"
            continue
        names_token = TOKEN_ID.fullmatch(key) and length_of(new) is None
        value = _short(new) + (f", which is {vocabulary(keys)[unpack(new)]!r}" if names_token else "")
        yield f"{'Set' if old else 'Added'} {key} ({type_of(new)}): {value}" + (f"; was {_short(old)}" if old else "")


def changes_as_json(changes: Sequence[Change]) -> dict[str, Any]:
    return {key: {"old": old and _entry(old), "new": new and _entry(new)} for key, old, new in changes}


def _entry(value: Packed) -> dict[str, Any]:
    """A list that is cut short has no "value", so that no program takes it for the whole."""
    if (length := length_of(value) or 0) > JSON_ITEMS:
        return {"type": type_of(value), "length": length, "first": as_json(value, ITEMS)}
    return {"type": type_of(value), "value": as_json(value)}


def _short(value: Packed) -> str:
    content, length = as_json(value, ITEMS), length_of(value)
    text = json.dumps(content, ensure_ascii=False)
    if len(text) <= CHARACTERS and (length or 0) <= ITEMS:
        return text
    whole = counted(len(content), "character") if length is None else counted(length, "item")
    return f"{text[:-1][:CHARACTERS]} ... ({whole})"
