"""Attention with a projection for each of Q, K and V, or one for all."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from gguf_tools.architectures.parts.part import Fact, Network, Part, linear, per_layer, settle
from gguf_tools.architectures.scope import Names, Scope, Slots
from gguf_tools.gguf_file import Metadata
from gguf_tools.storage import Array, Settings


@dataclass(frozen=True)
class Heads:
    count: int
    kv_count: int
    size: int
    own_value_size: int = 0  # if the values are not as wide as the keys

    @classmethod
    def read(cls, config: Settings) -> "Heads":
        count = config.integer("num_attention_heads", most=4096)
        size = config.integer("head_dim", config.integer("hidden_size") // count, most=4096)
        kv_count = config.integer("num_key_value_heads", count)
        if count % kv_count:
            raise config.invalid("num_key_value_heads", f"a divisor of num_attention_heads ({count})")
        return cls(count, kv_count, size)

    @property
    def value_size(self) -> int:
        return self.own_value_size or self.size

    @property
    def width(self) -> int:
        return self.count * self.size

    @property
    def kv_width(self) -> int:
        return self.kv_count * self.size

    @property
    def output_width(self) -> int:
        return self.count * self.value_size

    @property
    def qkv_widths(self) -> tuple[int, int, int]:
        return self.width, self.kv_width, self.kv_count * self.value_size

    @property
    def metadata(self) -> Metadata:
        return {
            "attention.head_count": self.count,
            "attention.head_count_kv": self.kv_count,
            "attention.key_length": self.size,
            "attention.value_length": self.value_size,
        }


def head_counts(layers: Sequence[Heads]) -> Metadata:
    return {
        "attention.head_count": per_layer([heads.count for heads in layers]),
        "attention.head_count_kv": per_layer([heads.kv_count for heads in layers]),
    }


class Modules(NamedTuple):
    """The stored names within an attention block."""

    q: str = "q_proj"
    k: str = "k_proj"
    v: str = "v_proj"
    output: str = "o_proj"
    q_norm: str = "q_norm"
    k_norm: str = "k_norm"


@dataclass(frozen=True)
class Attention(Part):
    bias: Fact[bool] = False  # on Q, K and V
    output_bias: Fact[bool] = False
    qk_norm: Fact[str] = ""  # "head" for one norm that each head uses, or "whole" for one that spans them all
    pair_halves: bool = False  # llama.cpp rotates neighbouring rows in this architecture, and the source halves
    split_pairs: bool = False  # the other way round
    rotated: Fact[int] = 0  # the rows of a head that either reorders, if not all
    gated: bool = False  # each head's queries are followed by the gate of its output
    divides: bool = False  # llama.cpp knows no other head size than the width over the count
    fused: str = ""  # the module that holds Q, K and V, which then share a slot too
    output_gate: str = ""  # the module that gates the heads' outputs, from the block's input
    gates_whole_heads: Fact[bool] = False  # with one number each
    sinks: Names = ()  # each head's score for attending to nothing
    value_size: Fact[int] = 0  # if it is not that of the keys
    layer_config: Callable[[Network, int], Settings] | None = None  # where the counts of heads vary by layer
    module: str = "self_attn"
    names: Modules = field(default_factory=Modules)

    def state(self, net: Network) -> None:
        heads = self.heads(net, 0)
        if self.bias is False:
            net.config.expect("attention_bias", False)
        if (self.pair_halves or self.split_pairs) and not self.rotated and heads.size % 2:
            raise net.config.invalid("head_dim", "even, so that it can rotate")
        if self.divides and heads.width != net.width:
            raise net.config.unsupported("head_dim", "llama.cpp needs this model's heads to add up to hidden_size")
        net.keys |= heads.metadata
        if self.layer_config:
            net.keys |= head_counts([self.heads(net, index) for index in range(net.layers)])

    def heads(self, net: Network, index: int) -> Heads:
        config = self.layer_config(net, index) if self.layer_config else net.config
        return replace(Heads.read(config), own_value_size=settle(self.value_size, config))

    def slots(self, net: Network, layer: Scope, index: int) -> Slots:
        scope, heads, bias = layer.scope(self.module), self.heads(net, index), settle(self.output_bias, net.config)
        yield from self.inputs(net, scope, heads)
        yield from linear(scope, self.names.output, "attn_output", net.width, heads.output_width, bias=bias)
        span = settle(self.qk_norm, net.config)
        for letter, name, count in ("q", self.names.q_norm, heads.count), ("k", self.names.k_norm, heads.kv_count):
            spanned = {"": 0, "head": 1, "whole": count}[span]
            for slot, weight in net.norms(scope, spanned * heads.size, **{f"attn_{letter}_norm": name}) if span else ():
                order = self.order(net, spanned, heads.size)
                yield slot, weight if order is None else weight.rows(order)
        if self.output_gate:
            gates = heads.count if settle(self.gates_whole_heads, net.config) else heads.output_width
            yield from linear(scope, self.output_gate, "attn_gate", gates, net.width)
        if self.sinks:
            yield "attn_sinks.weight", scope.take(scope.stored(self.sinks), heads.count)

    def inputs(self, net: Network, scope: Scope, heads: Heads) -> Slots:
        bias = settle(self.bias, net.config)
        if self.fused:
            yield from linear(scope, self.fused, "attn_qkv", sum(heads.qkv_widths), net.width, bias=bias)
            return
        for letter, count in ("q", heads.count * (1 + self.gated)), ("k", heads.kv_count):
            name, order = getattr(self.names, letter), self.order(net, count, heads.size)
            yield from linear(scope, name, f"attn_{letter}", count * heads.size, net.width, bias=bias, order=order)
        yield from linear(scope, self.names.v, "attn_v", heads.kv_count * heads.value_size, net.width, bias=bias)

    def order(self, net: Network, count: int, size: int) -> Array | None:
        """Of the rows of so many heads of queries or keys."""
        if not self.pair_halves and not self.split_pairs:
            return None
        turned = paired_halves(1, settle(self.rotated, net.config) or size)
        head = np.concatenate([turned if self.pair_halves else turned.argsort(), np.arange(len(turned), size)])
        return np.arange(count * size).reshape(count, size)[:, head].ravel()


def paired_halves(heads: int, head_size: int) -> Array:
    """The order of rows in which llama.cpp's rotation of neighbours equals transformers' of a head's two halves."""
    return np.arange(heads * head_size).reshape(heads, 2, -1).swapaxes(1, 2).ravel()
