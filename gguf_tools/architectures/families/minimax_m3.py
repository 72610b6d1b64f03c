"""MiniMax-M3: an indexer picks the blocks of keys that each query attends to, and the activation is gpt-oss's."""

from gguf_tools import limits
from gguf_tools.architectures.decoder import TINY_MIXTURE, Decoder, Frame
from gguf_tools.architectures.families.minimax_tower import MINIMAX_VISION
from gguf_tools.architectures.parts.attention import Attention, Heads
from gguf_tools.architectures.parts.dense_layers import dense_by_frequency, dense_first, leading_dense
from gguf_tools.architectures.parts.experts import Experts, Mixture, Router, SharedExperts
from gguf_tools.architectures.parts.feed_forward import INNER_WIDTH, NUMBERED_NAMES, FeedForward
from gguf_tools.architectures.parts.general import PRE_NORMS, Fixed, Keys, Renamed
from gguf_tools.architectures.parts.layer_lists import each_layer
from gguf_tools.architectures.parts.mtp import not_run
from gguf_tools.architectures.parts.part import Fact, Network, Part, Tensors, integer, linear, number, settle
from gguf_tools.architectures.parts.rope import Rotary
from gguf_tools.architectures.parts.routing import choice_bias, sigmoid_weights
from gguf_tools.architectures.parts.towers import Tower
from gguf_tools.architectures.parts.windows import FULL, USABLE_CONTEXT, full_layers
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.storage import Settings

INDEXED = "indexed_attention"
PUBLISHED = "sparse_attention_config"
SPELLINGS = {
    "index_n_heads": f"{PUBLISHED}.sparse_num_index_heads",
    "index_head_dim": f"{PUBLISHED}.sparse_index_dim",
    "index_block_size": f"{PUBLISHED}.sparse_block_size",
    "index_topk_blocks": f"{PUBLISHED}.sparse_topk_blocks",
    "index_local_blocks": f"{PUBLISHED}.sparse_local_block",
}
INDEX_HEADS, INDEX_SIZE = integer("index_n_heads", 4, most=4096), integer("index_head_dim", 128, most=4096)
BLOCK_SIZE, PICKED_BLOCKS = integer("index_block_size", 128), integer("index_topk_blocks", 16)
DENSE_WIDTH, SHARED_WIDTH = integer("dense_intermediate_size", 12288), integer("shared_intermediate_size", 3072)
ATTENDS_TO_ALL = "llama.cpp attends to all keys if flash attention is off, or if sequences share a unified KV cache"


def layer_types(config: Settings) -> list[str]:
    flags = each_layer(config, "sparse_attention_freq", int, 0, 1, within=config.section(PUBLISHED))
    return [INDEXED if flag else FULL for flag in flags]


def rotated_share(config: Settings) -> float | None:
    """transformers saves a rotary_dim beside its rope_parameters, and does not read it."""
    size = Heads.read(config).size
    return None if "rope_parameters" in config else config.integer("rotary_dim", size, most=size) / size


DEFAULTS = {
    "head_dim": 128,
    "layer_types": layer_types,
    "max_position_embeddings": 524288,
    "mlp_layer_types": lambda config: dense_by_frequency(config, leading=0),
    "num_experts_per_tok": 4,
    "num_key_value_heads": 4,
    "partial_rotary_factor": rotated_share,
    "rms_norm_eps": 1e-6,
    "rope_theta": 5e6,
}
ROTARY = Rotary(partial=True)


def indexed_layers(net: Network) -> list[bool]:
    return [not is_full for is_full in full_layers(net, INDEXED, 1)]


