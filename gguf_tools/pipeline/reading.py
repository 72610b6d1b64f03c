"""Open, recognize and map: from a source to a model in llama.cpp's terms. No weight is read."""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import gguf

from gguf_tools import limits
from gguf_tools.architectures import Family, all_families, find_family, map_model, outline_model
from gguf_tools.architectures.mtp import NOT_WANTED
from gguf_tools.checkpoint import Card, memory_tensors, open_checkpoint, open_folder, read_card, read_config
from gguf_tools.checkpoint.sources import without_url
from gguf_tools.errors import OptionError, Problems, SourceError, UnsupportedError
from gguf_tools.gguf_file import Metadata, is_gguf, read_file
from gguf_tools.gguf_file.splits import PART
from gguf_tools.model import Model
from gguf_tools.options import InMemory, Options, PathLike
from gguf_tools.pipeline.labels import relabel
from gguf_tools.repair import read_gguf_model
from gguf_tools.repair.layouts import without_mtp
from gguf_tools.schemes import Declared, check_marks, read_declared, recognize
from gguf_tools.storage import Blob, Folder, LocalFile, Settings, StoredTensor
from gguf_tools.tokenizer import Tokenizer, read_tokenizer
from gguf_tools.tokenizer.chat_templates import template_faults
from gguf_tools.version import __version__
from gguf_tools.weights import Inventory

Recognize = Callable[[Mapping[str, StoredTensor], Declared], Inventory]

CHECKPOINT_OPTIONS = ("set", "drop", "tokenizer", "pre_tokenizer", "architecture")
TYPE_IN_NAME = re.compile(r"(?i)(?<=.)([-._]([IT]?Q\d(_[0-9A-Z]{1,3})*|B?F16|F32|NVFP4|F8_E4M3|MXFP4(_MOE)?))+$")


@dataclass(frozen=True)
class Source:
    folder: Folder
    model: Model
    card: Card
    shards: tuple[Blob, ...]
    unused: frozenset[Blob] = frozenset()  # shards of which every tensor is dropped


def read_source(
    source: PathLike | InMemory, options: Options, recognize: Recognize = recognize, with_tokenizer: bool = True
) -> Source:
    if not isinstance(source, InMemory | str | os.PathLike):
        raise OptionError(f"source: is a {type(source).__name__}. Give a path, a hub id or InMemory(model, tokenizer).")
    if not isinstance(source, InMemory) and is_gguf(Path(source)):
        opened = _read_gguf(Path(source), options)
    else:
        opened = _read_checkpoint(source, options, recognize, with_tokenizer)
    if options.get("vocab_only"):
        opened = replace(opened, model=replace(opened.model, slots={}, dropped={}, fallbacks=[]))
    if not options.get("mtp", True) and NOT_WANTED not in opened.model.dropped:
        opened.model.warnings.append("--no-mtp changes nothing: no layer for multi-token prediction would be written.")
    if options.get("stream") and all(isinstance(shard, LocalFile) for shard in opened.shards) and opened.shards:
        opened.model.warnings.append("--stream changes nothing: the source is on this machine.")
    card = relabel(opened.model, opened.card, options)
    opened.model.warnings += template_faults(opened.model.metadata)
    return replace(opened, card=card)


def _read_checkpoint(
    source: PathLike | InMemory, options: Options, recognize: Recognize, with_tokenizer: bool
) -> Source:
    folder = open_folder(source, options.get("stream", False))
    config = read_config(folder, options.get("set", {}))
    family = find_family(config, options.get("architecture"))
    tensors: dict[str, StoredTensor] = {}
    if options.get("vocab_only"):  # the weights need not be there
        model = outline_model(family, folder, config, options)
    else:
        with _with_tokenizer_problems(folder, config, family, options) if with_tokenizer else nullcontext():
            in_memory = memory_tensors(source) if isinstance(source, InMemory) else None
            checkpoint = open_checkpoint(folder, config, in_memory)
            tensors = checkpoint.tensors
            declared = read_declared(folder, config, tensors)
            check_marks(tensors, checkpoint.header_notes)
            model = map_model(family, recognize(tensors, declared), folder, config, options)
        model.warnings += checkpoint.warnings + declared.notes

    card = read_card(folder, config, model)
    model.metadata = card.metadata | _provenance(folder, options) | model.metadata
    if with_tokenizer:
        tokenizer = _read_tokenizer(folder, config, model.architecture, model.vocabulary_size, options)
        model.metadata |= tokenizer.metadata | {"general.name": tokenizer.fit_name(card.name)}
        model.warnings += tokenizer.warnings
    model.warnings += folder.notes
    shards = tuple({tensor.blob: None for tensor in tensors.values()})
    return Source(folder, model, card, shards, frozenset(shards) - _used(tensors, model))


