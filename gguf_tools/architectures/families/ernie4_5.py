"""ERNIE 4.5, dense and with experts, and PaddleOCR-VL, whose language model is a dense one."""

from gguf_tools import limits
from gguf_tools.architectures.decoder import TINY, TINY_MIXTURE, Decoder
from gguf_tools.architectures.parts.attention import Attention
from gguf_tools.architectures.parts.dense_layers import dense_first
from gguf_tools.architectures.parts.experts import Experts, Mixture, Router, SharedExperts, as_wide_as
from gguf_tools.architectures.parts.feed_forward import FeedForward
from gguf_tools.architectures.parts.general import PRE_NORMS, Fixed, Keys, When
from gguf_tools.architectures.parts.mtp import not_run
from gguf_tools.architectures.parts.part import Group, Network, Rule, integer
from gguf_tools.architectures.parts.rope import Rotary
from gguf_tools.architectures.parts.routing import choice_bias
from gguf_tools.architectures.parts.sections import SectionedRotary
from gguf_tools.architectures.parts.towers import Tower

DEFAULTS = {"max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "rope_theta": 5e5, "tie_word_embeddings": True}
SHARED_COUNT = integer("moe_num_shared_experts", 2, least=0, most=limits.EXPERTS)
SMALLEST_SUM = 2**-14  # by which llama.cpp divides the weights of the chosen experts


@Rule
def routing_rules(net: Network) -> None:
    config = net.config
    if 0 <= config.integer("moe_layer_end_index", -1, least=-1) < net.layers - 1:
        raise config.unsupported("moe_layer_end_index", "llama.cpp needs experts up to the last layer")
    if config.number("moe_norm_min", 0.0, positive=False) > SMALLEST_SUM:
        raise config.unsupported("moe_norm_min", f"llama.cpp's is {SMALLEST_SUM:.2g}")


ATTENTION = Group([Fixed(use_bias=False), PRE_NORMS, Attention()])
MIXTURE = Mixture(
    [
        Fixed(moe_layer_interval=1, moe_gate_act="softmax"),
        routing_rules,
        Router(),
        choice_bias(("moe_statics.e_score_correction_bias", "gate.moe_statics.e_score_correction_bias")),
        Experts(),
        When([SharedExperts(as_wide_as(SHARED_COUNT))], SHARED_COUNT),
        Keys({"expert_shared_count": SHARED_COUNT, "interleave_moe_layer_step": 1}),
    ]
)

ERNIE4_5 = Decoder(
    "ERNIE 4.5",
    "ernie4_5",
    ["Ernie4_5ForCausalLM", "Ernie4_5_ForCausalLM"],
    ["ernie4_5"],
    defaults=DEFAULTS | {"head_dim": 128, "num_key_value_heads": 2},
    parts=[ATTENTION, Rotary(), FeedForward()],
)
ERNIE4_5_MOE = Decoder(
    "ERNIE 4.5 MoE",
    "ernie4_5-moe",
    ["Ernie4_5_MoeForCausalLM"],
    ["ernie4_5_moe"],
    spellings={"num_experts": "moe_num_experts", "num_experts_per_tok": "moe_k"},
    defaults=DEFAULTS | {"num_experts_per_tok": 6, "num_key_value_heads": 4},
    parts=[
        ATTENTION,
        Rotary(),
        dense_first(integer("moe_layer_start_index", 1, least=0, most=limits.LAYERS), FeedForward(), MIXTURE),
    ],
    mtp=not_run(in_body=["mtp_"]),
    tiny=TINY_MIXTURE | {"num_hidden_layers": 2},
)
PADDLEOCR_VL = ERNIE4_5.variant(
    "PaddleOCR-VL",
    ["PaddleOCRVLForConditionalGeneration"],
    ["paddleocr_vl", "paddleocr_vl_text"],
    architecture="paddleocr",
    parts=[ATTENTION, SectionedRotary(Rotary(), (16, 24, 24)), FeedForward()],
    towers=[Tower("vision", ["visual", "mlp_AR", "projector"])],
    tiny=TINY | {"head_dim": 128},
)

FAMILIES = [ERNIE4_5, ERNIE4_5_MOE, PADDLEOCR_VL]
