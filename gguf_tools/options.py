"""The choices that decide what a conversion writes."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import UnionType
from typing import Any, Protocol, TypedDict, Union, get_args, get_origin

from gguf_tools.errors import OptionError

PathLike = str | os.PathLike[str]

HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*(@[^\s@]+)?", re.ASCII)
URL = re.compile(r"(?:https?|hf)://|(?:huggingface|hf)\.co/", re.IGNORECASE)
SUFFIXES = (".gguf", ".safetensors", ".bin", ".json")

OUTTYPES = ("auto", "bf16", "f16", "f32", "q8_0", "nvfp4", "q4_k_m", "q5_k_m", "q6_k", "q4_0")
KINDS: dict[type, str] = {
    str: "text",
    bool: "true or false",
    int: "a whole number",
    Mapping: "a mapping",
    Sequence: "a list",
}

# The options that may name a file or a folder.
PATH_OPTIONS = ("imatrix", "target", "tokenizer", "metadata", "chat_template")


class Options(TypedDict, total=False):
    """The keywords of `convert` and `plan` that decide the output. Each is the flag of the same name."""

    outtype: str
    dequantize: bool
    fp8_as_q8: bool
    imatrix: PathLike | None
    tensor_types: Mapping[str, str]
    target: PathLike
    mtp: bool
    architecture: str | None
    tokenizer: PathLike | None
    pre_tokenizer: str | None
    drop: Sequence[str]
    set: Mapping[str, Any]
    stream: bool
    split_max_size: int | str
    split_max_tensors: int
    tensor_first_split: bool
    vocab_only: bool
    metadata: PathLike | Mapping[str, Any] | None
    model_name: str | None
    chat_template: PathLike | None


@dataclass(frozen=True)
class InMemory:
    """A source that is not on disk. It needs torch, and its tensors must not change while it is converted."""

    weights: Any  # a transformers model, or a state dict
    tokenizer: Any  # a transformers tokenizer, or a folder with its files
    config: Any = None  # a transformers config, or config.json as a mapping; by default the model's own
    name: str | None = None


class Writable(Protocol):
    """An output that need not be able to seek."""

    def write(self, data: bytes, /) -> object: ...


def check_options(options: Options) -> None:
    if unknown := sorted(options.keys() - Options.__optional_keys__):
        raise OptionError(f"{unknown[0]}: is not an option. There are {', '.join(sorted(Options.__optional_keys__))}.")
    for key, value in options.items():
        kinds = _classes(Options.__annotations__[key])
        if not isinstance(value, kinds) or (isinstance(value, str) and Sequence in kinds):
            names = " or ".join(dict.fromkeys(KINDS[kind] for kind in kinds if kind in KINDS))
            raise OptionError(f"{key}: cannot be {value!r}. Give {names}.")
    outtype = options.get("outtype", "auto")
    if outtype.lower() not in OUTTYPES:
        raise OptionError(f"--outtype: {outtype} is unknown. Give one of {', '.join(OUTTYPES)}.")
    for pattern in options.get("drop", ()):
        check_pattern("--drop", pattern)
    for pattern in options.get("tensor_types", {}):
        check_pattern("--tensor-type", pattern)
    try:
        json.dumps(dict(options.get("set", {})))
    except (TypeError, ValueError) as error:
        raise OptionError(f"--set: has a value that config.json could not hold ({error}). Correct it.") from None
    parse_size(options.get("split_max_size", 0))
    if options.get("split_max_tensors", 0) < 0:
        raise OptionError("--split-max-tensors: is negative. Give a count, or 0 for no limit.")


def named_paths(options: Options) -> list[str]:
    """The inputs that options name, as far as they exist."""
    values = (options.get(key) for key in PATH_OPTIONS)
    return [os.fspath(value) for value in values if isinstance(value, str | os.PathLike) and os.path.exists(value)]


def is_hub_id(text: str, folder: PathLike = "") -> bool:
    """Not if it is a path from `folder`, or looks like a mistyped one."""
    if not HUB_ID.fullmatch(text) or os.path.lexists(os.path.join(folder, text)):
        return False
    return "@" in text or not (os.path.isdir(os.path.join(folder, text.partition("/")[0])) or text.endswith(SUFFIXES))


def is_url(text: str, folder: PathLike = "") -> bool:
    """Not if it is a path from `folder`."""
    return bool(URL.match(text)) and not os.path.lexists(os.path.join(folder, text))


def is_template(text: str) -> bool:
    """Whether `chat_template` is the template itself, and not its file."""
    return "{{" in text or "{%" in text


def check_pattern(flag: str, pattern: str) -> None:
    try:
        re.compile(pattern)
    except (re.error, TypeError) as error:
        raise OptionError(f"{flag}: {pattern} is not a regular expression ({error}). Correct it.") from None


def parse_size(size: int | str) -> int:
    """In bytes. K, M, G and T are powers of 1000, as in llama.cpp."""
    found = re.fullmatch(r"(\d{1,18}(?:\.\d{1,9})?) ?([KMGT]?)B?", str(size).upper(), re.ASCII)
    if found is None:
        raise OptionError(f"--split-max-size: {size} is not a size. Give one such as 500M or 48G.")
    return round(float(found[1]) * 1000.0 ** " KMGT".index(found[2] or " "))


def _classes(annotation: Any) -> tuple[type, ...]:
    """A manifest's values have not been through a type checker."""
    choices = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)
    return tuple(get_origin(choice) or choice for choice in choices)
