"""OLMo 3: OLMo 2 with a window in three layers of four, whose rope is never scaled."""

from gguf_tools.architectures.families.olmo2 import OLMO2
from gguf_tools.architectures.parts.attention import Attention
from gguf_tools.architectures.parts.feed_forward import FeedForward
from gguf_tools.architectures.parts.general import Norms
from gguf_tools.architectures.parts.part import Network, Rule
from gguf_tools.architectures.parts.windows import SLIDING, SlidingWindow, TwoRopes, flat_rope_is_full, ropes_by_kind


@Rule
def one_base(net: Network) -> None:
    base = net.keys["rope.freq_base"]
    if net.keys.pop("rope.freq_base_swa", base) != base:
        sliding = ropes_by_kind(net.config).section(SLIDING)
        raise sliding.unsupported("rope_theta", "llama.cpp has one base for all of this model's layers")


OLMO3 = OLMO2.variant(
    "OLMo 3",
    ["Olmo3ForCausalLM"],
    ["olmo3"],
    defaults={"max_position_embeddings": 2048, "rms_norm_eps": 1e-5, "sliding_window": 4096},
    parts=[
        Attention(qk_norm="whole", divides=True),
        flat_rope_is_full,
        TwoRopes(SlidingWindow(4, "nothing"), (5e5, 5e5), sliding_base_key="rope_theta", shares_gain=False),
        one_base,
        Norms(post_attention_norm="post_attention_layernorm"),
        FeedForward(),
        Norms(post_ffw_norm="post_feedforward_layernorm"),
    ],
)

FAMILIES = [OLMO3]