class Indexer(Part):
    def state(self, net: Network) -> None:
        config, indexed = net.config, net.once(indexed_layers)
        net.keys |= {
            "attention.indexer.head_count": INDEX_HEADS(config),
            "attention.indexer.key_length": INDEX_SIZE(config),
            "attention.indexer.top_k": PICKED_BLOCKS(config),
            "attention.indexer.block_size": BLOCK_SIZE(config),
            "attention.indexer.local_blocks": config.integer("index_local_blocks", 1, least=0),
            "attention.indexer.types": indexed,
        }
        if any(indexed):
            self._check_kind(config)
            self._check_budget(net)

    def slots(self, net: Network, layer: Scope, index: int) -> Slots:
        if not net.once(indexed_layers)[index]:
            return
        scope, size = layer.scope("self_attn"), INDEX_SIZE(net.config)
        start = "indexer." if scope.has("indexer.q_proj.weight") else "index_"
        for letter, heads in ("q", INDEX_HEADS(net.config)), ("k", 1):
            yield from linear(scope, f"{start}{letter}_proj", f"indexer.{letter}_proj", heads * size, net.width)
            yield from net.norms(scope, size, **{f"indexer.{letter}_norm": f"{start}{letter}_norm"})

    def _check_kind(self, config: Settings) -> None:
        published = config.section(PUBLISHED)
        published.expect("use_sparse_attention", True)
        published.expect("sparse_score_type", "max")
        published.expect("sparse_init_block", 0)
        if INDEX_HEADS(config) != Heads.read(config).kv_count:
            raise config.unsupported("index_n_heads", "llama.cpp needs one for each KV head")
        if INDEX_SIZE(config) < ROTARY.read(config).width:
            raise config.unsupported(
                "index_head_dim", "llama.cpp rotates as much of the indexer's heads as of the others"
            )

    def _check_budget(self, net: Network) -> None:
        config = net.config
        budget = PICKED_BLOCKS(config) * BLOCK_SIZE(config)
        if budget >= net.context:
            return
        if budget < USABLE_CONTEXT:
            way_out = (
                f"To accept a context that fits in them, pass --set {config.path}max_position_embeddings={budget}."
            )
            raise config.unsupported("index_topk_blocks", ATTENDS_TO_ALL, way_out)
        net.source.warn(
            f"Run this model with flash attention and without --kv-unified: {ATTENDS_TO_ALL}, and would then differ "
            f"from the source after {budget:,} tokens."
        )


def fused_block(module: str, width: Fact[int], suffix: str = "") -> Part:
    """As transformers holds a dense block, with the gate above the up projection."""

    def take(net: Network, layer: Scope, _: int) -> Slots:
        scope, inner = layer.scope(module), settle(width, net.config)
        halves = scope.take("gate_up_proj.weight", 2 * inner, net.width).split(inner, inner)
        yield from zip((f"ffn_gate{suffix}.weight", f"ffn_up{suffix}.weight"), halves, strict=True)
        yield from linear(scope, "down_proj", f"ffn_down{suffix}", net.width, inner)

    return Tensors(take)


def shared_count(config: Settings) -> int:
    count, rest = divmod(SHARED_WIDTH(config), INNER_WIDTH(config))
    if rest or count > limits.EXPERTS:
        raise config.unsupported("shared_intermediate_size", "llama.cpp needs it to be as wide as some routed experts")
    return count


DENSE_BLOCK = Renamed([FeedForward(DENSE_WIDTH)], "mlp.gate_up_proj.weight", [fused_block("mlp", DENSE_WIDTH)])
MIXTURE = Mixture(
    [
        Fixed(scoring_func="sigmoid", use_routing_bias=True),
        Router(),
        choice_bias(("e_score_correction_bias", "gate.e_score_correction_bias")),
        Experts(INNER_WIDTH, NUMBERED_NAMES),
        Renamed(
            [SharedExperts(SHARED_WIDTH, states_width=False)],
            "shared_experts.gate_up_proj.weight",
            [fused_block("shared_experts", SHARED_WIDTH, "_shexp")],
        ),
        Keys({"expert_shared_count": shared_count}),
        sigmoid_weights(number("routed_scaling_factor", 2.0)),
    ],
    ["block_sparse_moe", "mlp"],
)


MINIMAX_M3 = Decoder(
    "MiniMax-M3",
    "minimax-m3",
    [
        "MiniMaxM3SparseForConditionalGeneration",
        "MiniMaxM3SparseForCausalLM",
        "MiniMaxM3VLForConditionalGeneration",
        "MiniMaxM3VLForCausalLM",
    ],
    ["minimax_m3_vl", "minimax_m3_vl_text", "minimax_m3"],
    spellings=SPELLINGS,
    defaults=DEFAULTS,
    parts=[
        Fixed(use_qk_norm=True, qk_norm_type="per_head", use_gemma_norm=True, attention_output_gate=False),
        PRE_NORMS,
        Attention(qk_norm="head"),
        ROTARY,
        Indexer(),
        dense_first(leading_dense, DENSE_BLOCK, MIXTURE),
    ],
    # transformers saves the config with silu, which it does not read.
    activation=Fixed(hidden_act=("swigluoai", "silu"), swiglu_alpha=1.702, swiglu_limit=7, swiglu_beta=1),
    inner_width=None,
    centred_norms=True,
    frame=Frame(untied=True),
    towers=[Tower("vision", ["vision_tower", "multi_modal_projector", "patch_merge_mlp"], MINIMAX_VISION)],
    mtp=not_run(in_body=["mtp."], at_top=["mtp."]),
    tiny=TINY_MIXTURE
    | {
        "num_hidden_layers": 2,
        "dense_intermediate_size": 256,
        "shared_intermediate_size": 256,
        "moe_layer_freq": [0, 1],
        "layer_types": [FULL, INDEXED],
        "index_n_heads": 2,
    },
)

FAMILIES = [MINIMAX_M3]
