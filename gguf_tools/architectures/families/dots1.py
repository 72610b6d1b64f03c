"""dots.llm1: Qwen3's attention before DeepSeek V3's experts."""

from gguf_tools.architectures.decoder import TINY_SIGMOID, Decoder, Frame
from gguf_tools.architectures.parts.attention import Attention
from gguf_tools.architectures.parts.general import PRE_NORMS
from gguf_tools.architectures.parts.heads import Ungrouped
from gguf_tools.architectures.parts.part import Network, Rule
from gguf_tools.architectures.parts.rope import Rotary
from gguf_tools.architectures.parts.routing import SIGMOID_MIXTURE
from gguf_tools.architectures.parts.windows import NoWindow, slides_in_some_layer

DEFAULTS = {
    "first_k_dense_replace": 0,
    "max_position_embeddings": 2048,
    "max_window_layers": 62,
    "norm_topk_prob": False,
    "num_key_value_heads": 32,
    "rms_norm_eps": 1e-6,
    "rope_theta": 1e4,
    "routed_scaling_factor": 1.0,
    "sliding_window": 4096,
    "topk_group": 1,
}


@Rule
def in_others_words(net: Network) -> None:
    """It has no switch for its window, and its first config named the method of choice in place of the sigmoid."""
    net.config = net.config.with_values(use_sliding_window=True)
    if net.config.text("scoring_func", "") == "noaux_tc":
        net.config = net.config.with_values(scoring_func="sigmoid")


DOTS1 = Decoder(
    "dots.llm1",
    "dots1",
    ["Dots1ForCausalLM"],
    ["dots1"],
    defaults=DEFAULTS,
    parts=[
        in_others_words,
        Ungrouped("llama.cpp needs as many as num_attention_heads"),
        PRE_NORMS,
        Attention(qk_norm="head"),
        Rotary(),
        NoWindow(slides_in_some_layer),
        SIGMOID_MIXTURE,
    ],
    frame=Frame(untied=True),
    tiny=TINY_SIGMOID | {"num_key_value_heads": 4, "n_shared_experts": 1},
)

FAMILIES = [DOTS1]
