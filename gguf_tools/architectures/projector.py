"""A checkpoint's towers as one model: llama.cpp's projector file."""

from collections.abc import Sequence

from gguf_tools.architectures.encoder import LanguageModel
from gguf_tools.architectures.family import Family
from gguf_tools.architectures.parts.towers import Tower
from gguf_tools.architectures.scope import Ledger, Scope
from gguf_tools.errors import OptionError, UnsupportedError
from gguf_tools.model import PROJECTOR, Model
from gguf_tools.options import Reading
from gguf_tools.storage import Folder, Settings
from gguf_tools.weights import Inventory


def map_projector(
    family: Family, inventory: Inventory, folder: Folder, config: Settings, reading: Reading, text: LanguageModel
) -> Model:
    """The accounting is that of a language model, over the towers' weights."""
    towers = _stored_towers(family, inventory, folder, "--only-mmproj" if reading.only_mmproj else "--mmproj")
    prefixes = tuple(prefix for tower in towers for prefix in tower.prefixes)
    own = Inventory({name: weight for name, weight in inventory.weights.items() if name.startswith(prefixes)})
    own.dispensable = inventory.dispensable
    ledger = Ledger(own, folder)
    model = Model(PROJECTOR, {}, {}, 0)
    for tower in towers:
        assert tower.encoder
        sense, slots = tower.encoder.describe(tower.kind, Scope(ledger), config, text)
        # Older builds know only the key without a kind.
        type_key = "projector_type" if len(towers) == 1 else f"{tower.kind}.projector_type"
        keys = {f"has_{tower.kind}_encoder": True, type_key: tower.encoder.projector_type, **sense.flags}
        keys |= {f"{tower.kind}.{key}": value for key, value in sense.keys.items()}
        model.metadata |= {f"{PROJECTOR}.{key}": value for key, value in keys.items()}
        model.slots |= slots
    ledger.close(reading.drop)
    model.dropped, model.warnings = own.dropped, ledger.warnings
    return model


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
