"""Changes to the keys of a finished file, and what would break it."""

import difflib
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gguf_tools.errors import OptionError, some_of
from gguf_tools.gguf_file import Packed, pack, stated, unpack
from gguf_tools.metadata.overrides import FACTS, TEMPLATE, read_template
from gguf_tools.metadata.typed_values import BOOL, LIST, TEXT, TYPES, guess_type, length_of, parse, type_of, what_fits
from gguf_tools.options import PathLike

Keys = Mapping[str, Packed]

TOKENS = "tokenizer.ggml.tokens"
FOR_EACH_TOKEN = TOKENS, "tokenizer.ggml.scores", "tokenizer.ggml.token_type"
TOKEN_ID = re.compile(r"tokenizer\.ggml\.\w+_token_ids?")
FIXED = re.compile(r"general\.(alignment|architecture)|split\..*")  # they say how the file is to be read
NEEDED = re.compile(r"tokenizer\.ggml\.(model|tokens|merges)|[^.]+\.(block_count|(context|embedding)_length)")
READ_BY_LLAMA_CPP = "general", "tokenizer", "clip", "adapter"  # and the architecture's own
TYPES_BY_NAME = {
    r"tokenizer\.ggml\.\w+_token_id": "u32",
    r"tokenizer\.ggml\.\w+_token_ids": "i32[]",
    r"tokenizer\.ggml\.(add|remove)_\w+": BOOL,
    r"tokenizer\.chat_template(\..+)?": TEXT,
}
CARD_TYPES = {"list[str": TEXT + LIST, "int": "i32", "float": "f32", "str": TEXT}


class Change(NamedTuple):
    key: str
    old: Packed | None
    new: Packed | None


@dataclass(frozen=True)
class Edits:
    assignments: Sequence[str] = ()  # KEY=VALUE or KEY:TYPE=VALUE
    removals: Sequence[str] = ()
    chat_template: PathLike | None = None

    def __bool__(self) -> bool:
        return bool(self.assignments or self.removals) or self.chat_template is not None

    def changes(self, keys: Keys) -> list[Change]:
        """Without those that change nothing."""
        asked: list[tuple[str, Packed | None]] = [_assigned(each, keys) for each in self.assignments]
        asked += [(_removable(key, keys), None) for key in dict.fromkeys(self.removals)]
        wanted: dict[str, Packed | None] = {}
        if self.chat_template is not None:  # as in a conversion, it takes the place of the named ones too
            asked.append((TEMPLATE, pack(read_template(self.chat_template))))
            wanted = dict.fromkeys(key for key in keys if key.startswith(TEMPLATE))
        if twice := [key for key, count in Counter(key for key, _ in asked).items() if count > 1]:
            raise OptionError(f"{twice[0]}: would be changed twice. Name it once.")
        wanted |= asked
        changes = [Change(key, keys.get(key), value) for key, value in wanted.items() if value != keys.get(key)]
        for change in changes:
            _check(change, keys)
        return changes


def changed(keys: Keys, changes: Sequence[Change]) -> dict[str, Packed]:
    """Each key keeps its place, and new ones come last."""
    merged = {**keys, **{change.key: change.new for change in changes}}
    return {key: value for key, value in merged.items() if value is not None}


def no_such_key(subject: str, key: str, keys: Keys) -> OptionError:
    alike = [each for each in keys if key in each] or difflib.get_close_matches(key, keys)
    way_out = f"Did you mean {some_of(alike)}?" if alike else "To list its keys, give only the file."
    return OptionError(f"{subject}: the file has no key {key}. {way_out}")


def _assigned(assignment: str, keys: Keys) -> tuple[str, Packed]:
    name, equals, text = assignment.partition("=")
    key, _, kind = (name, "", "") if name in keys else name.partition(":")
    if not equals or not (key in keys or re.fullmatch(r"[!-~]+", key)):
        raise OptionError(f"--set: {assignment} is not KEY=VALUE, with a key of ASCII and no spaces. Correct it.")
    if kind and kind not in TYPES:
        scalars = ", ".join(each for each in TYPES if not each.endswith(LIST))
        raise OptionError(f"--set: {kind} is no type. Give one of {scalars}, with {LIST} after it for a list.")
    kind = kind or (type_of(keys[key]) if key in keys else _type_of_new(key, text, keys))
    if key.endswith("_id") and TOKEN_ID.fullmatch(key) and not re.fullmatch(r"\s*-?[0-9]+\s*", text):
        text = str(_token_number(key, text, keys))
    if (value := parse(text, kind)) is None:
        raise OptionError(f"--set: {key} is of the type {kind}, which cannot hold {text!r}. Give {what_fits(kind)}.")
    return key, value


def _type_of_new(key: str, text: str, keys: Keys) -> str:
    known = [kind for pattern, kind in TYPES_BY_NAME.items() if re.fullmatch(pattern, key)]
    if key in FACTS:
        known += [kind for word, kind in CARD_TYPES.items() if word in str(FACTS[key].type)]
    if known:
        return known[0]
    kind = guess_type(text)
    # llama.cpp refuses a file in which a key has another type than it expects, and 4 may be a count or a factor.
    if kind[0] in "iu" and key.partition(".")[0] in (*READ_BY_LLAMA_CPP, stated(keys, "general.architecture")):
        whole, fraction = (each + LIST * kind.endswith(LIST) for each in (kind.removesuffix(LIST), "f32"))
        raise OptionError(
            f"--set: {key} is new, and its value does not show which type llama.cpp expects. "
            f"Give {key}:{whole}={text} for a count, or {key}:{fraction}={text} for a factor."
        )
    return kind


def _token_number(key: str, text: str, keys: Keys) -> int:
    tokens = vocabulary(keys)
    if (count := tokens.count(text)) != 1:
        raise OptionError(f"--set: {key} cannot be {text!r}, the text of {count} tokens. Give a token's number.")
    return tokens.index(text)


def vocabulary(keys: Keys) -> list[str]:
    return list(unpack(keys[TOKENS])) if TOKENS in keys and type_of(keys[TOKENS]) == TEXT + LIST else []


def _removable(key: str, keys: Keys) -> str:
    if key not in keys:
        raise no_such_key("--remove", key, keys)
    if NEEDED.fullmatch(key) and key.partition(".")[0] in ("tokenizer", stated(keys, "general.architecture")):
        raise OptionError(f"--remove: llama.cpp cannot load a file without {key}. Leave it in.")
    return key


def _check(change: Change, keys: Keys) -> None:
    key, _, new = change
    if FIXED.fullmatch(key):
        raise OptionError(f"{key}: says how the tensors are to be read, so it cannot change. Convert again instead.")
    if new is None:
        return
    count = (length_of(keys[TOKENS]) if TOKENS in keys else None) or 0
    if key in FOR_EACH_TOKEN and length_of(new) != count:
        raise OptionError(f"--set: {key} has an item for each of the file's tokens. Give a list of {count:,}.")
    if TOKEN_ID.fullmatch(key):
        numbers = [unpack(new)] if length_of(new) is None else unpack(new)
        if type_of(new)[0] not in "iu" or not all(0 <= number < count for number in numbers):
            raise OptionError(f"--set: {key} names no token, for the file has {count:,}. Give a number below that.")
