"""The text decoder of Llama 3.2 Vision. Without an image it skips its cross-attention layers, and is a plain Llama."""

from gguf_tools.architectures.decoder import TINY, Frame
from gguf_tools.architectures.families.llama import LLAMA, LLAMA_ROTARY, UNBIASED_ATTENTION
from gguf_tools.architectures.parts.feed_forward import FeedForward
from gguf_tools.architectures.parts.part import Network, Rule
from gguf_tools.architectures.parts.towers import Tower

DEFAULTS = {
    "cross_attention_layers": list(range(3, 40, 5)),
    "max_position_embeddings": 131072,
    "num_key_value_heads": 8,
    "rms_norm_eps": 1e-5,
    "rope_theta": 5e5,
}


@Rule
def skip_cross_attention(net: Network) -> None:
    crossing = set(net.config.list_of("cross_attention_layers", int)).intersection(net.stored_layers)
    net.stored_layers = [index for index in net.stored_layers if index not in crossing]
    if not net.stored_layers:
        raise net.config.invalid("cross_attention_layers", "only some of the layers")
    for layer in (net.body.scope(f"layers.{index}") for index in crossing):
        if layer.has("cross_attn_attn_gate"):
            layer.drop("", "cross-attention layers, which act only on images. llama.cpp cannot run them.")


MLLAMA = LLAMA.variant(
    "Mllama",
    ["MllamaForConditionalGeneration", "MllamaForCausalLM"],
    ["mllama", "mllama_text_model"],
    defaults=DEFAULTS,
    parts=[skip_cross_attention, UNBIASED_ATTENTION, LLAMA_ROTARY, FeedForward()],
    frame=Frame(spare_rows=8),  # for images
    towers=[Tower("vision", ["vision_model", "multi_modal_projector"], has_projector=False)],
    tiny=TINY,
)

FAMILIES = [MLLAMA]
