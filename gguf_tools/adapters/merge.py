"""A checkpoint's weights with adapters' changes in them. A family maps those as it maps any others."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from gguf_tools.adapters import experts
from gguf_tools.adapters.changes import Change, read_changes
from gguf_tools.adapters.config import factor
from gguf_tools.adapters.names import StoredNames
from gguf_tools.errors import ConversionError, Problems, SourceError
from gguf_tools.model import Model, Traits
from gguf_tools.sources.adapter import Adapter
from gguf_tools.storage import Settings
from gguf_tools.weights import Inventory, Weight, constant
from gguf_tools.weights.merged import Pair, Update, merged

HEAD = "lm_head.weight"
TEXT_SECTIONS = "text_config", "llm_config"
OWN_BASE = "Give the model that the adapter was trained on, with --base."


@dataclass
class Merge:
    """`base` is the model without any adapter, which tells the embedding and the head."""

    inventory: Inventory
    base: Model
    updates: dict[str, dict[int, list[Update]]] = field(default_factory=dict)  # by stored name, and piece
    grown: dict[str, Weight] = field(default_factory=dict)  # that have rows for more tokens, or fewer

    def __post_init__(self) -> None:
        self.embedding = self.base.slots["token_embd.weight"].name
        own_head = self.base.slots.get("output.weight", self.base.slots["token_embd.weight"]).name
        self.is_tied = own_head == self.embedding and not self.base.traits.only_embeds
        self.weights = dict(self.inventory.weights)
        self.head = StoredNames(self.weights).find(HEAD) or HEAD if own_head == self.embedding else own_head
        if self.is_tied:
            self.weights[self.head] = self.weights[self.embedding]
        self.names = StoredNames(self.weights)

    def add(self, adapter: Adapter, changes: Sequence[Change]) -> None:
        problems, load = Problems(), experts.loader()
        stacks = [
            (change, experts.places_of(change, self.names, self.weights)) for change in changes if change.is_stack
        ]
        turns = {experts.orientation(change, places) for change, places in stacks if places} - {None}
        for change, places in stacks:
            with problems.collect():
                if not places:
                    raise _unknown(change)
                if len(turns) != 1:
                    raise experts.ambiguous(change)
                for name, index, pair in experts.expert_pairs(change, places, True in turns, load):
                    pair = pair._replace(up=pair.up.times(factor(adapter.config, change.module, pair.down.shape[0])))
                    self._note(name, index, Update(adapter.share, pair=pair))
        has_own_head = any(self._stored(each) == self.head for each in changes if each.tokens or each.was_trained)
        for change in (change for change in changes if not change.is_stack):
            with problems.collect():
                self._add(adapter, change, is_alone=not has_own_head)
        problems.raise_any()

    def result(self, config: Settings) -> tuple[Inventory, Settings]:
        """The config then has the new number of tokens, and a head of its own if that differs from the embedding."""
        weights, values = dict(self.weights), dict[str, object]()
        for name in self.updates.keys() | self.grown.keys():
            like, weight = self._weight(name, as_stored=True), self._weight(name)
            pieces = [
                merged(piece, self.updates.get(name, {}).get(index, []), like.pieces[index])
                for index, piece in enumerate(weight.pieces)
            ]
            weights[name] = Weight(weight.shape, tuple(pieces))
        if self.embedding in self.grown:
            values["vocab_size"] = self.grown[self.embedding].shape[0]
        if self.is_tied and self.updates.get(self.head) != self.updates.get(self.embedding):
            values["tie_word_embeddings"] = False
        elif self.is_tied:
            del weights[self.head]
        sections = {key: {**config.values[key], **values} for key in TEXT_SECTIONS if config.section(key)}
        return replace(self.inventory.copy(), weights=weights), config.with_values(**values, **sections)

    def _add(self, adapter: Adapter, change: Change, is_alone: bool) -> None:
        if (name := self._stored(change)) is None:
            raise _unknown(change)
        tied = [self.head] if self.is_tied and name == self.embedding else []
        if self.is_tied and name == self.head and not change.was_trained:
            change = replace(change, replacement=None)  # a copy of the embedding's
        replacement, weight = change.replacement, self._weight(name)
        if replacement and name in (self.embedding, self.head) and replacement.shape[1:] == weight.shape[1:]:
            if replacement.shape != self._weight(name, as_stored=True).shape:
                for each in name, *tied:
                    weight = self.grown.setdefault(each, replacement)
            # Resizing keeps a head tied, and so does training some tokens; a saved module does only if asked to.
            is_shared = not change.was_trained or adapter.config.flag("ensure_weight_tying", False)
        else:
            is_shared = True
        for index, update in enumerate(_updates(adapter, change, weight, self.base.traits)):
            self._note(name, index, update)
            if tied and is_alone and is_shared and (update.replacement or update.tokens):
                shared = replace(update, pair=None, lengths=None) if update.pair else update
                self._note(self.head, index, shared)

    def _note(self, name: str, index: int, update: Update) -> None:
        self.updates.setdefault(name, {}).setdefault(index, []).append(update)

    def _stored(self, change: Change) -> str | None:
        is_head = change.name.split(".")[-2:] == HEAD.split(".")
        return self.head if is_head and self.head in self.weights else self.names.find(change.name)

    def _weight(self, name: str, as_stored: bool = False) -> Weight:
        weight = self.weights[name] if as_stored else self.grown.get(name, self.weights[name])
        if isinstance(weight, ConversionError):
            raise weight
        return weight


def _updates(adapter: Adapter, change: Change, weight: Weight, traits: Traits) -> Iterator[Update]:
    """One for each of the weight's pieces."""

    def check(shape: tuple[int, ...], expected: tuple[int, ...]) -> None:
        if shape != expected:
            raise SourceError(
                f"{change.label}: is for the shape {list(shape)}, but the base's {weight.name} has "
                f"{list(expected)}. {OWN_BASE}"
            )

    pair, is_turned = None, change.is_embedding
    if change.up and change.down:
        pair = Pair(change.up.times(factor(adapter.config, change.module, change.down.shape[0])), change.down)
        # Not by the config's fan_in_fan_out, which PEFT sets anew for each module, and so saves for the last one.
        is_turned |= change.module.endswith(traits.turned_modules)
        pair = pair.transpose() if is_turned else pair
        check(pair.shape, weight.shape)
    if change.added:
        check(change.added.shape, weight.shape)
        pair = Pair(change.added.reshape(weight.size, 1), constant(change.label, [[1.0]]))
    if change.lengths:
        check(change.lengths.shape, weight.shape[is_turned:][:1])
    if change.tokens:
        numbers, rows = change.tokens
        check((max(int(numbers.max()) + 1, weight.shape[0]), rows.shape[1]), weight.shape)
    if change.replacement:
        check(change.replacement.shape, weight.shape)
    for index in range(len(weight.pieces)) if pair or change.tokens or change.replacement else ():
        replacement = change.replacement.pieces[index] if change.replacement else None
        yield Update(adapter.share, replacement, change.tokens, pair, change.lengths, is_turned)


def _unknown(change: Change) -> SourceError:
    return SourceError(f"{change.label}: changes a weight that the base does not have. {OWN_BASE}")


def merge_adapters(
    inventory: Inventory, config: Settings, base: Model, adapters: Sequence[Adapter]
) -> tuple[Inventory, Settings]:
    merge = Merge(inventory, base)
    for adapter in adapters:
        if adapter.config.values.get("alora_invocation_tokens"):
            raise adapter.config.unsupported(
                "alora_invocation_tokens",
                "such an adapter acts only after those tokens, which merged weights cannot do",
                "Convert it by itself, to an adapter's file.",
            )
        merge.add(adapter, read_changes(adapter))
    return merge.result(config)
