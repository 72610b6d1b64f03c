"""Gemma 3: sliding and full attention, each with a rope of its own, and norms on both sides of every block."""

from gguf_tools.architectures.decoder import TANH_GELU, TINY, Decoder
from gguf_tools.architectures.families.gemma3_tower import GEMMA3_VISION
from gguf_tools.architectures.parts.attention import Attention, Heads
from gguf_tools.architectures.parts.feed_forward import FeedForward
from gguf_tools.architectures.parts.general import SANDWICH_NORMS, Adjusted, Fixed
from gguf_tools.architectures.parts.part import Network, Rule, integer
from gguf_tools.architectures.parts.towers import Tower
from gguf_tools.architectures.parts.windows import SlidingWindow, TwoRopes
from gguf_tools.weights import Weight

# Published configs leave out whatever equals these.
DEFAULTS = {
    "vocab_size": 262208,
    "hidden_size": 2304,
    "intermediate_size": 9216,
    "num_hidden_layers": 26,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "max_position_embeddings": 131072,
    "rms_norm_eps": 1e-6,
    "tie_word_embeddings": True,
}
LAYERS_OF_27B = 62
WINDOW = SlidingWindow(
    integer("sliding_window_pattern", 6), "period", integer("sliding_window", 4096, most=1 << 31), optional=True
)


def scale_queries(net: Network, norm: Weight) -> Weight:
    """llama.cpp has no key for the queries' scale, and infers it. Their norm makes up any difference."""
    heads = Heads.read(net.config)
    inferred = net.width // heads.count if net.layers == LAYERS_OF_27B else heads.size
    gain = (inferred / net.config.number("query_pre_attn_scalar", 256.0)) ** 0.5
    return norm.map(lambda values: values * gain)


@Rule
def final_cap(net: Network) -> None:
    """Zero is llama.cpp's word for none; without the key, it may take a cap for granted."""
    key = "final_logit_softcapping"
    net.config.expect("attn_logit_softcapping")
    net.keys[key] = net.config.number(key) if key in net.config else 0.0


GEMMA3 = Decoder(
    "Gemma 3",
    "gemma3",
    ["Gemma3ForCausalLM", "Gemma3ForConditionalGeneration"],
    ["gemma3", "gemma3_text"],
    defaults=DEFAULTS,
    parts=[
        Fixed(use_bidirectional_attention=False),
        SANDWICH_NORMS,
        Adjusted([Attention(qk_norm="head")], {"attn_q_norm.weight": scale_queries}),
        final_cap,
        TwoRopes(WINDOW, bases=(1e6, 1e4)),
        FeedForward(),
    ],
    activation=TANH_GELU,
    centred_norms=True,
    towers=[Tower("vision", ["vision_tower", "multi_modal_projector"], GEMMA3_VISION)],
    tiny=TINY | {"num_hidden_layers": 2, "sliding_window_pattern": 2, "query_pre_attn_scalar": 64},
)

FAMILIES = [GEMMA3]
