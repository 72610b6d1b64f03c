"""Sparse attention: a small indexer scores the earlier tokens, and a layer attends only to the best."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from gguf_tools.architectures.parts.part import Fact, Network, Part, integer, linear, norm, settle
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.storage import Settings

OWN, SHARED = "full", "shared"  # whether a layer has an indexer, or takes the last one's choice
LETTERS = {"F": OWN, "S": SHARED}
SMALLEST_HEAD = 64
QUERY_RANK = integer("q_lora_rank")
TINY_INDEXER = {"q_lora_rank": 256, "index_n_heads": 4, "index_head_dim": 128, "index_topk": 4}


class IndexerHeads(NamedTuple):
    heads: int
    size: int

    @classmethod
    def read(cls, config: Settings) -> "IndexerHeads":
        return cls(config.integer("index_n_heads", most=4096), config.integer("index_head_dim", most=4096))


@dataclass(frozen=True)
class Indexer(Part):
    owners: Callable[[Network], list[bool]] | None = None  # which layers have one, unless all do; an MTP layer does
    query_width: Fact[int] = QUERY_RANK  # of what its queries are projected from
    module: str = "self_attn.indexer"

    def state(self, net: Network) -> None:
        config, (heads, size) = net.config, IndexerHeads.read(net.config)
        settle(self.query_width, config)
        if size < SMALLEST_HEAD or size.bit_count() != 1:
            why = f"llama.cpp's Hadamard rotation needs a power of two from {SMALLEST_HEAD} on"
            raise config.unsupported("index_head_dim", why)
        if size < config.integer("qk_rope_head_dim", 0, least=0):
            raise config.invalid("index_head_dim", "at least qk_rope_head_dim")
        net.keys |= {
            "attention.indexer.head_count": heads,
            "attention.indexer.key_length": size,
            "attention.indexer.top_k": config.integer("index_topk", most=1 << 30),
        }
        if self.owners:
            net.keys["attention.indexer.types"] = net.once(self.owners)

    def slots(self, net: Network, layer: Scope, index: int) -> Slots:
        if self.owners is None or index >= net.layers or net.once(self.owners)[index]:
            yield from self.tensors(net, layer.scope(self.module), IndexerHeads.read(net.config))

    def tensors(self, net: Network, scope: Scope, shape: IndexerHeads) -> Slots:
        heads, size = shape
        yield from linear(scope, "wq_b", "indexer.attn_q_b", heads * size, settle(self.query_width, net.config))
        yield from linear(scope, "wk", "indexer.attn_k", size, net.width)
        yield from norm(scope, "k_norm", "indexer.k_norm", size, bias=True)
        yield from linear(scope, "weights_proj", "indexer.proj", heads, net.width)


def listed_owners(net: Network) -> list[bool]:
    """From a list, a pattern of letters, or a period, whichever the config has first."""
    config = net.config
    key = config.spelling("indexer_types", "index_topk_pattern")
    if key not in config:
        period, offset = config.integer("index_topk_freq", 1, least=0), "index_skip_topk_offset"
        last_leading = config.integer(offset, 2, least=0) - 1
        key, kinds = offset, [SHARED if max(i - last_leading, 0) % (period or 1) else OWN for i in range(net.layers)]
    elif isinstance(config.values[key], str):
        kinds = [LETTERS.get(letter, letter) for letter in config.text(key)]
    else:
        kinds = config.list_of(key, str)
    if len(kinds) < net.layers or not {OWN, SHARED}.issuperset(kinds) or kinds[0] != OWN:
        raise config.invalid(key, f"such that each of {net.layers} layers is {OWN} or {SHARED}, and the first {OWN}")
    return [kind == OWN for kind in kinds[: net.layers]]
