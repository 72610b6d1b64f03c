"""MiniCPM 1, 2 and 4: Llama or Mixtral with three multipliers, which the config gives relative to its sizes."""

from gguf_tools import limits
from gguf_tools.architectures.decoder import TINY, Decoder
from gguf_tools.architectures.parts.attention import Attention
from gguf_tools.architectures.parts.experts import Experts, Mixture, Router
from gguf_tools.architectures.parts.feed_forward import INNER_WIDTH, NUMBERED_NAMES, FeedForward
from gguf_tools.architectures.parts.general import PRE_NORMS, Fixed, When
from gguf_tools.architectures.parts.part import Network, Rule, flag, integer
from gguf_tools.architectures.parts.rope import BASIC_SCALINGS, LONGROPE, Rotary

EXPERT_COUNT = integer("num_experts", 0, least=0, most=limits.EXPERTS)


@Rule
def multipliers(net: Network) -> None:
    net.keys |= {
        "embedding_scale": net.config.number("scale_emb", 1.0),
        "residual_scale": net.config.number("scale_depth", 1.0) / net.layers**0.5,
        "logit_scale": net.width / net.config.integer("dim_model_base", 1),
    }


MINICPM = Decoder(
    "MiniCPM",
    "minicpm",
    ["MiniCPMForCausalLM"],
    ["minicpm"],
    defaults={"max_position_embeddings": 2048, "rms_norm_eps": 1e-6, "rope_theta": 1e4, "tie_word_embeddings": True},
    parts=[
        Fixed(sparse_config=None),
        multipliers,
        PRE_NORMS,
        Attention(bias=flag("attention_bias"), output_bias=flag("attention_bias"), pair_halves=True),
        Rotary(BASIC_SCALINGS | {"longrope": LONGROPE}),
        When([FeedForward()], lambda config: not EXPERT_COUNT(config)),
        When([Mixture([Router(), Experts(INNER_WIDTH, NUMBERED_NAMES)])], EXPERT_COUNT),
    ],
    tiny=TINY | {"attention_bias": True, "dim_model_base": 256},
)

FAMILIES = [MINICPM]
