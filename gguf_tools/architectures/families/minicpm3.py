"""MiniCPM3: latent attention, whose keys and values llama.cpp expands before it caches them."""

from gguf_tools.architectures.decoder import TINY, Decoder
from gguf_tools.architectures.parts.feed_forward import FeedForward
from gguf_tools.architectures.parts.general import PRE_NORMS, Fixed
from gguf_tools.architectures.parts.latent_attention import ROTATED, LatentAttention, LatentHeads
from gguf_tools.architectures.parts.part import Network, Rule, linear
from gguf_tools.architectures.parts.rope import LONGROPE, Rotary
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.gguf_file import Metadata

MULTIPLIERS = {"scale_emb": 12, "scale_depth": 1.4, "dim_model_base": 256}
DEFAULTS = MULTIPLIERS | {
    "kv_lora_rank": 256,
    "max_position_embeddings": 32768,
    "q_lora_rank": 768,
    "qk_nope_head_dim": 64,
    "qk_rope_head_dim": 32,
    "rms_norm_eps": 1e-5,
    "rope_theta": 1e4,
    "tie_word_embeddings": True,
    "v_head_dim": lambda config: config.integer("hidden_size") // config.integer("num_attention_heads"),
}


class ExpandedAttention(LatentAttention):
    def metadata(self, net: Network) -> Metadata:
        shape = LatentHeads.read(net.config)
        if not shape.query_rank:
            raise net.config.unsupported("q_lora_rank", "llama.cpp projects this model's queries in two steps")
        return {
            "attention.head_count": shape.heads,
            "attention.head_count_kv": shape.heads,
            "attention.q_lora_rank": shape.query_rank,
            "attention.kv_lora_rank": shape.rank,
            "attention.key_length": shape.key_size,
            "attention.value_length": shape.value_size,
        }

    def expansion(self, scope: Scope, shape: LatentHeads) -> Slots:
        return linear(scope, "kv_b_proj", "attn_kv_b", shape.heads * (shape.unrotated + shape.value_size), shape.rank)


@Rule
def published_multipliers(net: Network) -> None:
    """Unlike `Fixed`, this refuses a null too, which turns a multiplier off."""
    for key, value in MULTIPLIERS.items():
        if net.config.values[key] != value:
            raise net.config.unsupported(key, f"llama.cpp runs this model only with {value}")


MINICPM3 = Decoder(
    "MiniCPM3",
    "minicpm3",
    ["MiniCPM3ForCausalLM"],
    ["minicpm3"],
    defaults=DEFAULTS,
    parts=[
        Fixed(mlp_bias=False, rope_interleave=None),
        published_multipliers,
        PRE_NORMS,
        ExpandedAttention(),
        Rotary({"longrope": LONGROPE}, size=ROTATED),
        FeedForward(),
    ],
    tiny=TINY | {"q_lora_rank": 256},
)

FAMILIES = [MINICPM3]