def _read_tokenizer(folder: Folder, config: Settings, architecture: str, size: int, options: Options) -> Tokenizer:
    elsewhere = options.get("tokenizer")
    home = open_folder(elsewhere, options.get("stream", False)) if elsewhere else folder
    tokenizer = read_tokenizer(home, config, architecture, size, options.get("pre_tokenizer"), model_folder=folder)
    return replace(tokenizer, warnings=[*tokenizer.warnings, *home.notes]) if elsewhere else tokenizer


@contextmanager
def _with_tokenizer_problems(folder: Folder, config: Settings, family: Family, options: Options) -> Iterator[None]:
    """A user whose weights are refused hears at once if the tokenizer would be too."""
    try:
        yield
    except (SourceError, UnsupportedError) as refusal:
        problems = Problems()
        problems.add(refusal)
        text = config.values.get("text_config")
        size = (text if isinstance(text, dict) else config.values).get("vocab_size")
        if type(size) is int and 0 < size <= limits.VOCABULARY:
            with problems.collect():
                _read_tokenizer(folder, config, family.architecture, size, options)
        problems.raise_any()


def _used(tensors: Mapping[str, StoredTensor], model: Model) -> set[Blob]:
    """A weight is dropped under the name that it would have unquantized, and takes its scales with it."""
    dropped = {name for names in model.dropped.values() for name in names}
    return {
        tensor.blob
        for name, tensor in tensors.items()
        if name not in dropped and f"{name.rpartition('.')[0]}.weight" not in dropped
    }


def _read_gguf(path: Path, options: Options) -> Source:
    for key in CHECKPOINT_OPTIONS:
        if options.get(key):
            flag = f"--{key.replace('_', '-')}"
            raise OptionError(f"{flag}: is for a checkpoint, but {path} is a GGUF file. Leave it out.")
    header = read_file(path)
    model = read_gguf_model(header)
    if family := next((each for each in all_families() if each.architecture == model.architecture), None):
        model.runtime, model.allowed_types = family.runtime, dict(family.allowed_types)
    if not options.get("mtp", True):
        others = [fallback for fallback in model.fallbacks if not fallback.feature.endswith("-mtp")]
        model.fallbacks = list(without_mtp(header, model.slots, NOT_WANTED))
        model = replace(model.falling_back(lambda _: True), fallbacks=others)
    name = TYPE_IN_NAME.sub("", part[1] if (part := PART.fullmatch(path.name)) else path.stem)
    folder = Folder(str(path), name, {})
    if "gguf_tools.version" not in header.metadata:
        model.metadata["gguf_tools.repaired"] = True  # its keys and layout are another converter's
    model.metadata |= _provenance(folder, options)
    # The file that was named may be a first part without tensors, which must not be overwritten either.
    shards = (*{tensor.blob: None for tensor in header.tensors.values()}, LocalFile(path))
    return Source(folder, model, Card(gguf.Metadata(name=os.fsencode(name).decode(errors="replace"))), shards)


def _provenance(folder: Folder, options: Options) -> Metadata:
    """Where the file came from, and every refusal that the user overruled. Never a local path."""
    keys: Metadata = {"gguf_tools.version": __version__}
    if folder.repo:
        keys["general.source.huggingface.repository"] = folder.repo
    if folder.revision:
        keys["gguf_tools.source.revision"] = folder.revision
    overrides = [f"--set {key}={json.dumps(value)}" for key, value in options.get("set", {}).items()]
    overrides += [f"--drop {pattern}" for pattern in options.get("drop", ())]
    if architecture := options.get("architecture"):
        overrides.append(f"--architecture {architecture}")
    if pre := options.get("pre_tokenizer"):
        overrides.append(f"--pre-tokenizer {pre}")
    if tokenizer := options.get("tokenizer"):
        name = Path(os.path.abspath(without_url(tokenizer))).name
        overrides.append(f"--tokenizer {os.fsencode(name).decode(errors='replace')}")
    return keys | ({"gguf_tools.overrides": overrides} if overrides else {})
