"""Qwen4-Exp (Qwen3.8-Flash-Next): Qwen3.5's layers on several residual streams, with an indexer and n-grams."""

from dataclasses import dataclass

from gguf_tools.architectures.decoder import Decoder, Frame
from gguf_tools.architectures.families import qwen3_5
from gguf_tools.architectures.families.qwen4_exp.ngrams import STREAMS, NGrams
from gguf_tools.architectures.parts.delta_net import DeltaNet
from gguf_tools.architectures.parts.general import Fixed
from gguf_tools.architectures.parts.hybrid import attending_layers, linear_hybrid
from gguf_tools.architectures.parts.mtp import NOT_RUN, PLACES_APART, add_mtp_layer, without_mtp
from gguf_tools.architectures.parts.part import Network, Part, Rule, integer, linear
from gguf_tools.architectures.parts.recurrence import is_from_mlx
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.errors import UnsupportedError
from gguf_tools.gguf_file import Metadata
from gguf_tools.model import Model, Traits
from gguf_tools.storage import Settings
from gguf_tools.weights import concatenate

DEFAULTS = {
    "hc_count": 4,
    "hc_lowrank": 320,
    "head_dim": 256,
    "max_position_embeddings": 32768,
    "num_experts_per_tok": 10,
    "num_key_value_heads": 2,
    "output_gate_type": lambda config: config.text("hidden_act", "silu"),
    "rms_norm_eps": 1e-6,
    "rope_theta": 1e4,
}
RANK = integer("hc_lowrank")
INDEX_HEADS, INDEX_SIZE = integer("indexer_n_heads", most=4096), integer("indexer_head_dim", most=4096)
BLOCK = integer("indexer_compress_ratio", most=4096)  # the tokens that the indexer scores as one


def _attending(net: Network) -> list[bool]:
    interval = net.config.integer("full_attention_interval", 4)
    return attending_layers(net, lambda index: (index + 1) % interval == 0)


def _per_layer(net: Network, attending: list[bool]) -> Metadata:
    return {
        "attention.recurrent_layers": [not attends for attends in attending],
        "attention.compress_ratios": [BLOCK(net.config) * attends for attends in attending],
    }


@Rule
def layer_kinds(net: Network) -> None:
    attending = net.once(_attending)
    net.keys |= _per_layer(net, attending)
    if is_from_mlx(mixer := net.body.scope(f"layers.{attending.index(False)}.linear_attn")):
        raise UnsupportedError(
            f"{mixer.prefix}conv1d.weight: has MLX's layout, in which it is unknown whether the norms were shifted "
            "by one. Convert the original checkpoint."
        )


class Streams(Part):
    """In place of a norm, each block has a small network that mixes its input from the residual streams."""

    def state(self, net: Network) -> None:
        net.keys |= {"hyper_connection.count": STREAMS(net.config), "hyper_connection.low_rank": RANK(net.config)}
        net.slots |= _mixer(net, net.body.scope("hyper_connection_mixer"), "output_hc")

    def slots(self, net: Network, layer: Scope, index: int) -> Slots:
        count = STREAMS(net.config)
        for slot, module in ("hc_attn", "attn_hyper_connection"), ("hc_ffn", "mlp_hyper_connection"):
            yield from _mixer(net, layer.scope(module), slot)
            yield from linear(layer.scope(module), "block_inject_weight", f"{slot}_inject", count, count * net.width)


def _mixer(net: Network, scope: Scope, slot: str) -> Slots:
    width, rank = STREAMS(net.config) * net.width, RANK(net.config)
    yield from net.norms(scope, width, **{f"{slot}_norm": "hc_norm"})
    yield from linear(scope, "input_mix_weight_down", f"{slot}_down", rank, width)
    yield from linear(scope, "input_mix_weight_up", f"{slot}_up", width, rank)


