"""One vector is every head's key and value. A layer sees a window of tokens, and perhaps summaries of all before."""

import math

from gguf_tools import limits
from gguf_tools.architectures.parts.attention import Heads
from gguf_tools.architectures.parts.general import Fixed
from gguf_tools.architectures.parts.indexer import QUERY_RANK, Indexer, IndexerHeads
from gguf_tools.architectures.parts.part import Group, Network, Part, Rule, integer, linear
from gguf_tools.architectures.parts.rope import (
    YARN_KEYS,
    Rope,
    Scaling,
    read_rope,
    rope_parameters,
    yarn,
    yarn_attention_factor,
)
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.storage import Settings

SPARSE, HEAVY = 4, 128  # tokens in a summary. The finer ones overlap, and an indexer picks among them.
RATIOS = {"sliding_attention": 0, "compressed_sparse_attention": SPARSE, "heavily_compressed_attention": HEAVY}
SHARE = "partial_rotary_factor"
GROUPS, GROUP_RANK = integer("o_groups", most=4096), integer("o_lora_rank")


def _ratios(net: Network) -> list[int]:
    """The published list goes on for the layers that draft."""
    config, key = net.config, net.config.spelling("layer_types", "compress_ratios")
    for kind, ratio in RATIOS.items():
        config.section("compress_rates").expect(kind, ratio)
    if key not in config:
        return [SPARSE if index > 2 and index % 2 else HEAVY for index in range(net.layers)]
    by_name = key == "layer_types"
    ratios = [RATIOS.get(kind, -1) for kind in config.list_of(key, str)] if by_name else config.list_of(key, int)
    if not net.layers <= len(ratios) <= limits.LAYERS:
        raise config.invalid(key, f"a list with an item for each of {net.layers} layers")
    if not set(RATIOS.values()).issuperset(ratios):
        raise config.unsupported(
            key, f"llama.cpp knows only {', '.join(map(str, RATIOS if by_name else RATIOS.values()))}"
        )
    return ratios


def _compressor(net: Network, scope: Scope, slot: str, size: int, ratio: int) -> Slots:
    width = 2 * size if ratio == SPARSE else size
    yield from linear(scope, "wkv", f"{slot}_kv", width, net.width)
    yield from linear(scope, "wgate", f"{slot}_gate", width, net.width)
    yield f"{slot}_ape.weight", scope.take("ape", ratio, width)
    yield from net.norms(scope, size, **{f"{slot}_norm": "norm"})


class CompressedAttention(Part):
    def state(self, net: Network) -> None:
        config, heads = net.config, Heads.read(net.config.with_values(num_key_value_heads=1))
        if heads.count % GROUPS(config):
            raise config.invalid("o_groups", f"a divisor of num_attention_heads ({heads.count})")
        net.keys |= heads.metadata | {
            "attention.q_lora_rank": QUERY_RANK(config),
            "attention.output_group_count": GROUPS(config),
            "attention.output_lora_rank": GROUP_RANK(config),
            "attention.sliding_window": config.integer("sliding_window", most=1 << 30),
            "attention.compress_ratios": net.once(_ratios),
        }

    def slots(self, net: Network, layer: Scope, index: int) -> Slots:
        config, scope = net.config, layer.scope("attn")
        heads, rank = Heads.read(config.with_values(num_key_value_heads=1)), QUERY_RANK(config)
        yield from linear(scope, "wq_a", "attn_q_a", rank, net.width)
        yield from net.norms(scope, rank, attn_q_a_norm="q_norm")
        yield from linear(scope, "wq_b", "attn_q_b", heads.width, rank)
        yield from linear(scope, "wkv", "attn_kv", heads.size, net.width)
        yield from net.norms(scope, heads.size, attn_kv_a_norm="kv_norm")
        yield "attn_sinks.weight", scope.take("attn_sink", heads.count)
        inner = GROUPS(config) * GROUP_RANK(config)
        yield from linear(scope, "wo_a", "attn_output_a", inner, heads.width // GROUPS(config))
        yield from linear(scope, "wo_b", "attn_output_b", net.width, inner)
        if ratio := net.once(_ratios)[index]:
            yield from _compressor(net, scope.scope("compressor"), "attn_compressor", heads.size, ratio)


class SummaryIndexer(Indexer):
    def state(self, net: Network) -> None:
        super().state(net)
        if IndexerHeads.read(net.config).size == net.config.integer("head_dim"):
            raise net.config.unsupported("index_head_dim", "llama.cpp fails to make its cache if head_dim is the same")

    def slots(self, net: Network, layer: Scope, index: int) -> Slots:
        if net.once(_ratios)[index] == SPARSE:
            scope, (heads, size) = layer.scope("attn.indexer"), IndexerHeads.read(net.config)
            yield from linear(scope, "wq_b", "indexer.attn_q_b", heads * size, QUERY_RANK(net.config))
            yield from linear(scope, "weights_proj", "indexer.proj", heads, net.width)
            yield from _compressor(net, scope.scope("compressor"), "indexer_compressor", size, SPARSE)


def _yarn_without_gain(rope: Rope) -> None:
    yarn(rope)
    if not math.isclose(yarn_attention_factor(rope), 1):
        raise rope.parameters.unsupported("attention_factor", "llama.cpp runs this model only with 1")
    rope.metadata.pop("rope.scaling.attn_factor", None)


def _rope_sections(config: Settings) -> tuple[Settings, Settings]:
    """Of the layers without summaries, and of those with them. A published config scales only these."""
    stated = rope_parameters(config)
    if "main" in stated and "compress" in stated:
        return stated.section("main"), stated.section("compress")
    scaled = stated.with_values(rope_theta=config.number("compress_rope_theta"), **{SHARE: None})
    has_yarn = stated.text(stated.spelling("rope_type", "type"), "") == "yarn"
    return Settings({}, config.file), scaled.with_defaults(attention_factor=1.0) if has_yarn else scaled


@Rule
def two_ropes(net: Network) -> None:
    size = net.config.integer("head_dim", most=4096)
    rotated = net.config.integer("qk_rope_head_dim", max(1, size // 8), most=size)
    share = net.config.number(SHARE, math.nextafter(rotated / size, 2))  # which is rounded down again
    config, (main, compress) = (
        net.config.with_values(rope_parameters=None, **{SHARE: share}),
        _rope_sections(net.config),
    )
    plain = read_rope(config, size, {}, parameters=main, partial=True)
    scaled = read_rope(
        config, size, {"yarn": Scaling(_yarn_without_gain, YARN_KEYS)}, parameters=compress, partial=True
    )
    if plain.width != scaled.width:
        raise compress.unsupported(SHARE, "llama.cpp rotates the same part of a head in every layer")
    net.keys |= scaled.metadata | {"rope.freq_base": plain.base, "attention.compress_rope_freq_base": scaled.base}
    net.config = net.config.with_values(qk_rope_head_dim=plain.width)


ATTENTION = Group(
    [
        Fixed(attention_bias=False, num_key_value_heads=1, compress_rate_csa=SPARSE, compress_rate_hca=HEAVY),
        CompressedAttention(),
        two_ropes,
        SummaryIndexer(),
    ]
)
