"""From an adapter and its base to the model whose difference from the base is the adapter's file."""

from dataclasses import replace

import numpy as np

from gguf_tools import limits
from gguf_tools.adapters.file_config import implied_config
from gguf_tools.adapters.for_a_file import add_pairs, unplaced
from gguf_tools.adapters.merge import Merge
from gguf_tools.architectures import (
    Family,
    all_families,
    find_family,
    map_model,
    outline_model,
    source_shapes,
    traits_of,
)
from gguf_tools.architectures.scope import stand_in
from gguf_tools.errors import ConversionError, OptionError, UnsupportedError
from gguf_tools.gguf_file import Metadata
from gguf_tools.metadata.card import read_card
from gguf_tools.metadata.provenance import provenance
from gguf_tools.model import MERGE_IT, Model
from gguf_tools.options import Reading
from gguf_tools.pipeline.checkpoints import read_weights
from gguf_tools.pipeline.origin import Origin
from gguf_tools.pipeline.source import Source
from gguf_tools.planning.adapter import Base
from gguf_tools.planning.pairs import is_adapted
from gguf_tools.schemes import recognize
from gguf_tools.sources import read_config
from gguf_tools.sources.gguf_model import read_gguf_model
from gguf_tools.sources.shards import has_weights
from gguf_tools.storage import Folder, Settings
from gguf_tools.weights import Inventory

FOR_A_MODEL = "vocab_only", "tokenizer", "pre_tokenizer", "chat_template", "with_towers"
GIVE_THE_CHECKPOINT = "Give its checkpoint as --base."
INVOCATION = "alora_invocation_tokens"


def read_adapter(origin: Origin, reading: Reading) -> Source:
    if given := [key for key in FOR_A_MODEL if getattr(reading, key)]:
        flag = "--mmproj" if given[0] == "with_towers" else f"--{given[0].replace('_', '-')}"
        raise OptionError(f"{flag}: is for a whole model, and only an adapter is written. {MERGE_IT}")
    (adapter,) = origin.adapters
    base, model = _on_a_file(origin, reading) if origin.file else _on_a_checkpoint(origin, reading)
    card = read_card(adapter.folder, Settings({}, ""), replace(model, slots={}))
    card = replace(card, facts=replace(card.facts, size_label=None))
    model.metadata = card.metadata | provenance(adapter.folder, reading) | _invocation(adapter.config) | model.metadata
    model.warnings += adapter.folder.notes
    return Source(adapter.folder, model, card, origin.adapter_files, adapters=origin.adapters, base=base)


def _on_a_checkpoint(origin: Origin, reading: Reading) -> tuple[Base, Model]:
    config = read_config(origin.folder, reading.set)
    family = find_family(config, reading.architecture)
    is_whole = origin.in_memory is not None or has_weights(origin.folder)
    inventory = read_weights(origin, config, recognize)[1] if is_whole else _stand_ins(family, config)
    base, adapted = _adapted(family, inventory, origin, config, reading)
    is_quantized = "quantization_config" in config or "hf_quant_config.json" in origin.folder
    return Base(base, is_outline=is_quantized and not is_whole), adapted


def _on_a_file(origin: Origin, reading: Reading) -> tuple[Base, Model]:
    assert origin.file
    header = origin.file.header
    file = read_gguf_model(header, traits_of(header.architecture))
    family, config = family_of_file(file, header.label)
    adapted = _adapted(family, _stand_ins(family, config), origin, config, reading)[1]
    for name, weight in adapted.slots.items():
        if is_adapted(weight) and any(piece.was_multiplied for piece in weight.pieces):
            raise UnsupportedError(
                f"{name}: has a number of the base's config in it, which {header.label} does not record. "
                f"{GIVE_THE_CHECKPOINT}"
            )
    return Base(file), adapted


def family_of_file(file: Model, label: str) -> tuple[Family, Settings]:
    """It has no config, so each family of its architecture is tried on the one that its keys imply."""
    for family in (each for each in all_families() if each.has_layers and each.architecture == file.architecture):
        if _gives(family, config := implied_config(file, label, family.tiny), file):
            return family, config
    raise UnsupportedError(
        f"--base: {label} does not say enough of the checkpoint that it was made from. {GIVE_THE_CHECKPOINT}"
    )


def _gives(family: Family, config: Settings, file: Model) -> bool:
    """Whether that is the file's model, as far as its matrices show."""
    try:
        model = outline_model(family, Folder("", "", {}), config, Reading(mtp=False))
    except ConversionError:
        return False
    model = model.falling_back(each for each in model.fallbacks() if each.slots.keys() & file.slots.keys())
    ours, theirs = (
        {
            name: weight.shape
            for name, weight in each.slots.items()
            if len(weight.shape) > 1 and name.endswith(".weight")
        }
        for each in (model, file)
    )
    unread = file.traits.peer_surplus(file)
    return ours.items() <= theirs.items() and all(
        file.only_drafts(name) or name.startswith(unread) for name in theirs.keys() - ours.keys()
    )


def _stand_ins(family: Family, config: Settings) -> Inventory:
    return Inventory({name: stand_in(name, shape) for name, shape in source_shapes(family, config).items()})


def _adapted(
    family: Family, inventory: Inventory, origin: Origin, config: Settings, reading: Reading
) -> tuple[Model, Model]:
    """The base without the adapter, and with it. The second accounts for the adapter's tensors alone."""
    base = map_model(family, inventory.copy(), origin.folder, config, reading)
    merge = Merge(inventory, base)
    dropped = add_pairs(merge, origin.adapters[0])
    adapted = map_model(family, merge.result(config)[0], origin.folder, config, reading)
    left_out = unplaced(merge, adapted)
    adapted.dropped = dropped | {f"pairs on {reason}": names for reason, names in left_out.items()}
    adapted.warnings = [f"The adapter's file lacks what was learned outside the language model. {MERGE_IT}"] * any(
        tower.why_left_out in left_out for tower in family.towers
    )
    return base, adapted


def _invocation(config: Settings) -> Metadata:
    if not (tokens := config.list_of(INVOCATION, int)):
        return {}
    if not all(0 <= token < limits.VOCABULARY for token in tokens):
        raise config.invalid(INVOCATION, "a list of tokens' numbers")
    return {"adapter.alora.invocation_tokens": np.array(tokens, np.uint32)}