class BlockIndexer(Part):
    """Picks the blocks of tokens that a query attends to."""

    def state(self, net: Network) -> None:
        config, block = net.config, BLOCK(net.config)
        budget, rotated = config.integer("indexer_budget", most=1 << 30), qwen3_5.ROTARY.read(config).width
        config.expect("indexer_kv_heads", 1)
        if block == 1:
            raise config.unsupported("indexer_compress_ratio", "llama.cpp needs blocks of 2 or more tokens")
        if budget % block:
            raise config.invalid("indexer_budget", f"a multiple of indexer_compress_ratio ({block})")
        if INDEX_SIZE(config) < rotated:
            raise config.invalid("indexer_head_dim", f"at least the {rotated} values of a head that rotate")
        net.keys |= {
            "attention.indexer.head_count": INDEX_HEADS(config),
            "attention.indexer.key_length": INDEX_SIZE(config),
            "attention.indexer.top_k": budget,
        }

    def slots(self, net: Network, layer: Scope, index: int) -> Slots:
        scope, heads, size = layer.scope("self_attn.indexer"), INDEX_HEADS(net.config), INDEX_SIZE(net.config)
        queries, keys = scope.take("index_qk_proj.weight", (heads + 1) * size, net.width).split(heads * size, size)
        yield "indexer.q_proj.weight", queries
        yield "indexer.k_proj.weight", keys
        yield from net.norms(scope, size, **{"indexer.q_norm": "q_layernorm", "indexer.k_norm": "k_layernorm"})


def draft_layer(net: Network, layers: Part) -> None:
    mtp, width = net.source.locate("fc_hidden.weight", *PLACES_APART), net.width
    count = qwen3_5.MTP_COUNT(net.config)

    def slots() -> Slots:
        yield from layers.slots(net, mtp.scope("layers.0"), net.layers)
        # The sum of two projections is one projection of their inputs side by side.
        halves = (mtp.take(f"fc_{name}.weight", width, width).transpose() for name in ("embedding", "hidden"))
        yield "nextn.eh_proj.weight", concatenate(halves).transpose()
        yield from net.norms(mtp, width, **{"nextn.enorm": "pre_fc_norm_embedding"})
        yield from net.norms(mtp, STREAMS(net.config) * width, **{"nextn.hnorm": "pre_fc_norm_hidden"})
        yield from _mixer(net, mtp.scope("hyper_connection_mixer"), "nextn.hc_head")
        for index in range(1, count):
            mtp.drop(f"layers.{index}.", NOT_RUN)

    add_mtp_layer(net, mtp, slots(), count > 0, _per_layer(net, [*net.once(_attending), True]))


@dataclass(frozen=True, eq=False, kw_only=True)
class Qwen4Exp(Decoder):
    def describe(self, source: Scope, config: Settings) -> Model:
        """An image's positions enter the n-grams as the token that only the outer config names."""
        if text := config.section("text_config"):
            image = config.integer("image_token_id", 248056, least=0)
            config = config.with_values(text_config={**text.values, "image_token_id": image})
        return super().describe(source, config)


JOINED = qwen3_5.JOINED | {f"hc_{at}_down_inject": (f"hc_{at}_down", f"hc_{at}_inject") for at in ("attn", "ffn")}
TINY = qwen3_5.TINY_MOE | {
    "num_hidden_layers": 2,
    "full_attention_interval": 2,
    "output_gate_type": "sigmoid",
    "hc_count": 2,
    "hc_lowrank": 256,
    "indexer_n_heads": 4,
    "indexer_head_dim": 64,
    "indexer_budget": 2,
    "indexer_compress_ratio": 2,
    "ple_layer_ids": [1],
    "ngram_size": 2,
    "heads_per_ngram": 1,
    "ngram_vocab_size_base": 100,
    "split_ngram_parts": 1,
    "eos_token_id": 2,
}

QWEN4_EXP = Qwen4Exp(
    "Qwen4-Exp",
    "qwen4exp",
    ["Qwen4ExpForConditionalGeneration", "Qwen4ExpForCausalLM"],
    ["qwen4_exp", "qwen4_exp_text"],
    defaults=DEFAULTS,
    parts=[
        Fixed(attn_output_gate=True),
        layer_kinds,
        Streams(),
        linear_hybrid(
            _attending, [qwen3_5.GATED_ATTENTION, qwen3_5.ROTARY, BlockIndexer()], [DeltaNet(gates=("sigmoid",))]
        ),
        qwen3_5.SECTIONS,
        NGrams(_attending),
        qwen3_5.MIXTURE,
    ],
    inner_width=None,
    centred_norms=True,
    frame=Frame(norm=""),
    towers=qwen3_5.QWEN3_5.towers,
    mtp=draft_layer,
    traits=Traits(fallbacks=[without_mtp], peer_joins=JOINED),
    tiny=TINY,
)

FAMILIES = [QWEN4_EXP]
