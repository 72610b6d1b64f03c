"""A checkpoint's towers as one model: llama.cpp's projector file."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from gguf_tools.architectures.encoder import LanguageModel
from gguf_tools.architectures.family import Family
from gguf_tools.architectures.parts.towers import Tower
from gguf_tools.architectures.scope import Ledger, Scope
from gguf_tools.errors import OptionError, SourceError, UnsupportedError
from gguf_tools.gguf_file import stated
from gguf_tools.model import PROJECTOR, Model, Traits
from gguf_tools.options import Reading
from gguf_tools.storage import Folder, Settings
from gguf_tools.tokenizer import Tokenizer
from gguf_tools.weights import Inventory, Weight

# llama.cpp's converter writes another of the config's numbers there for some towers, and libmtmd goes by the tensors.
TRAITS = Traits(peer_keys=("feed_forward_length",))


def map_projector(
    family: Family,
    inventory: Inventory,
    folder: Folder,
    config: Settings,
    reading: Reading,
    text_model: Model,
    tokenizer: Callable[[], Tokenizer],
) -> Model:
    """The accounting is that of a language model, over the towers' weights."""
    towers = _stored_towers(family, inventory, folder, "--only-mmproj" if reading.only_mmproj else "--mmproj")
    prefixes = tuple(prefix for tower in towers for prefix in tower.prefixes)
    own = Inventory({name: weight for name, weight in inventory.weights.items() if name.startswith(prefixes)})
    own.dispensable = inventory.dispensable
    ledger = Ledger(own, folder)
    text = LanguageModel(text_model.count("embedding_length"), partial(_embedding, text_model, tokenizer))
    model = Model(PROJECTOR, {}, {}, 0, TRAITS)
    for tower in towers:
        assert tower.encoder
        sense, slots = tower.encoder.describe(tower.kind, Scope(ledger), config, text)
        # Older builds know only the key without a kind.
        has_kind = len(towers) > 1 or tower.encoder.type_has_kind
        type_key = f"{tower.kind}.projector_type" if has_kind else "projector_type"
        keys = {f"has_{tower.kind}_encoder": True, type_key: tower.encoder.projector_type, **sense.flags}
        keys |= {f"{tower.kind}.{key}": value for key, value in sense.keys.items()}
        model.metadata |= {f"{PROJECTOR}.{key}": value for key, value in keys.items()}
        model.slots |= slots
    ledger.close(reading.drop)
    model.dropped, model.warnings = own.dropped, ledger.warnings
    return model


def without_towers(family: Family, dropped: dict[str, list[str]]) -> dict[str, list[str]]:
    """What the language model leaves out, less what its projector has taken."""
    taken = {tower.why_left_out for tower in family.towers}
    return {reason: names for reason, names in dropped.items() if reason not in taken}


def without_language_model(projector: Model, inventory: Inventory) -> Model:
    """It then accounts for all else that is stored."""
    own = {piece.matrix.name for weight in projector.slots.values() for piece in weight.pieces}
    own.update(*projector.dropped.values())
    others = [name for name in inventory.weights if name not in own]
    return replace(
        projector, dropped=projector.dropped | {"the language model, as only the projector was asked for": others}
    )


def _embedding(model: Model, tokenizer: Callable[[], Tokenizer], token: str) -> Weight:
    tokens, table = stated(tokenizer().metadata, "tokenizer.ggml.tokens"), model.slots["token_embd.weight"]
    if token not in tokens:
        raise SourceError(
            f"The tokenizer: has no {token}, which the tower needs. Give the model's own with --tokenizer."
        )
    number = tokens.index(token)
    return table.rows(range(number, number + 1)).reshape(table.shape[1])


def _stored_towers(family: Family, inventory: Inventory, folder: Folder, flag: str) -> Sequence[Tower]:
    towers = [tower for tower in family.towers if _is_stored(tower.prefixes, inventory)]
    if not towers:
        raise OptionError(f"{flag}: {folder.label} has no tower that sees or hears. Leave the flag out.")
    for tower in towers:
        if not tower.encoder:
            raise UnsupportedError(
                f"{flag}: the {tower.kind} tower of {family.name} is not supported. {tower.advice} "
                "Without the flag, its language model converts."
            )
    return towers


def _is_stored(prefixes: tuple[str, ...], inventory: Inventory) -> bool:
    return any(name.startswith(prefixes) for name in inventory.weights)
