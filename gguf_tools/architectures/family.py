"""What a family of models declares, and how one is run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from gguf_tools.architectures.scope import Ledger, Scope, stand_in
from gguf_tools.ggml import TensorType
from gguf_tools.model import Model
from gguf_tools.options import Options
from gguf_tools.storage import Folder, Settings
from gguf_tools.weights import Inventory, Weight


@dataclass(frozen=True)
class Family:
    name: str
    architecture: str  # llama.cpp's
    classes: tuple[str, ...]  # in the config's `architectures`
    model_types: tuple[str, ...]
    describe: Callable[[Scope, Settings], Model]
    tiny: Mapping[str, Any]  # the config of a model that is as small as llama.cpp allows and has every kind of slot
    runtime: str | None = None  # as in a model, and like the next true of its GGUF files too
    allowed_types: Mapping[str, tuple[TensorType, ...]] = field(default_factory=dict)


def map_model(family: Family, inventory: Inventory, folder: Folder, config: Settings, options: Options) -> Model:
    ledger = Ledger(inventory, folder, options.get("mtp", True))
    model = family.describe(Scope(ledger), config)
    ledger.close(options.get("drop", ()))
    model.dropped |= inventory.dropped
    model.warnings += ledger.warnings
    if options.get("architecture"):
        model.warnings.append(f"It was read as {family.name} on your word. Only its tensors' shapes were checked.")
    return model


def outline_model(family: Family, folder: Folder, config: Settings, options: Options) -> Model:
    """From the config alone, with stand-ins for the weights."""
    ledger = _Outline(Inventory(), folder, options.get("mtp", True))
    model = family.describe(Scope(ledger), config)
    model.warnings += ledger.warnings
    return model


def source_shapes(family: Family, config: Settings) -> dict[str, tuple[int, ...]]:
    """The tensors that an unquantized checkpoint with this config must have."""
    ledger = _Wishes(Inventory())
    family.describe(Scope(ledger), config)
    return ledger.shapes


class _Wishes(Ledger):
    def __init__(self, inventory: Inventory, folder: Folder | None = None, mtp: bool = True) -> None:
        super().__init__(inventory, folder, mtp)
        self.shapes: dict[str, tuple[int, ...]] = {}

    def take(self, name: str, shape: tuple[int, ...]) -> Weight:
        self.shapes[name] = shape
        return stand_in(name, shape)

    def holds_any(self, prefix: str, declared: bool) -> bool:
        return declared


class _Outline(_Wishes):
    def take_each(self, prefix: str, name: str, shape: tuple[int, ...]) -> Weight:
        return stand_in(prefix + name, shape)
