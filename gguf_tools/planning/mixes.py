"""The outtypes of 4 to 6 bits. Each gives some slots more bits: the same ones as llama-quantize does under its name."""

import re
from collections.abc import Iterator

from gguf_tools import ggml
from gguf_tools.model import Model, layer_of, slot_of
from gguf_tools.output_types import USUAL_TYPES
from gguf_tools.planning.types import float_type, must_be_f32

EMBEDDINGS = ("token_embd.weight", "per_layer_token_embd.weight")
VALUE_SLOTS = ("attn_v", "attn_qkv", "attn_kv_b")
# Small or delicate, so they stay floats.
LEFT_ALONE = re.compile(r"per_layer_model_proj|altup|laurel|attn_rel_b|time_mix_(?!key|value|receptance|gate|output)")


def mix_types(model: Model, outtype: str, has_imatrix: bool) -> dict[str, ggml.TensorType]:
    """For every slot that may be quantized, whatever its width."""
    names = sorted(
        (name for name, weight in model.slots.items() if not must_be_f32(name, weight)),
        key=lambda name: (layer_of(name), name),
    )
    kinds = dict.fromkeys(names, USUAL_TYPES[outtype])
    if outtype != "nvfp4":
        kinds.update(_exceptions(model, names, outtype, has_imatrix))
    return {
        name: float_type(model.slots[name]) if LEFT_ALONE.search(name) else ggml.TYPES[kind]
        for name, kind in kinds.items()
    }


def _exceptions(model: Model, names: list[str], outtype: str, has_imatrix: bool) -> Iterator[tuple[str, str]]:
    """A later one overrules an earlier."""
    layers, experts = model.count("block_count"), model.count("expert_count")
    is_medium = outtype in ("q4_k_m", "q5_k_m")

    heads = ("output.weight",) if "output.weight" in names else EMBEDDINGS
    yield from ((name, "Q6_K") for name in heads if name in names)

    values = [name for name in names if slot_of(name) in VALUE_SLOTS]
    for index, name in enumerate(values):
        if is_medium and _is_sensitive(index, len(values)):
            yield name, "Q6_K"
        elif outtype == "q4_k_m" and model.traits.is_70b(model):  # whose values are an eighth the size of its queries
            yield name, "Q5_K"

    for index, name in enumerate(name for name in names if "ffn_down" in name):
        layer = layer_of(name) if experts > 1 else index
        if is_medium and _is_sensitive(layer, layers):
            yield name, "Q6_K"
        elif outtype == "q4_0" and has_imatrix and layer < layers // 8:
            yield name, "Q4_1"

    if experts == 8:  # as in Mixtral, whose attention is small beside its experts
        yield from ((name, "Q8_0") for name in names if slot_of(name) in (*VALUE_SLOTS, "attn_k"))
        yield from ((name, "Q5_K") for name in names if slot_of(name) == "attn_output" and outtype == "q4_k_m")


def _is_sensitive(index: int, count: int) -> bool:
    """The first and the last eighth, and every third between them."""
    eighth = count // 8
    return not eighth <= index < 7 * count // 8 or (index - eighth) % 3 == 2
