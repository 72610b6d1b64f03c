"""The library's keywords, and the frozen objects that they, flags and manifest tables become at the door."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol, TypedDict, TypeVar

from gguf_tools.errors import OptionError

PathLike = str | os.PathLike[str]

HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*(@[^\s@]+)?", re.ASCII)
URL = re.compile(r"(?:https?|hf)://|(?:huggingface|hf)\.co/", re.IGNORECASE)
SUFFIXES = (".gguf", ".safetensors", ".bin", ".json")

# The options that may name a file or a folder.
PATH_OPTIONS = ("imatrix", "target", "tokenizer", "metadata", "chat_template", "base", "runtime")


class Options(TypedDict, total=False):
    """The keywords of `convert` and `plan` that decide the output. Each is the flag of the same name."""

    outtype: str | Sequence[str]
    size: int | str
    bits: float | int
    runtime: PathLike | None
    card: bool
    dequantize: bool
    fp8_as_q8: bool
    imatrix: PathLike | None
    tensor_types: Mapping[str, str]
    target: PathLike | None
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
    mmproj: PathLike | None
    only_mmproj: bool
    mmproj_type: str
    base: PathLike | None
    merge: bool
    adapters: Sequence[PathLike] | Mapping[PathLike, float]
    token: str | bool | None
    cache_dir: PathLike | None
    revision: str | None
    subfolder: str | None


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


@dataclass(frozen=True)
class HubAccess:
    """The first two hold for every hub id of a call, and the others for its source."""

    token: str | bool | None = field(default=None, repr=False)  # None or True is the user's own, and False is none
    cache_dir: PathLike | None = None
    revision: str | None = None
    subfolder: str | None = None


@dataclass(frozen=True)
class Reading:
    """How a source becomes a model."""

    hub: HubAccess = field(default_factory=HubAccess)
    stream: bool = False
    architecture: str | None = None
    set: Mapping[str, Any] = field(default_factory=dict)
    drop: Sequence[str] = ()
    mtp: bool = True
    vocab_only: bool = False
    tokenizer: PathLike | None = None
    pre_tokenizer: str | None = None
    chat_template: PathLike | None = None
    metadata: PathLike | Mapping[str, Any] | None = None
    model_name: str | None = None
    with_towers: bool = False
    only_mmproj: bool = False
    base: PathLike | None = None  # of a source that is an adapter
    merge: bool = False
    adapters: tuple[tuple[PathLike, float], ...] = ()  # to merge into the source, each with its weight


@dataclass(frozen=True)
class Writing:
    """How a model becomes one output."""

    target: PathLike | None = None
    outtype: str = "auto"
    size: int = 0  # that all of its files may have, in place of an outtype; 0 is none
    bits: float = 0  # likewise, for each weight
    runtime: PathLike | None = None  # whose ggml rounds to the types that have no kernel here
    card: bool = False
    narrows_f32: bool = False  # `auto` then writes F32 matrices in 16 bits, as llama.cpp's script does
    dequantize: bool = False
    fp8_as_q8: bool = False
    tensor_types: tuple[tuple[str, str], ...] = ()
    imatrix: PathLike | None = None
    split_max_size: int = 0  # of a file, header included; 0 is no limit
    split_max_tensors: int = 0
    tensor_first_split: bool = True
    mmproj: PathLike | None = None  # where the projector goes that is written with it
    mmproj_type: str = "auto"


class Part(NamedTuple):
    number: int  # from 1
    of: int

    def __str__(self) -> str:
        return f"{self.number}/{self.of}"


@dataclass(frozen=True)
class Running:
    """What changes no byte."""

    threads: int | None = None
    sync: bool = True
    resume: bool = False
    part: Part | None = None  # the only one that this run writes
    executor: Any = None  # or a Dask client
    parts: int | None = None  # that the executor's work is cut into

    def __post_init__(self) -> None:
        if self.threads is not None and self.threads < 1:
            raise OptionError(f"--threads: {self.threads} is too few. Give 1 or more.")
        if self.executor is not None and (self.part or not hasattr(self.executor, "submit")):
            raise OptionError("executor: writes every part. Give an Executor or a Dask client, and no `part`.")
        if self.parts is not None and (self.executor is None or type(self.parts) is not int or self.parts < 1):
            raise OptionError("parts: is the number of an executor's tasks. Give 1 or more, and `executor`.")


ReadingOrWriting = TypeVar("ReadingOrWriting", Reading, Writing)


class Choices(NamedTuple):
    reading: Reading
    writing: Writing
    given: frozenset[str]  # the options that were not left to their defaults


def anchored(choices: ReadingOrWriting) -> ReadingOrWriting:
    """With paths that mean the same from any folder."""

    def absolute(value: Any, may_be_new: bool = False) -> Any:
        is_path = isinstance(value, str | os.PathLike) and (may_be_new or os.path.exists(value))
        return os.path.join(os.getcwd(), value) if is_path else value

    changes = {key: absolute(value) for key, value in vars(choices).items() if key in PATH_OPTIONS}
    if isinstance(choices, Writing):
        changes["mmproj"] = absolute(choices.mmproj, may_be_new=True)
    else:
        changes["adapters"] = tuple((absolute(path), share) for path, share in choices.adapters)
    return replace(choices, **changes)


def named_paths(*choices: Reading | Writing) -> list[str]:
    """The inputs that options name, as far as they exist."""
    values = (getattr(each, key, None) for key in PATH_OPTIONS for each in choices)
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
