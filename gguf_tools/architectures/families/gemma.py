"""Gemma and Gemma 2. The second has norms on both sides of each block, a window in every other layer, and soft caps."""

from gguf_tools.architectures.decoder import TANH_GELU, TINY, Decoder, Frame
from gguf_tools.architectures.parts.attention import Attention, Heads
from gguf_tools.architectures.parts.feed_forward import FeedForward
from gguf_tools.architectures.parts.general import PRE_NORMS, SANDWICH_NORMS, Adjusted, Fixed
from gguf_tools.architectures.parts.part import Network, Rule
from gguf_tools.architectures.parts.rope import Rotary
from gguf_tools.architectures.parts.windows import SlidingWindow
from gguf_tools.weights import Weight

DEFAULTS = {
    "head_dim": 256,
    "max_position_embeddings": 8192,
    "rms_norm_eps": 1e-6,
    "rope_theta": 1e4,
    "tie_word_embeddings": True,
}
LAYERS_OF_27B = 46


def scale_queries(net: Network, projection: Weight) -> Weight:
    """llama.cpp has no key for the queries' scale, and infers it. Their projection makes up any difference."""
    heads = Heads.read(net.config)
    inferred = net.width // heads.count if net.layers == LAYERS_OF_27B else heads.size
    return projection.times((inferred / net.config.number("query_pre_attn_scalar")) ** 0.5)


@Rule
def soft_caps(net: Network) -> None:
    for key in "attn_logit_softcapping", "final_logit_softcapping":
        if key not in net.config:
            raise net.config.unsupported(key, "llama.cpp always caps these logits")
        net.keys[key] = net.config.number(key)


GEMMA = Decoder(
    "Gemma",
    "gemma",
    ["GemmaForCausalLM"],
    ["gemma"],
    defaults=DEFAULTS | {"num_key_value_heads": 16},
    parts=[Fixed(use_bidirectional_attention=False), PRE_NORMS, Attention(), Rotary(), FeedForward()],
    # The first releases say gelu, and mean its approximation.
    activation=Fixed(hidden_act=("gelu_pytorch_tanh", "gelu"), hidden_activation="gelu_pytorch_tanh"),
    centred_norms=True,
    frame=Frame(tied=True),
    tiny=TINY | {"tie_word_embeddings": True},
)
GEMMA2 = GEMMA.variant(
    "Gemma 2",
    ["Gemma2ForCausalLM"],
    ["gemma2"],
    architecture="gemma2",
    defaults={
        **DEFAULTS,
        **{"num_key_value_heads": 4, "query_pre_attn_scalar": 256, "sliding_window": 4096},
        **{"attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0},
    },
    parts=[
        Fixed(use_bidirectional_attention=False),
        SANDWICH_NORMS,
        Adjusted([Attention()], {"attn_q.weight": scale_queries}),
        Rotary(),
        SlidingWindow(2, told="nothing"),
        soft_caps,
        FeedForward(),
    ],
    activation=TANH_GELU,
    tiny={**GEMMA.tiny, "num_hidden_layers": 2, "query_pre_attn_scalar": 64},
)

FAMILIES = [GEMMA, GEMMA2]
