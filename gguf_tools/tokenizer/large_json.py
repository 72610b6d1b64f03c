"""Reads tokenizer.json in little memory. Parsed at once, half a million merges take hundreds of megabytes."""

import json
import re
from itertools import pairwise
from typing import Any

from gguf_tools import limits
from gguf_tools.errors import SourceError
from gguf_tools.storage import Folder, Settings
from gguf_tools.storage.text import decode_text, parse_object
from gguf_tools.tokenizer.merges import Merges

_STRING = rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"'
_MERGE = rb"\s*+(?:\[\s*+%b\s*+,\s*+%b\s*+\]|%b)\s*+" % (_STRING, _STRING, _STRING)
START = re.compile(rb'"merges"\s*+:\s*+\[')
BATCH_SIZE = 256  # too few lists to wake the garbage collector
BATCH = re.compile(rb"(?:%b,){%d}+" % (_MERGE, BATCH_SIZE))
MARK = "the merges that were cut out"


def read_with_merges(folder: Folder, file: str) -> tuple[dict[str, Any], Merges | None]:
    """The file's content, and its merges if it is BPE. Whole batches are cut out of the text and parsed one by one."""
    data = folder.read_bytes(file, limits.TEXT_BYTES)
    cuts = [start.end()] if (start := START.search(data)) else []
    while cuts and (batch := BATCH.match(data, cuts[-1])):
        cuts.append(batch.end())
        if len(cuts) * BATCH_SIZE > limits.JSON_VALUES // 3:
            raise SourceError(
                f"{file}: has over {limits.JSON_VALUES // 3:,} merges, past the limit. Download it again."
            )
    rest = data if len(cuts) < 2 else data[: cuts[0]] + f'"{MARK}",'.encode() + data[cuts[-1] :]
    content = parse_object(decode_text(rest, file), file)
    model = Settings(content, file).section("model")
    implied = "Unigram" if isinstance(model.values.get("vocab"), list) else "BPE"  # early files name no type
    kind = model.text("type", "WordPiece" if "max_input_chars_per_word" in model else implied)
    if kind in ("Unigram", "WordPiece"):
        return content, None
    if kind != "BPE":
        way_out = "If it has such a form, pass --tokenizer DIR."
        raise model.unsupported("type", "only BPE, Unigram and WordPiece are supported", way_out)
    last, merges = model.values.get("merges"), Merges(file)
    if rest is data:
        return content, merges.extend(last)

    del rest
    if not isinstance(last, list) or last[:1] != [MARK]:
        raise SourceError(f"{file}: has merges outside its model. Download it again.")
    for first, end in pairwise(cuts):
        try:
            merges.extend(json.loads(b"[" + data[first : end - 1] + b"]"))
        except ValueError as error:
            raise SourceError(f"{file}: its merges are not valid JSON ({error}). Download it again.") from error
    return content, merges.extend(last[1:])
