"""The extra layer for multi-token prediction (MTP). It only drafts tokens, so a model is whole without it."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from gguf_tools import limits
from gguf_tools.architectures.parts.part import Network, Part, integer, linear
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.gguf_file import Metadata
from gguf_tools.model import Fallback, Model, layer_of
from gguf_tools.storage import Settings

NOT_WANTED = "the MTP layer, as asked with --no-mtp"
NOT_RUN = "MTP layers of a kind or number that llama.cpp does not run; they only draft tokens"
NOT_LOADED = "the MTP layer, which only drafts tokens, and which the target cannot load. --target latest keeps it"
ABSENT_MTP = "absent-mtp"  # the feature of loading a file that counts such a layer and lacks it
NORMS_APART = {
    "nextn.enorm": "pre_fc_norm_embedding",
    "nextn.hnorm": "pre_fc_norm_hidden",
    "nextn.shared_head_norm": "norm",
}
PER_LAYER_KEYS = (
    *("attention.head_count_kv", "attention.compress_ratios", "attention.recurrent_layers"),
    *("feed_forward_length", "swiglu_clamp_exp", "swiglu_clamp_shexp"),
    *("attention.head_count", "attention.sliding_window_pattern"),
)
PLACES_APART = "mtp", "model.mtp", "model.language_model.mtp", "language_model.mtp"
DRAFT_COUNT = integer("num_nextn_predict_layers", 0, least=0, most=limits.LAYERS)


def add_mtp_layer(net: Network, stored: Scope, slots: Slots, declared: bool, per_layer: Metadata | None = None) -> None:
    """Appends the layer if `stored` holds one: producers drop it and leave the config as it was.

    `slots` is read only then. `per_layer` has the keys that are lists with an item for each layer, this one included.
    """
    if stored.holds_any(declared) and not stored.ledger.mtp:
        stored.drop("", NOT_WANTED)
    elif stored.holds_any(declared):
        net.slots |= {f"blk.{net.layers}.{name}": weight for name, weight in slots}
        net.keys |= {"block_count": net.layers + 1, "nextn_predict_layers": 1, **(per_layer or {})}


def draft_inputs(net: Network, layer: Scope) -> Slots:
    """They join the next token's embedding with the hidden state."""
    yield from linear(layer, "eh_proj", "nextn.eh_proj", net.width, 2 * net.width)
    yield from net.norms(layer, net.width, **{"nextn.enorm": "enorm", "nextn.hnorm": "hnorm"})


def one_more_layer(net: Network, layers: Part, final_norm: str = "shared_head.norm") -> None:
    """As DeepSeek V3 stores it, with or without an embedding and a head of its own."""
    layer, width, count = net.body.scope(f"layers.{net.layers}"), net.width, DRAFT_COUNT(net.config)
    if layer.has("input_layernorm.weight") and not layer.has("enorm.weight"):
        return  # an ordinary layer too many, which the accounting refuses

    def slots() -> Slots:
        yield from layers.slots(net, layer, net.layers)
        yield from draft_inputs(net, layer)
        yield from net.norms(layer, width, **{"nextn.shared_head_norm": final_norm})
        for name in "embed_tokens", "shared_head.head":
            if layer.has(f"{name}.weight"):
                yield from linear(layer, name, f"nextn.{name.replace('.', '_')}", net.vocabulary, width)

    add_mtp_layer(net, layer, slots(), count > 0)
    for index in range(1, count):
        net.body.drop(f"layers.{net.layers + index}.", NOT_RUN)


def layer_apart(net: Network, layers: Part, declared: Callable[[Settings], int] = DRAFT_COUNT) -> None:
    """As Qwen3-Next stores it: beside the model, and without an embedding or a head."""
    mtp, count = net.source.locate("fc.weight", *PLACES_APART), declared(net.config)

    def slots() -> Slots:
        yield from layers.slots(net, mtp.scope("layers.0"), net.layers)
        yield from linear(mtp, "fc", "nextn.eh_proj", net.width, 2 * net.width)
        yield from net.norms(mtp, net.width, **NORMS_APART)
        for index in range(1, count):
            mtp.drop(f"layers.{index}.", NOT_RUN)

    add_mtp_layer(net, mtp, slots(), count > 0)


def not_run(*, in_body: Sequence[str] = (), at_top: Sequence[str] = ()) -> Callable[[Network, Part], None]:
    """For an architecture in which llama.cpp runs no such layer. The names of their tensors begin so."""

    def leave_out(net: Network, _: Part) -> None:
        for place, starts in (net.body, in_body), (net.source, at_top):
            for start in starts:
                place.drop(start, NOT_RUN)

    return leave_out


def without_mtp(model: Model, why: str = NOT_LOADED) -> Iterator[Fallback]:
    drafts, blocks = model.count("nextn_predict_layers"), model.count("block_count")
    if not 0 < drafts < blocks <= len(model.slots):
        return
    layer = {name: weight for name, weight in model.slots.items() if layer_of(name) >= blocks - drafts}
    lists = {key: items for key in PER_LAYER_KEYS if isinstance(items := model.value(key), np.ndarray)}
    shortened: Metadata = {"block_count": blocks - drafts, **{key: lists[key][: blocks - drafts] for key in lists}}
    keys = {f"{model.architecture}.{key}": value for key, value in shortened.items()}
    sources = list(dict.fromkeys(piece.matrix.name for weight in layer.values() for piece in weight.pieces))
    feature, dropped = (f"{model.architecture}-mtp", {why: sources}) if layer else (ABSENT_MTP, {})
    yield Fallback(feature, frozenset([*layer, *keys, f"{model.architecture}.nextn_predict_layers"]), {}, keys, dropped)
