"""DeepSeek V4: four residual streams, compressed attention, and first layers in which a token has fixed experts."""

from dataclasses import replace

from gguf_tools import limits
from gguf_tools.architectures.decoder import TINY_MIXTURE, Frame
from gguf_tools.architectures.families.deepseek_v4.attention import ATTENTION
from gguf_tools.architectures.parts.experts import Experts, Mixture, Router, expert_count
from gguf_tools.architectures.parts.feed_forward import NUMBERED_NAMES
from gguf_tools.architectures.parts.general import Fixed, Norms
from gguf_tools.architectures.parts.indexer import TINY_INDEXER
from gguf_tools.architectures.parts.layer_lists import each_layer
from gguf_tools.architectures.parts.part import Network, Part, Rule
from gguf_tools.architectures.parts.routing import ONE_SHARED_BLOCK, ROUTING_KEYS
from gguf_tools.architectures.parts.streams import STREAM_COUNT, Streams
from gguf_tools.architectures.parts.towers import GET_PROJECTOR, Tower
from gguf_tools.architectures.renaming import RenamingDecoder, by_rules
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.weights.indices import as_indices

SQRT_SOFTPLUS_GATING = 4  # llama.cpp's number for it
HASHED, ROUTED = "hash_moe", "moe"
DRAFTS_APART = "MTP layers, which only draft tokens, and which llama.cpp takes for this model as a file of their own"
DEFAULTS = {
    "compress_rope_theta": 1.6e5,
    "hc_eps": 1e-6,
    "hc_mult": 4,
    "hc_sinkhorn_iters": 20,
    "head_dim": 512,
    "index_head_dim": 128,
    "index_n_heads": 64,
    "index_topk": 512,
    "max_position_embeddings": 1048576,
    "n_shared_experts": 1,
    "norm_topk_prob": True,
    "num_experts_per_tok": 6,
    "num_hash_layers": 3,
    "o_groups": 8,
    "o_lora_rank": 1024,
    "q_lora_rank": 1024,
    "rms_norm_eps": 1e-6,
    "rope_theta": 1e4,
    "routed_scaling_factor": 1.5,
    "sliding_window": 128,
    "swiglu_limit": 10.0,
}
# From the names that transformers holds, and from the mixture of both that it saves.
PUBLISHED_NAMES = {
    r"^model\.": "",
    r"^embed_tokens\.": "embed.",
    r"^lm_head\.": "head.",
    r"^hc_head\.hc_": "hc_head_",
    r"\.(attn|ffn)_hc\.": r".hc_\1_",
    r"\.input_layernorm\.": ".attn_norm.",
    r"\.post_attention_layernorm\.": ".ffn_norm.",
    r"\.self_attn\.": ".attn.",
    r"\.mlp\.": ".ffn.",
    r"\.compressor\.indexer\.(?:scorer\.)?(?=weights_proj|q_b_proj)": ".indexer.",
    r"\.compressor\.indexer\.": ".indexer.compressor.",
    r"\.compressor\.kv_norm\.": ".compressor.norm.",
    r"\.compressor\.gate_proj\.": ".compressor.wgate.",
    r"\.position_bias$": ".ape",
    r"\.attn\.norm\.": ".attn.kv_norm.",
    r"\.q_a_norm\.": ".q_norm.",
    r"\.([qo]_[ab]|kv)_proj\.": r".w\1.",
    r"\.sinks$": ".attn_sink",
    r"\.e_score_correction_bias$": ".bias",
    **{rf"\.shared_experts\.{role}_proj\.": f".shared_experts.{name}." for role, name in NUMBERED_NAMES.items()},
}


def _hashed_layers(net: Network) -> int:
    kinds = each_layer(net.config, "mlp_layer_types", str, HASHED, ROUTED)
    if not kinds:
        return min(net.layers, net.config.integer("num_hash_layers", least=0, most=limits.LAYERS))
    if HASHED in kinds[kinds.count(HASHED) :]:
        raise net.config.unsupported("mlp_layer_types", f"llama.cpp needs the {HASHED} layers to come first")
    return kinds.count(HASHED)


class Choice(Part):
    """Of experts: by a table of tokens in the first layers, and by the router and a bias in the others."""

    def state(self, net: Network) -> None:
        net.keys |= {"hash_layer_count": net.once(_hashed_layers), "expert_gating_func": SQRT_SOFTPLUS_GATING}

    def slots(self, net: Network, layer: Scope, index: int) -> Slots:
        gate, count = layer.scope("gate"), expert_count(net.config)
        if index < net.once(_hashed_layers):
            table = gate.take("tid2eid", net.vocabulary, net.config.integer("num_experts_per_tok"))
            yield "ffn_gate_tid2eid.weight", as_indices(table, count)
            gate.drop("bias", "biases on the choice of experts, in layers where a table makes it")
        else:
            yield "exp_probs_b.bias", gate.take("bias", count)
        if gate.has("bias_vl"):  # for images
            yield "exp_probs_b_vl.bias", gate.take("bias_vl", count)


@Rule
def limits_and_output(net: Network) -> None:
    limit = [net.config.number("swiglu_limit")] * net.layers
    net.keys |= {"swiglu_clamp_exp": limit, "swiglu_clamp_shexp": limit}
    net.keys["embedding_length_out"] = STREAM_COUNT(net.config) * net.width


@Rule
def without_drafts_and_images(net: Network) -> None:
    net.source.drop("mtp.", DRAFTS_APART)
    net.source.drop("image_", f"embeddings that frame an image. {GET_PROJECTOR}")


EXPERTS = Experts(names=NUMBERED_NAMES), replace(ONE_SHARED_BLOCK, names=NUMBERED_NAMES)
TINY = {
    "num_hidden_layers": 3,
    "num_key_value_heads": 1,
    "head_dim": 256,
    "qk_rope_head_dim": 64,
    "compress_ratios": [0, 4, 128],
    "num_hash_layers": 1,
    "o_groups": 2,
    "o_lora_rank": 128,
    "index_topk": 1,
}

DEEPSEEK_V4 = RenamingDecoder(
    "DeepSeek V4",
    "deepseek4",
    ["DeepseekV4ForCausalLM"],
    ["deepseek_v4"],
    renaming=by_rules(PUBLISHED_NAMES),
    defaults=DEFAULTS,
    parts=[
        Fixed(mlp_bias=False, scoring_func="sqrtsoftplus", topk_method="noaux_tc", norm_topk_prob=True),
        Streams(mixed=True),
        Norms(attn_norm="attn_norm", ffn_norm="ffn_norm"),
        ATTENTION,
        Mixture([Router(), Choice(), *EXPERTS, ROUTING_KEYS], modules=["ffn"]),
        limits_and_output,
        without_drafts_and_images,
    ],
    inner_width=None,
    frame=Frame(bodies=[""], embeddings=["embed"], heads=["head"], untied=True),
    towers=[Tower("vision", ["vision", "aligner"])],
    tiny=TINY_MIXTURE | TINY_INDEXER | TINY,
)

FAMILIES = [DEEPSEEK_V4]
