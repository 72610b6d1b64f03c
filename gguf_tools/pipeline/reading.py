"""Open, recognize and map: from a source to a model in llama.cpp's terms. No weight is read."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import gguf

from gguf_tools.architectures import find_family, map_model
from gguf_tools.checkpoint import Card, local_folder, open_checkpoint, read_card, read_config
from gguf_tools.errors import OptionError
from gguf_tools.gguf_file import Metadata, is_gguf, read_file
from gguf_tools.model import Model
from gguf_tools.options import Options, PathLike
from gguf_tools.repair import read_gguf_model
from gguf_tools.schemes import Declared, read_declared, recognize
from gguf_tools.storage import Blob, Folder, LocalFile, StoredTensor
from gguf_tools.tokenizer import read_tokenizer
from gguf_tools.version import __version__
from gguf_tools.weights import Inventory

Recognize = Callable[[Mapping[str, StoredTensor], Declared], Inventory]

CHECKPOINT_OPTIONS = ("set", "drop", "tokenizer", "pre_tokenizer", "architecture")


@dataclass(frozen=True)
class Source:
    folder: Folder
    model: Model
    card: Card
    shards: tuple[Blob, ...]


def read_source(source: PathLike, options: Options, recognize: Recognize = recognize) -> Source:
    if is_gguf(Path(source)):
        return _read_gguf(Path(source), options)
    folder = local_folder(Path(source))
    config = read_config(folder, options.get("set", {}))
    family = find_family(config, options.get("architecture"))
    declared = read_declared(folder, config)
    checkpoint = open_checkpoint(folder, config)
    model = map_model(family, recognize(checkpoint.tensors, declared), folder, config, options)

    elsewhere = options.get("tokenizer")
    tokenizer_folder = local_folder(Path(elsewhere)) if elsewhere else folder
    tokenizer = read_tokenizer(
        tokenizer_folder, config, model.architecture, model.vocabulary_size, options.get("pre_tokenizer")
    )
    card = read_card(folder, config, model)
    model.metadata = card.metadata | _provenance(folder, options) | model.metadata | tokenizer.metadata
    model.metadata["general.name"] = tokenizer.fit_name(card.name)
    model.warnings += [*checkpoint.warnings, *tokenizer.warnings]
    return Source(folder, model, card, tuple({tensor.blob: None for tensor in checkpoint.tensors.values()}))


def _read_gguf(path: Path, options: Options) -> Source:
    for key in CHECKPOINT_OPTIONS:
        if options.get(key):
            raise OptionError(
                f"--{key.replace('_', '-')}: is for a checkpoint, but {path} is a GGUF file. Leave it out."
            )
    header = read_file(path)
    model = read_gguf_model(header)
    folder = Folder(str(path), path.stem, {})
    model.metadata |= _provenance(folder, options)
    shards = tuple({tensor.blob: None for tensor in header.tensors.values()}) or (LocalFile(path),)
    return Source(folder, model, Card(gguf.Metadata(name=path.stem)), shards)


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
        overrides.append(f"--tokenizer {os.fsencode(Path(os.path.abspath(tokenizer)).name).decode(errors='replace')}")
    return keys | ({"gguf_tools.overrides": overrides} if overrides else {})
