"""Llama, Mistral and Mixtral, which are one architecture to llama.cpp."""

from gguf_tools.architectures.decoder import TINY, TINY_MIXTURE, Decoder
from gguf_tools.architectures.parts.attention import Attention
from gguf_tools.architectures.parts.experts import Experts, Mixture, Router
from gguf_tools.architectures.parts.feed_forward import INNER_WIDTH, NUMBERED_NAMES, FeedForward
from gguf_tools.architectures.parts.general import PRE_NORMS
from gguf_tools.architectures.parts.part import Group, Network, Rule, flag
from gguf_tools.architectures.parts.rope import FREQUENCY_SCALINGS, LONGROPE, Rotary
from gguf_tools.architectures.parts.windows import FULL, NoWindow
from gguf_tools.model import Model, Traits

LLAMA_ROTARY = Rotary(FREQUENCY_SCALINGS | {"longrope": LONGROPE})
MISTRAL_WINDOW = NoWindow(lambda net: set(net.config.list_of("layer_types", str)) != {FULL})


@Rule
def no_biases(net: Network) -> None:
    for key in "attention_bias", "mlp_bias":
        if net.config.flag(key, False):
            raise net.config.unsupported(
                key, "this family has no biases", "If it is a Llama, pass --architecture llama."
            )


def is_70b(model: Model) -> bool:
    shares_heads = model.count("attention.head_count_kv") not in (0, model.count("attention.head_count"))
    return shares_heads and model.count("block_count") == 80


UNBIASED_ATTENTION = Group([no_biases, PRE_NORMS, Attention(pair_halves=True)])

LLAMA = Decoder(
    "Llama",
    "llama",
    ["LlamaForCausalLM", "LLaMAForCausalLM"],
    ["llama"],
    defaults={"max_position_embeddings": 2048, "rms_norm_eps": 1e-6, "rope_theta": 1e4},
    parts=[
        PRE_NORMS,
        Attention(bias=flag("attention_bias"), output_bias=flag("attention_bias"), pair_halves=True),
        LLAMA_ROTARY,
        FeedForward(bias=flag("mlp_bias")),
    ],
    traits=Traits(is_70b=is_70b),
    tiny=TINY | {"attention_bias": True, "mlp_bias": True},
)
MISTRAL = LLAMA.variant(
    "Mistral",
    ["MistralForCausalLM", "MinistralForCausalLM"],
    ["mistral", "ministral"],
    defaults={**LLAMA.defaults, "max_position_embeddings": 131072, "num_key_value_heads": 8, "sliding_window": 4096},
    parts=[UNBIASED_ATTENTION, LLAMA_ROTARY, MISTRAL_WINDOW, FeedForward()],
    tiny=TINY,
)
MIXTRAL = LLAMA.variant(
    "Mixtral",
    ["MixtralForCausalLM"],
    ["mixtral"],
    defaults={"num_key_value_heads": 8, "num_experts_per_tok": 2, "rms_norm_eps": 1e-5, "rope_theta": 1e6},
    parts=[
        UNBIASED_ATTENTION,
        LLAMA_ROTARY,
        NoWindow(),
        Mixture([Router(), Experts(INNER_WIDTH, NUMBERED_NAMES)], ["block_sparse_moe", "mlp"]),
    ],
    tiny=TINY_MIXTURE,
)

FAMILIES = [LLAMA, MISTRAL, MIXTRAL]
