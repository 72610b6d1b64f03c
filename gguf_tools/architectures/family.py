"""What a family of models declares, and how one is run."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, ClassVar, Self

from gguf_tools.architectures.parts.towers import Tower
from gguf_tools.architectures.pooling import add_pooling, names_a_classifier, without_need_of_a_head
from gguf_tools.architectures.scope import ConfigLedger, Ledger, Scope
from gguf_tools.model import Model, Traits
from gguf_tools.options import Reading
from gguf_tools.sources.module_folders import MODULES
from gguf_tools.storage import Folder, Settings
from gguf_tools.tokenizer import Tokenizer, TokenizerFiles, read_tokenizer
from gguf_tools.weights import Inventory


@dataclass(frozen=True, eq=False)
class Family(ABC):
    name: str
    architecture: str  # llama.cpp's
    classes: Sequence[str]  # in the config's `architectures`
    model_types: Sequence[str]
    _: KW_ONLY
    tiny: Mapping[str, Any]  # the config of a model that is as small as llama.cpp allows and has every kind of slot
    traits: Traits = field(default_factory=Traits)  # the same in all families of an architecture
    tokenizer: Callable[[TokenizerFiles, int], Tokenizer] = read_tokenizer
    towers: Sequence[Tower] = ()  # with any, the config may hold the language model's as a section

    has_layers: ClassVar[bool] = True  # of its own, and so traits and slots to measure

    @property
    def has_projector(self) -> bool:
        return any(tower.encoder for tower in self.towers)

    def generates(self, folder: Folder, config: Settings) -> bool:
        """Or else the model embeds or scores texts."""
        return not (self.traits.only_embeds or MODULES in folder or names_a_classifier(config))

    @abstractmethod
    def describe(self, source: Scope, config: Settings) -> Model:
        """Takes each stored weight for its slot, or drops it with a reason."""

    def variant(self, name: str, classes: Sequence[str], model_types: Sequence[str], **differences: Any) -> Self:
        return replace(self, name=name, classes=classes, model_types=model_types, **differences)


def map_model(family: Family, inventory: Inventory, folder: Folder, config: Settings, reading: Reading) -> Model:
    ledger = Ledger(inventory, folder, reading.mtp)
    model = family.describe(Scope(ledger), without_need_of_a_head(ledger, config))
    add_pooling(model, ledger, config)
    ledger.close(reading.drop)
    model.dropped |= inventory.dropped
    model.warnings += ledger.warnings
    if reading.architecture:
        model.warnings.append(f"It was read as {family.name} on your word. Only its tensors' shapes were checked.")
    return model


def outline_model(family: Family, folder: Folder, config: Settings, reading: Reading) -> Model:
    """From the config alone, with stand-ins for the weights."""
    ledger = ConfigLedger(folder, reading.mtp, lists_experts=False)
    model = family.describe(Scope(ledger), config)
    add_pooling(model, ledger, config)
    model.warnings += ledger.warnings
    return model


def source_shapes(family: Family, config: Settings) -> dict[str, tuple[int, ...]]:
    """The tensors that an unquantized checkpoint with this config must have."""
    ledger = ConfigLedger()
    family.describe(Scope(ledger), config)
    return ledger.shapes
