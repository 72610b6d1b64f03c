"""What of an adapter a GGUF adapter can hold: pairs, on weights that reach a slot as they are."""

from collections.abc import Iterator
from dataclasses import replace

from gguf_tools.adapters.changes import Change, read_changes
from gguf_tools.adapters.merge import Merge
from gguf_tools.errors import UnsupportedError, some_of
from gguf_tools.model import MERGE_IT, Model
from gguf_tools.sources.adapter import Adapter
from gguf_tools.weights.merged import updates_of

COPIES = "copies of the base's embedding or head, which PEFT saves beside their pairs"


def add_pairs(merge: Merge, adapter: Adapter) -> dict[str, list[str]]:
    """Returns the tensors that are left out, by reason."""
    changes = read_changes(adapter)
    for change in changes:
        if what := next(_more_than_a_pair(change), None):
            raise UnsupportedError(
                f"{change.label}: belongs to {what}, which an adapter's file cannot hold. {MERGE_IT}"
            )
    merge.add(adapter, changes)
    if merge.grown:
        raise UnsupportedError(f"The adapter: has added tokens, which an adapter's file cannot hold. {MERGE_IT}")
    merge.updates.clear()
    merge.add(adapter, [replace(change, replacement=None) for change in changes])
    if merge.is_tied and merge.updates.keys() & {merge.embedding, merge.head}:
        raise UnsupportedError(
            "The adapter: changes the embedding or the head, which are tied in the base, and llama.cpp would give "
            f"both the same pair. {MERGE_IT}"
        )
    copies = [change.replacement.name for change in changes if change.replacement]
    return {COPIES: copies} if copies else {}


def unplaced(merge: Merge, adapted: Model) -> dict[str, list[str]]:
    """The changed weights that the model leaves out, by reason. It refuses those that a slot is computed from."""
    placed = {piece.matrix.name for weight in adapted.slots.values() for piece in weight.pieces if updates_of(piece)}
    dropped = {reason: [name for name in names if name in merge.updates] for reason, names in adapted.dropped.items()}
    if lost := sorted(merge.updates.keys() - placed.union(*dropped.values())):
        raise UnsupportedError(
            f"{some_of(lost)}: has a pair, but llama.cpp's tensor is computed from that weight. {MERGE_IT}"
        )
    return {reason: names for reason, names in dropped.items() if names}


def _more_than_a_pair(change: Change) -> Iterator[str]:
    if change.lengths:
        yield "DoRA"
    if change.name.endswith(".bias"):
        yield "a trained bias"
    if change.tokens:
        yield "trained tokens"
    if change.was_trained:
        yield "a module that was trained whole (modules_to_save)"
