"""Open, recognize and map: from a source to a model in llama.cpp's terms. No weight is read."""

import os
import posixpath
import re
from dataclasses import replace
from pathlib import Path

import gguf

from gguf_tools.architectures import traits_of
from gguf_tools.architectures.parts.mtp import NOT_WANTED, without_mtp
from gguf_tools.collector import rare_collections
from gguf_tools.errors import OptionError
from gguf_tools.gguf_file.parts import PART
from gguf_tools.metadata.card import Card
from gguf_tools.metadata.overrides import apply_overrides
from gguf_tools.metadata.provenance import provenance
from gguf_tools.model import PROJECTOR
from gguf_tools.options import InMemory, PathLike, Reading
from gguf_tools.pipeline.checkpoints import Recognize, read_checkpoint
from gguf_tools.pipeline.origin import find_origin
from gguf_tools.pipeline.source import Source
from gguf_tools.schemes import recognize
from gguf_tools.sources.gguf_files import GgufFile, names_gguf, open_gguf
from gguf_tools.sources.gguf_model import read_gguf_model
from gguf_tools.storage import Folder, LocalFile
from gguf_tools.storage.text import as_utf8
from gguf_tools.tokenizer.chat_templates import template_faults

CHECKPOINT_OPTIONS = ("set", "drop", "tokenizer", "pre_tokenizer", "architecture", "base", "merge", "adapters")
TYPE_IN_NAME = re.compile(r"(?i)(?<=.)([-._]([IT]?Q\d(_[0-9A-Z]{1,3})*|B?F16|F32|NVFP4|F8_E4M3|MXFP4(_MOE)?))+$")


@rare_collections()
def read_source(
    source: PathLike | InMemory | GgufFile,
    reading: Reading,
    recognize: Recognize = recognize,
    with_tokenizer: bool = True,
) -> Source:
    if not isinstance(source, InMemory | GgufFile | str | os.PathLike):
        raise OptionError(f"source: is a {type(source).__name__}. Give a path, a hub id or InMemory(model, tokenizer).")
    if isinstance(source, GgufFile):
        opened = _read_gguf(source, reading)
    elif not isinstance(source, InMemory) and names_gguf(source, reading.hub):
        opened = _read_gguf(open_gguf(source, reading.stream, reading.hub), reading)
    elif (origin := find_origin(source, reading)).stays_apart:
        from gguf_tools.pipeline.adapter_files import read_adapter

        opened = read_adapter(origin, reading)
    else:
        opened = read_checkpoint(origin, reading, recognize, with_tokenizer)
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


def _read_gguf(file: GgufFile, reading: Reading) -> Source:
    header, path = file.header, file.folder.label
    for key in CHECKPOINT_OPTIONS:
        if getattr(reading, key):
            flag = f"--{key.replace('_', '-').removesuffix('s')}"
            raise OptionError(f"{flag}: is for a checkpoint, but {path} is a GGUF file. Leave it out.")
    model = read_gguf_model(header, traits_of(header.architecture))
    if reading.with_towers and not (reading.only_mmproj and header.architecture == PROJECTOR):
        flag = "--only-mmproj" if reading.only_mmproj else "--mmproj"
        raise OptionError(
            f"{flag}: is for a checkpoint, but {path} is a GGUF file. Convert a projector's file by itself."
        )
    if not reading.mtp:
        model = model.falling_back(without_mtp(model, NOT_WANTED))
    name = TYPE_IN_NAME.sub("", part[1] if (part := PART.fullmatch(file.name)) else Path(file.name).stem)
    folder = replace(file.folder, name=name)
    if "gguf_tools.version" not in header.metadata:
        model.metadata["gguf_tools.repaired"] = True  # its keys and layout are another converter's
    model.metadata |= provenance(Folder(path, name, {}), reading)  # the keys that name its checkpoint stay
    if folder.repo:
        place = f"{folder.repo}@{folder.revision}"
        model.metadata["gguf_tools.source.file"] = posixpath.join(place, folder.subfolder, file.name)
    model.warnings += folder.notes
    return Source(folder, model, Card(gguf.Metadata(name=as_utf8(name))), file.blobs)
