"""What a part is, and what it is told of the model that it is in."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar, cast

from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.gguf_file import Metadata
from gguf_tools.storage import Settings
from gguf_tools.weights import Selection, Weight

T = TypeVar("T")
Fact: TypeAlias = T | Callable[[Settings], T]  # the same in all of a family's models, or read from the config


@dataclass
class Network:
    """A model while its parts describe it."""

    source: Scope
    config: Settings
    body: Scope  # holds the embedding and the layers
    width: int
    vocabulary: int
    context: int
    stored_layers: Sequence[int]  # the number under which each layer is stored
    centred_norms: bool  # their weights are stored as distances from one
    norm_bias: bool
    keys: Metadata = field(default_factory=dict)  # without the architecture's name
    metadata: Metadata = field(default_factory=dict)  # the keys that do not go under that name
    slots: dict[str, Weight] = field(default_factory=dict)
    _known: dict[object, Any] = field(default_factory=dict)

    def once(self, work_out: Callable[["Network"], T]) -> T:
        """For what spans all layers, and is needed in each."""
        if work_out not in self._known:
            self._known[work_out] = work_out(self)
        return cast(T, self._known[work_out])

    @property
    def layers(self) -> int:
        return len(self.stored_layers)

    def norms(self, scope: Scope, width: int, **names: str) -> Slots:
        """Each keyword is a slot, and its value the stored module."""
        for slot, name in names.items():
            weight = scope.take(f"{name}.weight", width)
            yield f"{slot}.weight", weight.map(lambda values: values + 1) if self.centred_norms else weight
            if self.norm_bias:
                yield f"{slot}.bias", scope.take(f"{name}.bias", width)


class Part:
    """Owns some of a model's keys, tensors and refusals. Both come in the order of a family's parts."""

    def state(self, net: Network) -> None:
        """Once: refuses what llama.cpp would get wrong, and adds its keys and any tensors outside the layers."""

    def slots(self, net: Network, layer: Scope, index: int) -> Slots:
        """For each layer: GGUF names, without `blk.N.`, and their weights."""
        return iter(())


@dataclass(frozen=True)
class Rule(Part):
    """A function as a part that has no tensors in the layers."""

    apply: Callable[[Network], None]

    def state(self, net: Network) -> None:
        self.apply(net)


@dataclass(frozen=True)
class Tensors(Part):
    """A function as a part that has no keys."""

    take: Callable[[Network, Scope, int], Slots]

    def slots(self, net: Network, layer: Scope, index: int) -> Slots:
        return self.take(net, layer, index)


@dataclass(frozen=True)
class Group(Part):
    parts: Sequence[Part]

    def state(self, net: Network) -> None:
        for part in self.parts:
            part.state(net)

    def slots(self, net: Network, layer: Scope, index: int) -> Slots:
        for part in self.parts:
            yield from part.slots(net, layer, index)


def settle(fact: Fact[T], config: Settings) -> T:
    return fact(config) if callable(fact) else fact


def flag(key: str, default: bool = False) -> Callable[[Settings], bool]:
    return lambda config: config.flag(key, default)


def integer(key: str, default: int | None = None, **bounds: int) -> Callable[[Settings], int]:
    return lambda config: config.integer(key, default, **bounds)


def number(key: str, default: float | None = None) -> Callable[[Settings], float]:
    return lambda config: config.number(key, default)


def linear(
    scope: Scope, name: str, slot: str, rows: int, columns: int, *, bias: bool = False, order: Selection | None = None
) -> Slots:
    """A projection and its bias, with their rows in `order`."""
    for part, shape in {"weight": (rows, columns), **({"bias": (rows,)} if bias else {})}.items():
        weight = scope.take(f"{name}.{part}", *shape)
        yield f"{slot}.{part}", weight if order is None else weight.rows(order)


def norm(scope: Scope, name: str, slot: str, width: int, *, bias: bool) -> Slots:
    for part in ("weight", "bias") if bias else ("weight",):
        yield f"{slot}.{part}", scope.take(f"{name}.{part}", width)


def per_layer(values: list[int]) -> int | list[int]:
    """As llama.cpp takes a number that may differ from layer to layer."""
    return values if len(set(values)) > 1 else values[0]
