"""GLM-5.3-Flash: Kimi Delta Attention on four residual streams, with sparse latent attention in every few layers."""

from gguf_tools.architectures.decoder import TINY_SIGMOID, Decoder, Frame
from gguf_tools.architectures.families.glm5_tower import GLM5_VISION
from gguf_tools.architectures.parts.dense_layers import dense_as_listed
from gguf_tools.architectures.parts.f32_slots import F32Slots
from gguf_tools.architectures.parts.general import PRE_NORMS, Fixed, Keys
from gguf_tools.architectures.parts.hybrid import attending_layers, linear_hybrid
from gguf_tools.architectures.parts.indexer import TINY_INDEXER, Indexer, IndexerHeads, listed_owners
from gguf_tools.architectures.parts.kimi_delta import KDA_SPELLINGS, TINY_KDA, KimiDelta, latent_or_recurrent
from gguf_tools.architectures.parts.latent_attention import LatentAttention
from gguf_tools.architectures.parts.mtp import one_more_layer, without_mtp
from gguf_tools.architectures.parts.part import Network, Part, Rule, integer, number
from gguf_tools.architectures.parts.routing import CLAMPED_SIGMOID_MIXTURE
from gguf_tools.architectures.parts.streams import MIXED_STREAMS, Streams
from gguf_tools.architectures.parts.towers import Tower
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.model import Traits

USUAL_BOUND = -5.0
DEFAULTS = {
    "first_k_dense_replace": 3,
    "hc_eps": 1e-6,
    "hc_mult": MIXED_STREAMS,
    "hc_sinkhorn_iters": 20,
    "index_head_dim": 128,
    "index_kpool": 16,
    "index_n_heads": 32,
    "index_topk": 2048,
    "kv_lora_rank": 512,
    "linear_lower_bound": USUAL_BOUND,
    "linear_num_heads": 64,
    "max_position_embeddings": 1048576,
    "n_shared_experts": 1,
    "norm_topk_prob": True,
    "num_experts_per_tok": 8,
    "q_lora_rank": 1536,
    "qk_nope_head_dim": 256,
    "qk_rope_head_dim": 0,
    "rms_norm_eps": 1e-5,
    "routed_scaling_factor": 2.5,
    "swiglu_limit": 10.0,
    "topk_group": 1,
    "v_head_dim": 256,
}
POOL = integer("index_kpool", most=4096)


def _attending(net: Network) -> list[bool]:
    return attending_layers(net, lambda index: index % 4 == 3)


@Rule
def layer_kinds(net: Network) -> None:
    net.keys |= latent_or_recurrent(net.once(_attending))


@Rule
def bounded_decay(net: Network) -> None:
    """Without a bound, the decay goes through a softplus as in Kimi Linear."""
    section = net.config.section("linear_attn_config")
    is_own = "gate_lower_bound" in section.values
    holder, key = (section, "gate_lower_bound") if is_own else (net.config, "linear_lower_bound")
    if key in holder or (section and section.flag("safe_gate", True)):
        net.keys["kda.gate_lower_bound"] = holder.number(key, USUAL_BOUND, positive=False)


class PooledIndexer(Indexer):
    """It scores pools of tokens, each by a weighted mean of their keys."""

    def state(self, net: Network) -> None:
        super().state(net)
        config, pool = net.config, POOL(net.config)
        if pool == 1:
            raise config.unsupported("index_kpool", "llama.cpp needs pools of 2 or more tokens")
        if config.integer("index_topk", most=1 << 30) % pool:
            raise config.invalid("index_topk", f"a multiple of index_kpool ({pool})")
        if not net.once(listed_owners)[net.once(_attending).index(True)]:
            raise config.invalid("indexer_types", "such that the first layer that attends has its own indexer")
        net.keys |= {
            "attention.indexer.kpool": pool,
            "attention.indexer.kpool_select_tail": config.flag("index_kpool_always_select_tail", True),
            "attention.layer_norm_epsilon": 1e-6,
        }

    def tensors(self, net: Network, scope: Scope, shape: IndexerHeads) -> Slots:
        yield from super().tensors(net, scope, shape)
        yield "indexer_compressor_gate.weight", scope.take("index_kpool_compress_gate", shape.size, net.width)
        yield "indexer_compressor_ape.weight", scope.take("index_kpool_compress_ape", POOL(net.config), shape.size)


def draft_layer(net: Network, layers: Part) -> None:
    one_more_layer(net, layers)
    if "nextn_predict_layers" in net.keys:
        net.keys |= latent_or_recurrent([*net.once(_attending), True])


SPARSE_ATTENTION = [
    Fixed(qk_rope_head_dim=0, mla_use_nope=True, index_kpool_compress=True),
    Keys({"rope.dimension_count": 0}),
    LatentAttention(fixed_epsilon=False),
    PooledIndexer(listed_owners),
]
TINY = {
    "layer_types": ["linear_attention", "full_attention"],
    "kv_lora_rank": 256,
    "index_kpool": 2,
    "num_nextn_predict_layers": 1,
}

GLM5_NEXT = Decoder(
    "GLM-5.3-Flash",
    "glm5-next",
    ["Glm5NextForConditionalGeneration"],
    ["glm5_next", "glm5_next_text"],
    spellings=KDA_SPELLINGS,
    defaults=DEFAULTS,
    parts=[
        Fixed(mhc=True),
        Streams(mixed=True, attention=("hc_attn_", "attn_hc."), feed_forward=("hc_ffn_", "ffn_hc."), head=""),
        PRE_NORMS,
        linear_hybrid(_attending, SPARSE_ATTENTION, [KimiDelta(decay_column=False), bounded_decay]),
        layer_kinds,
        dense_as_listed,
        CLAMPED_SIGMOID_MIXTURE,
        Keys(dict.fromkeys(("swiglu_clamp_exp", "swiglu_clamp_shexp"), number("swiglu_limit"))),
    ],
    frame=Frame(untied=True),
    towers=[Tower("vision", ["visual"], GLM5_VISION)],
    mtp=draft_layer,
    traits=Traits(allowed_types=F32Slots("indexer_compressor_gate"), fallbacks=[without_mtp]),
    tiny=TINY_SIGMOID | TINY_KDA | TINY_INDEXER | TINY,
)

FAMILIES = [GLM5_NEXT]
