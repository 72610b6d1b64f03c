"""Open, recognize and map: from a source to a model in llama.cpp's terms. No weight is read."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import gguf

from gguf_tools import limits
from gguf_tools.architectures import Family, find_family, map_model, outline_model, traits_of
from gguf_tools.architectures.parts.mtp import NOT_WANTED, without_mtp
from gguf_tools.architectures.projector import map_projector, without_language_model, without_towers
from gguf_tools.errors import OptionError, Problems, SourceError, UnsupportedError
from gguf_tools.gguf_file import is_gguf, read_file
from gguf_tools.gguf_file.reading import PART
from gguf_tools.metadata.card import Card, read_card
from gguf_tools.metadata.overrides import apply_overrides
from gguf_tools.metadata.provenance import provenance
from gguf_tools.model import PROJECTOR, Model
from gguf_tools.options import InMemory, PathLike, Reading
from gguf_tools.planning import Plan, TypePolicy, make_plan
from gguf_tools.planning.projector import plan_projector
from gguf_tools.schemes import QuantizationConfig, check_marks, read_quantization_config, recognize
from gguf_tools.sources import memory_tensors, open_checkpoint, open_folder, read_config
from gguf_tools.sources.gguf_model import read_gguf_model
from gguf_tools.sources.hub.fetching import Remote
from gguf_tools.storage import Blob, Folder, LocalFile, Settings, StoredTensor
from gguf_tools.storage.text import as_utf8
from gguf_tools.tokenizer import Tokenizer, TokenizerFiles
from gguf_tools.tokenizer.chat_templates import template_faults
from gguf_tools.weights import Inventory

Recognize = Callable[[Mapping[str, StoredTensor], QuantizationConfig], Inventory]

CHECKPOINT_OPTIONS = ("set", "drop", "tokenizer", "pre_tokenizer", "architecture")
TYPE_IN_NAME = re.compile(r"(?i)(?<=.)([-._]([IT]?Q\d(_[0-9A-Z]{1,3})*|B?F16|F32|NVFP4|F8_E4M3|MXFP4(_MOE)?))+$")


class Plans(NamedTuple):
    main: Plan
    projector: Plan | None  # that goes with it


@dataclass(frozen=True)
class Source:
    folder: Folder
    model: Model  # the language model, unless only the projector is wanted
    card: Card
    shards: tuple[Blob, ...]
    unused: frozenset[Blob] = frozenset()  # shards of which every tensor is dropped
    projector: Model | None = None  # beside the language model

    def plans(self, policy: TypePolicy) -> Plans:
        if self.model.architecture == PROJECTOR:
            return Plans(plan_projector(self.model, policy.writing, is_alone=True), None)
        if not self.projector and policy.writing.mmproj_type != "auto":
            raise OptionError("--mmproj-type: is for a projector, and none is written. Add --mmproj FILE.")
        beside = plan_projector(self.projector, policy.writing, is_alone=False) if self.projector else None
        return Plans(make_plan(self.model, policy), beside)

    def remote_shards(self) -> list[Remote]:
        """Those that are needed, and are not yet known to be sound on this machine."""
        needed = (shard for shard in self.shards if self.folder.repo and shard not in self.unused)
        return [shard for shard in needed if isinstance(shard, Remote) and not shard.local]

    def downloads(self) -> list[Remote]:
        return [shard for shard in self.remote_shards() if shard.keep]


def read_source(
    source: PathLike | InMemory, reading: Reading, recognize: Recognize = recognize, with_tokenizer: bool = True
) -> Source:
    if not isinstance(source, InMemory | str | os.PathLike):
        raise OptionError(f"source: is a {type(source).__name__}. Give a path, a hub id or InMemory(model, tokenizer).")
    if not isinstance(source, InMemory) and is_gguf(Path(source)):
        opened = _read_gguf(Path(source), reading)
    else:
        opened = _read_checkpoint(source, reading, recognize, with_tokenizer)
    if reading.vocab_only:
        opened = replace(opened, model=replace(opened.model, slots={}, dropped={}))
    if not reading.mtp and NOT_WANTED not in opened.model.dropped:
        opened.model.warnings.append("--no-mtp changes nothing: no layer for multi-token prediction would be written.")
    if reading.stream and all(isinstance(shard, LocalFile) for shard in opened.shards) and opened.shards:
        opened.model.warnings.append("--stream changes nothing: the source is on this machine.")
    card = apply_overrides(opened.model, opened.card, reading)
    if opened.projector:
        apply_overrides(
            opened.projector, opened.card, Reading(metadata=reading.metadata, model_name=reading.model_name)
        )
    opened.model.warnings += template_faults(opened.model.metadata)
    return replace(opened, card=card)


def _read_checkpoint(
    source: PathLike | InMemory, reading: Reading, recognize: Recognize, with_tokenizer: bool
) -> Source:
    folder = open_folder(source, reading.stream)
    config = read_config(folder, reading.set)
    family = find_family(config, reading.architecture)
    tensors: dict[str, StoredTensor] = {}
    inventory, with_tokenizer = Inventory(), with_tokenizer and not reading.only_mmproj
    if reading.vocab_only:  # the weights need not be there
        model = outline_model(family, folder, config, reading)
    else:
        with _with_tokenizer_problems(folder, config, family, reading) if with_tokenizer else nullcontext():
            in_memory = memory_tensors(source) if isinstance(source, InMemory) else None
            checkpoint = open_checkpoint(folder, in_memory)
            tensors = checkpoint.tensors
            declared = read_quantization_config(folder, config, tensors)
            check_marks(tensors, checkpoint.header_notes)
            inventory = recognize(tensors, declared)
            model = map_model(family, inventory, folder, config, reading)
        model.warnings += checkpoint.warnings + declared.notes

    card = read_card(folder, config, model)
    model.metadata = card.metadata | provenance(folder, reading) | model.metadata
    get_tokenizer = cache(partial(_read_tokenizer, folder, config, family, model.vocabulary_size, reading))
    projector = None
    if reading.with_towers:
        projector = map_projector(family, inventory, folder, config, reading, model, get_tokenizer)
        projector.metadata = card.metadata | provenance(folder, reading) | projector.metadata
    if projector and reading.only_mmproj:
        model, projector = without_language_model(projector, inventory), None
    elif projector:
        model.dropped = without_towers(family, model.dropped)
    if with_tokenizer:
        tokenizer = get_tokenizer()
        model.metadata |= tokenizer.metadata | {"general.name": tokenizer.fit_name(card.name)}
        model.warnings += tokenizer.warnings
    model.warnings += folder.notes
    shards = tuple({tensor.blob: None for tensor in tensors.values()})
    return Source(folder, model, card, shards, frozenset(shards) - _used(tensors, model), projector)


def _read_tokenizer(folder: Folder, config: Settings, family: Family, size: int, reading: Reading) -> Tokenizer:
    elsewhere = reading.tokenizer
    home = open_folder(elsewhere, reading.stream) if elsewhere else folder
    files = TokenizerFiles.open(home, config, reading.pre_tokenizer, folder)
    tokenizer = family.tokenizer(replace(files, generates=family.generates(folder, config)), size)
    return replace(tokenizer, warnings=[*tokenizer.warnings, *home.notes]) if elsewhere else tokenizer


@contextmanager
def _with_tokenizer_problems(folder: Folder, config: Settings, family: Family, reading: Reading) -> Iterator[None]:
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
                _read_tokenizer(folder, config, family, size, reading)
        problems.raise_any()


def _used(tensors: Mapping[str, StoredTensor], model: Model) -> set[Blob]:
    """A weight is dropped under the name that it would have unquantized, and takes its scales with it."""
    dropped = {name for names in model.dropped.values() for name in names}
    return {
        tensor.blob
        for name, tensor in tensors.items()
        if name not in dropped and f"{name.rpartition('.')[0]}.weight" not in dropped
    }


def _read_gguf(path: Path, reading: Reading) -> Source:
    for key in CHECKPOINT_OPTIONS:
        if getattr(reading, key):
            flag = f"--{key.replace('_', '-')}"
            raise OptionError(f"{flag}: is for a checkpoint, but {path} is a GGUF file. Leave it out.")
    header = read_file(path)
    model = read_gguf_model(header, traits_of(header.architecture))
    if reading.with_towers and not (reading.only_mmproj and header.architecture == PROJECTOR):
        flag = "--only-mmproj" if reading.only_mmproj else "--mmproj"
        raise OptionError(
            f"{flag}: is for a checkpoint, but {path} is a GGUF file. Convert a projector's file by itself."
        )
    if not reading.mtp:
        model = model.falling_back(without_mtp(model, NOT_WANTED))
    name = TYPE_IN_NAME.sub("", part[1] if (part := PART.fullmatch(path.name)) else path.stem)
    folder = Folder(str(path), name, {})
    if "gguf_tools.version" not in header.metadata:
        model.metadata["gguf_tools.repaired"] = True  # its keys and layout are another converter's
    model.metadata |= provenance(folder, reading)
    # The file that was named may be a first part without tensors, which must not be overwritten either.
    shards = (*{tensor.blob: None for tensor in header.tensors.values()}, LocalFile(path))
    return Source(folder, model, Card(gguf.Metadata(name=as_utf8(name))), shards)
