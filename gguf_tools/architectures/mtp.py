"""The extra layer for multi-token prediction (MTP). It only drafts tokens, so a model is whole without it."""

from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.fallbacks import MTP_NOT_LOADED
from gguf_tools.gguf_file import Metadata
from gguf_tools.model import Fallback, Model

NOT_WANTED = "the MTP layer, as asked with --no-mtp"
NOT_RUN = "MTP layers of a kind or number that llama.cpp does not run; they only draft tokens"


def add_mtp_layer(model: Model, stored: Scope, slots: Slots, declared: bool, per_layer: Metadata | None = None) -> None:
    """Appends the layer if `stored` holds one: producers drop it and leave the config as it was.

    `slots` is read only then. `per_layer` has the keys that are lists with an item for each layer, this one included.
    """
    if not stored.ledger.holds_any(stored.prefix, declared):
        return
    if not stored.ledger.mtp:
        stored.drop("", NOT_WANTED)
        return
    architecture = model.architecture
    index = model.metadata[f"{architecture}.block_count"]
    assert isinstance(index, int)
    layer = {f"blk.{index}.{name}": weight for name, weight in slots}
    changed = {"block_count": index + 1, "nextn_predict_layers": 1, **(per_layer or {})}
    keys = {f"{architecture}.{key}": value for key, value in changed.items()}

    before = {key: model.metadata[key] for key in keys if key in model.metadata}
    sources = dict.fromkeys(piece.matrix.name for weight in layer.values() for piece in weight.pieces)
    model.fallbacks.append(
        Fallback(f"{architecture}-mtp", frozenset([*layer, *keys]), {}, before, {MTP_NOT_LOADED: list(sources)})
    )
    model.slots |= layer
    model.metadata |= keys
