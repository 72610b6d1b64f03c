"""From a checkpoint's folder, and any adapters to merge into it, to its models."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cache, partial

from gguf_tools import limits
from gguf_tools.architectures import Family, find_family, map_model, outline_model
from gguf_tools.architectures.projector import map_projector, without_language_model, without_towers
from gguf_tools.errors import Problems, SourceError, UnsupportedError
from gguf_tools.metadata.card import read_card
from gguf_tools.metadata.provenance import provenance
from gguf_tools.model import Model
from gguf_tools.options import Reading
from gguf_tools.pipeline.origin import Origin
from gguf_tools.pipeline.source import Source
from gguf_tools.schemes import QuantizationConfig, check_marks, read_quantization_config
from gguf_tools.sources import for_other_models, open_checkpoint, open_folder, read_config
from gguf_tools.sources.adapter import with_files_of
from gguf_tools.storage import Blob, Folder, Settings, StoredTensor
from gguf_tools.tokenizer import Tokenizer, TokenizerFiles
from gguf_tools.tokenizer.tokenizer import FORMATS
from gguf_tools.weights import Inventory

Recognize = Callable[[Mapping[str, StoredTensor], QuantizationConfig], Inventory]


def read_checkpoint(origin: Origin, reading: Reading, recognize: Recognize, with_tokenizer: bool) -> Source:
    folder, config = origin.folder, read_config(origin.folder, reading.set)
    for adapter in origin.adapters:
        folder = with_files_of(folder, adapter.folder, FORMATS)
    family = find_family(config, reading.architecture)
    tensors: dict[str, StoredTensor] = {}
    inventory, with_tokenizer = Inventory(), with_tokenizer and not reading.only_mmproj
    if reading.vocab_only:  # the weights need not be there
        model = outline_model(family, folder, config, reading)
    else:
        with _with_tokenizer_problems(folder, config, family, reading) if with_tokenizer else nullcontext():
            tensors, inventory, notes = read_weights(origin, config, recognize)
            if origin.adapters:
                from gguf_tools.adapters.merge import merge_adapters

                base = map_model(family, inventory.copy(), folder, config, reading)
                inventory, config = merge_adapters(inventory, config, base, origin.adapters)
            model = map_model(family, inventory, folder, config, reading)
        model.warnings += notes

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
    unused = frozenset(shards) - _used(tensors, model)
    if origin.adapters:
        model.metadata["gguf_tools.merged"] = [f"{each.folder.name}:{each.share:g}" for each in origin.adapters]
    return Source(folder, model, card, shards + origin.adapter_files, unused, projector, origin.adapters)


def read_weights(
    origin: Origin, config: Settings, recognize: Recognize
) -> tuple[dict[str, StoredTensor], Inventory, Sequence[str]]:
    """Also returns what the user should hear of them."""
    checkpoint = open_checkpoint(origin.folder, origin.in_memory)
    declared = read_quantization_config(origin.folder, config, checkpoint.tensors)
    check_marks(checkpoint.tensors, checkpoint.header_notes)
    notes = declared.notes if origin.adapters else checkpoint.warnings + declared.notes
    return checkpoint.tensors, recognize(checkpoint.tensors, declared), notes


def _read_tokenizer(folder: Folder, config: Settings, family: Family, size: int, reading: Reading) -> Tokenizer:
    elsewhere = reading.tokenizer
    home = open_folder(elsewhere, reading.stream, for_other_models(reading.hub)) if elsewhere else folder
    files = TokenizerFiles.open(home, config, reading.pre_tokenizer, folder)
    tokenizer = family.tokenizer(replace(files, generates=family.generates(folder, config)), size)
    return replace(tokenizer, warnings=[*tokenizer.warnings, *home.notes]) if elsewhere else tokenizer


@contextmanager
def _with_tokenizer_problems(folder: Folder, config: Settings, family: Family, reading: Reading) -> Iterator[None]:
    """A user whose weights are refused hears at once if the tokenizer would be too."""
    try:
        yield
    except (SourceError, UnsupportedError) as refusal:
        if refusal.retryable:
            raise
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
