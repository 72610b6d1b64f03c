"""The accounting: every stored weight is taken with the shape that the config implies, or dropped with a reason."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gguf_tools import limits
from gguf_tools.architectures.modules import Modules, read_modules
from gguf_tools.errors import ConversionError, Problems, SourceError
from gguf_tools.storage import Folder, Reader
from gguf_tools.weights import Inventory, Weight, computed, stack

Slots = Iterator[tuple[str, Weight]]
Names = str | Sequence[str]  # of several, the stored one counts

ENOUGH_PROBLEMS = 2000


class Ledger:
    def __init__(self, inventory: Inventory, folder: Folder | None = None, mtp: bool = True) -> None:
        self.inventory = inventory
        self.folder = folder or Folder("", "", {})  # for a family that has settings outside config.json
        self.mtp = mtp  # whether layers for multi-token prediction are wanted
        self.remaining = dict(inventory.weights)
        self.reasons: dict[str, str] = {}  # for leaving out whatever remains under a prefix
        self.problems = Problems()
        self.invented = 0  # rows of stand-ins; reordering them takes memory, and only the config vouches for them
        self.warnings: list[str] = []

    @cached_property
    def modules(self) -> Modules:
        return read_modules(self.folder)

    def take(self, name: str, shape: tuple[int, ...]) -> Weight:
        """Goes on with a stand-in after a problem, so that the user hears of them all at once."""
        found = self.remaining.pop(name, None)
        if isinstance(found, Weight) and found.shape == shape:
            return found
        assert found is not None or name not in self.inventory.weights, f"{name} was taken twice"
        if found is None:
            found = SourceError(
                f"{name}: is missing. Check that the download is complete and config.json is this model's."
            )
        elif isinstance(found, Weight):
            found = SourceError(
                f"{name}: has the shape {list(found.shape)}, but config.json implies {list(shape)}. "
                "Use the config that belongs to these weights, or correct it with --set KEY=VALUE."
            )
        self.problems.add(found)
        self.invented += max(shape)
        if self.problems.count >= ENOUGH_PROBLEMS or self.invented > limits.WIDTH:
            self.problems.raise_any()
        return stand_in(name, shape)

    def take_each(self, prefix: str, name: str, shape: tuple[int, ...]) -> Weight:
        return stack(self.take(f"{prefix}{index}.{name}", shape[1:]) for index in range(shape[0]))

    def holds_any(self, prefix: str, declared: bool) -> bool:
        """`declared` is the config's word for it, which counts only where there is no checkpoint to look at."""
        return any(name.startswith(prefix) for name in self.inventory.weights)

    def close(self, drop: Sequence[str]) -> None:
        """Settles what no slot took. `drop` has the user's patterns for that."""
        prefixes = tuple(self.reasons)
        for name in self.remaining:
            if name.startswith(prefixes):
                self.inventory.drop(name, next(self.reasons[prefix] for prefix in prefixes if name.startswith(prefix)))
            elif name in self.inventory.dispensable:
                self.inventory.drop(name, self.inventory.dispensable[name])
            elif name.endswith("rotary_emb.inv_freq"):
                self.inventory.drop(name, "rotary frequencies, which follow from the config")
            elif any(re.search(pattern, name) for pattern in drop):
                self.inventory.drop(name, "asked for with --drop")
            else:
                self.problems.add(_surplus(name))
        self.problems.raise_any()


class ConfigLedger(Ledger):
    """Where there is only a config: whatever is asked for is there, as a stand-in."""

    def __init__(self, folder: Folder | None = None, mtp: bool = True, lists_experts: bool = True) -> None:
        super().__init__(Inventory(), folder, mtp)
        self.lists_experts = lists_experts  # one by one, which takes seconds for the largest models
        self.shapes: dict[str, tuple[int, ...]] = {}

    def take(self, name: str, shape: tuple[int, ...]) -> Weight:
        self.shapes[name] = shape
        return stand_in(name, shape)

    def take_each(self, prefix: str, name: str, shape: tuple[int, ...]) -> Weight:
        return super().take_each(prefix, name, shape) if self.lists_experts else stand_in(prefix + name, shape)

    def holds_any(self, prefix: str, declared: bool) -> bool:
        return declared


@dataclass(frozen=True)
class Scope:
    """The stored weights under one prefix."""

    ledger: Ledger
    prefix: str = ""

    def scope(self, name: str) -> "Scope":
        return Scope(self.ledger, f"{self.prefix}{name}." if name else self.prefix)

    def locate(self, witness: str, *places: str) -> "Scope":
        """The first of these scopes that holds the weight `witness`; the very first if none does."""
        scopes = [self.scope(place) for place in places]
        return next((scope for scope in scopes if scope.has(witness)), scopes[0])

    def stored(self, names: Names, ending: str = "") -> str:
        """The first of these names that a weight has, with this ending; the very first if none does."""
        return names if isinstance(names, str) else next((name for name in names if self.has(name + ending)), names[0])

    def has(self, name: str) -> bool:
        return self.prefix + name in self.ledger.inventory.weights

    def holds_any(self, declared: bool = False) -> bool:
        return self.ledger.holds_any(self.prefix, declared)

    def peek(self, name: str) -> Weight | None:
        found = self.ledger.inventory.weights.get(self.prefix + name)
        return found if isinstance(found, Weight) else None

    def take(self, name: str, *shape: int) -> Weight:
        return self.ledger.take(self.prefix + name, shape)

    def take_each(self, name: str, *shape: int) -> Weight:
        """A stack of the weight of this name in each numbered module."""
        return self.ledger.take_each(self.prefix, name, shape)

    def drop(self, start: str, reason: str) -> None:
        """Leaves out whatever begins so and is not taken."""
        self.ledger.reasons[self.prefix + start] = reason

    def drop_if_zero(self, end: str, reason: str) -> None:
        """Leaves out the vectors that end so, hold only zeros and are not taken. It reads them."""
        inventory = self.ledger.inventory
        with Reader() as reader:
            for name, weight in inventory.weights.items():
                is_meant = name.startswith(self.prefix) and name.endswith(end) and name not in inventory.dispensable
                if is_meant and isinstance(weight, Weight) and len(weight.shape) == 1 and not weight.load(reader).any():
                    inventory.dispensable[name] = reason

    def warn(self, text: str) -> None:
        self.ledger.warnings.append(text)


def stand_in(name: str, shape: tuple[int, ...]) -> Weight:
    return computed(name, shape, lambda _: np.zeros(shape, np.float32))


def _surplus(name: str) -> ConversionError:
    if re.search(r"\.lora_[AB]\.", name):
        return SourceError(
            f"{name}: belongs to a LoRA adapter. Save the adapter with PEFT's save_pretrained, and convert that."
        )
    return SourceError(
        f"{name}: has no place in the model that config.json describes, and leaving it out may change the model. "
        "If you know that it does not, pass --drop REGEX."
    )
