"""The text decoder of Llama 3.2 Vision. Without an image it skips its cross-attention layers, and is a plain Llama."""

from dataclasses import replace

from gguf_tools.architectures.decoder import TINY, Decoder, text_config
from gguf_tools.architectures.families.llama import LlamaLayers
from gguf_tools.architectures.family import Family
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.architectures.towers import leave_out_tower
from gguf_tools.model import Model
from gguf_tools.storage import Settings

DEFAULTS = {
    "cross_attention_layers": list(range(3, 40, 5)),
    "max_position_embeddings": 131072,
    "num_key_value_heads": 8,
    "rms_norm_eps": 1e-5,
    "rope_theta": 5e5,
}
IMAGE_ROWS = 8  # of the embedding; the head has none


def mllama(source: Scope, config: Settings) -> Model:
    leave_out_tower(source, "vision", "vision_model", "multi_modal_projector", has_projector=False)
    config = text_config(config).with_defaults(**DEFAULTS)
    decoder, layers = Decoder.read(source, config), LlamaLayers.read(config)
    body, crossing = decoder.body, set(config.list_of("cross_attention_layers", int))
    kept = [index for index in range(decoder.layers) if index not in crossing]
    if not kept:
        raise config.invalid("cross_attention_layers", "only some of the layers")
    for index in crossing.intersection(range(decoder.layers)):
        if body.has(f"layers.{index}.cross_attn_attn_gate"):
            body.drop(
                f"layers.{index}.", "cross-attention layers, which act only on images. llama.cpp cannot run them."
            )

    def block(_: Scope, index: int) -> Slots:
        return layers.block(body.scope(f"layers.{kept[index]}"), index)

    embedding = body.take("embed_tokens.weight", decoder.vocabulary + IMAGE_ROWS, decoder.width)
    ends = {
        "token_embd.weight": embedding.rows(range(decoder.vocabulary)),
        "output_norm.weight": body.take("norm.weight", decoder.width),
        **dict(decoder.head(embedding)),
    }
    return replace(decoder, layers=len(kept)).model("llama", block, layers.metadata, layers.rope.slots, ends)


FAMILIES = [
    Family(
        "Mllama",
        "llama",
        ("MllamaForConditionalGeneration", "MllamaForCausalLM"),
        ("mllama", "mllama_text_model"),
        mllama,
        TINY,
    )
]
