"""Hy4: sparse latent attention with a gate and sinks, on several residual streams."""

from gguf_tools.architectures.decoder import TINY_LATENT, Frame
from gguf_tools.architectures.parts.dense_layers import dense_as_listed
from gguf_tools.architectures.parts.general import PRE_NORMS, Fixed, Keys
from gguf_tools.architectures.parts.indexer import TINY_INDEXER, Indexer, IndexerHeads, listed_owners
from gguf_tools.architectures.parts.latent_attention import ROTATED, LatentAttention, LatentHeads
from gguf_tools.architectures.parts.mtp import not_run
from gguf_tools.architectures.parts.part import Network, Rule, Tensors, linear, number
from gguf_tools.architectures.parts.rope import Rotary
from gguf_tools.architectures.parts.routing import CLAMPED_SIGMOID_MIXTURE
from gguf_tools.architectures.parts.streams import Streams
from gguf_tools.architectures.renaming import RenamingDecoder, by_rules
from gguf_tools.architectures.scope import Scope, Slots

DEFAULTS = {
    "first_k_dense_replace": 1,
    "hc_eps": 1e-6,
    "hc_magnitude": 2.0,
    "hc_mult": 4,
    "index_head_dim": 128,
    "index_n_heads": 16,
    "index_topk": 2048,
    "index_topk_freq": 4,
    "kv_lora_rank": 512,
    "max_position_embeddings": 262144,
    "n_shared_experts": 1,
    "norm_topk_prob": True,
    "num_experts_per_tok": 8,
    "q_lora_rank": 1536,
    "qk_nope_head_dim": 192,
    "qk_rope_head_dim": 64,
    "rms_norm_eps": 1e-5,
    "rope_theta": 1e4,
    "routed_scaling_factor": 2.827,
    "swiglu_limit": 10.0,
    "v_head_dim": 256,
}
ATTENTION_STREAMS, FEED_FORWARD_STREAMS = "hc_attn_layer.hc_pre.hc_", "hc_mlp_layer.hc_pre.hc_"
# From the names that transformers holds, and from those that it saves.
PUBLISHED_NAMES = {
    r"\.attn_hc\.": f".{ATTENTION_STREAMS}",
    r"\.ffn_hc\.": f".{FEED_FORWARD_STREAMS}",
    r"\.hc_pre\.(hc_\w+_layer)\.": r".\1.hc_pre.",
    r"\.hc_pre\.hc_head": ".hc_head",
    r"\.hc_head\.hc_(?!head)": ".hc_head.hc_head_",
    r"\.sinks$": ".learnable_sink_param",
    r"\.self_attn\.gate_proj\.": ".self_attn.linear_gate.",
    r"(mlp|experts|\d)\.linear_gate\.": r"\1.gate_proj.",
}


@Tensors
def gate_and_sinks(net: Network, layer: Scope, index: int) -> Slots:
    scope, shape = layer.scope("self_attn"), LatentHeads.read(net.config)
    yield from linear(scope, "linear_gate", "attn_gate", shape.heads * shape.value_size, net.width)
    yield "attn_sinks.weight", scope.take("learnable_sink_param", shape.heads)


@Rule
def partly_rotated_indexer(net: Network) -> None:
    if IndexerHeads.read(net.config).size == ROTATED(net.config):
        raise net.config.unsupported("index_head_dim", "llama.cpp needs it to be above qk_rope_head_dim")


@Rule
def limited_experts(net: Network) -> None:
    """Only the routed ones."""
    if net.config.number("swiglu_limit", 0.0, positive=False):
        net.keys["swiglu_clamp_exp"] = [net.config.number("swiglu_limit")] * net.layers


HY_V4 = RenamingDecoder(
    "Hy4",
    "hy_v4",
    ["HYV4ForCausalLM"],
    ["hy_v4"],
    renaming=by_rules(PUBLISHED_NAMES),
    defaults=DEFAULTS,
    parts=[
        Fixed(enable_ihc=True, use_mla=True, use_dsa=True, gated_mla=True, gating_type="elementwise"),
        Fixed(learnable_sink=True, rope_interleave=True),
        Streams(mixed=False, attention=ATTENTION_STREAMS, feed_forward=FEED_FORWARD_STREAMS, head="hc_head.hc_head_"),
        Keys({"hyper_connection.magnitude": number("hc_magnitude")}),
        PRE_NORMS,
        LatentAttention(),
        gate_and_sinks,
        Rotary({}, size=ROTATED),
        Indexer(listed_owners),
        partly_rotated_indexer,
        dense_as_listed,
        CLAMPED_SIGMOID_MIXTURE,
        limited_experts,
    ],
    inner_width=None,
    frame=Frame(untied=True),
    mtp=not_run(in_body=["mtp_layers."]),
    tiny=TINY_LATENT | TINY_INDEXER,
)

FAMILIES = [HY_V4]
