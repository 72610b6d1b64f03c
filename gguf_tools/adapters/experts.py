"""One pair for a whole stack of experts, as a pair for each of its stored matrices."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache, partial

from gguf_tools.adapters.changes import Change
from gguf_tools.adapters.names import StoredNames
from gguf_tools.errors import ConversionError, SourceError, UnsupportedError
from gguf_tools.storage import Array, Reader
from gguf_tools.weights import Weight, computed
from gguf_tools.weights.merged import Pair

# A stored name, the number of a matrix in it, and that matrix's rows and columns.
Place = tuple[str, int, tuple[int, int]]


def places_of(change: Change, names: StoredNames, weights: Mapping[str, Weight | ConversionError]) -> list[list[Place]]:
    """For each expert, the stored matrices whose rows make up its own. Empty if the base has no such stack."""

    def shape(name: str) -> tuple[int, ...]:
        if isinstance(weight := weights[name], ConversionError):
            raise weight
        return weight.shape

    if stack := names.find(change.name) or names.find(f"{change.name}.weight"):
        count, *sides = shape(stack)
        return [[(stack, expert, (sides[0], sides[1]))] for expert in range(count)] if len(sides) == 2 else []
    module, _, parameter = change.name.rpartition(".")
    parts = ("gate_proj", "up_proj") if parameter == "gate_up_proj" else (parameter,)
    places: list[list[Place]] = []
    while all(found := [names.find(f"{module}.{len(places)}.{part}.weight") for part in parts]):
        places.append([(name, 0, (shape(name)[0], shape(name)[-1])) for name in found if name])
    return places


def orientation(change: Change, places: Sequence[Sequence[Place]]) -> bool | None:
    """Whether the product is the transpose of what is stored; None for square matrices. PEFT's releases differ."""
    assert change.up
    assert change.down
    stored = sum(shape[0] for *_, shape in places[0]), places[0][0][2][1]
    product = change.up.shape[0], change.down.shape[1]
    if change.down.shape[0] % len(places) or product not in (stored, stored[::-1]):
        raise SourceError(
            f"{change.label}: does not fit {len(places)} experts of {list(stored)}. Give the adapter's own base."
        )
    return None if stored[0] == stored[1] else product != stored


def ambiguous(change: Change) -> UnsupportedError:
    return UnsupportedError(
        f"{change.label}: is for square experts, and no other pair shows which way round PEFT has stored it. "
        "Merge it with PEFT's merge_and_unload, and convert that."
    )


def loader() -> Callable[[Weight], Array]:
    """B has each expert's columns spread among the others', so it is read whole, once for all of them."""

    @lru_cache(maxsize=2)
    def load(weight: Weight) -> Array:
        with Reader() as reader:
            return weight.load(reader)

    return load


def expert_pairs(
    change: Change, places: Sequence[Sequence[Place]], is_transposed: bool, load: Callable[[Weight], Array]
) -> Iterator[tuple[str, int, Pair]]:
    """A is [expert, rank, columns], and B is [rows, rank, expert]."""
    all_up, all_down, count = change.up, change.down, len(places)
    assert all_up
    assert all_down
    rank = all_down.shape[0] // count

    def up_of(expert: int, _: Reader) -> Array:
        return load(all_up)[:, expert::count]

    for expert, parts in enumerate(places):
        up = computed(all_up.name, (all_up.shape[0], rank), partial(up_of, expert))
        pair = Pair(up, all_down.rows(range(expert * rank, (expert + 1) * rank)))
        pair = pair.transpose() if is_transposed else pair
        for (name, index, _), rows in zip(parts, pair.up.split(*(shape[0] for *_, shape in parts)), strict=True):
            yield name, index, Pair(rows, pair.down)
