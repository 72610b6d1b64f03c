"""Attention that goes through a small latent vector, as DeepSeek introduced it."""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from gguf_tools.architectures.parts.attention import paired_halves
from gguf_tools.architectures.parts.part import Network, Part, integer, linear
from gguf_tools.architectures.parts.rope import (
    YARN_KEYS,
    Rope,
    Rotary,
    Scaling,
    yarn,
    yarn_attention_factor,
    yarn_factor,
    yarn_gain,
    yarn_mscale,
)
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.gguf_file import Metadata
from gguf_tools.storage import Settings
from gguf_tools.weights import Selection

LATENT_EPSILON = 1e-6
LARGEST_EPSILON = 1e-5  # of a published model
ROTATED = integer("qk_rope_head_dim", most=4096)


class LatentHeads(NamedTuple):
    heads: int
    query_rank: int  # 0 where queries are projected in one step
    rank: int
    unrotated: int  # values of a key
    rotated: int
    value_size: int

    @classmethod
    def read(cls, config: Settings) -> "LatentHeads":
        return cls(
            config.integer("num_attention_heads", most=4096),
            config.integer("q_lora_rank", 0, least=0),
            config.integer("kv_lora_rank"),
            config.integer("qk_nope_head_dim", most=4096),
            config.integer("qk_rope_head_dim", least=0, most=4096),
            config.integer("v_head_dim", most=4096),
        )

    @property
    def key_size(self) -> int:
        return self.unrotated + self.rotated

    @property
    def metadata(self) -> Metadata:
        """To llama.cpp, the latent vector is the one key and value that all heads share."""
        return {
            "attention.head_count": self.heads,
            "attention.head_count_kv": 1,
            "attention.q_lora_rank": self.query_rank,
            "attention.kv_lora_rank": self.rank,
            "attention.key_length": self.rank + self.rotated,
            "attention.value_length": self.rank,
            "attention.key_length_mla": self.key_size,
            "attention.value_length_mla": self.value_size,
        }


@dataclass(frozen=True)
class LatentAttention(Part):
    fixed_epsilon: bool = True  # the source's latent norms have 1e-6, whatever rms_norm_eps is
    module: str = "self_attn"
    output: str = "o_proj"

    def state(self, net: Network) -> None:
        net.config.expect("attention_bias", False)
        if self.fixed_epsilon:
            _check_epsilon(net)
        net.keys |= self.metadata(net)

    def metadata(self, net: Network) -> Metadata:
        return LatentHeads.read(net.config).metadata

    def slots(self, net: Network, layer: Scope, index: int) -> Slots:
        scope, shape = layer.scope(self.module), self.shape(net, index)
        yield from self.queries(net, scope, shape)
        yield from self.latent(net, scope, shape, index)
        yield from self.expansion(scope, shape)
        yield from linear(scope, self.output, "attn_output", net.width, shape.heads * shape.value_size)

    def shape(self, net: Network, index: int) -> LatentHeads:
        return LatentHeads.read(net.config)

    def queries(self, net: Network, scope: Scope, shape: LatentHeads) -> Slots:
        rows, order = shape.heads * shape.key_size, _order(net.config, shape.heads, shape.unrotated, shape.rotated)
        if shape.query_rank:
            yield from linear(scope, "q_a_proj", "attn_q_a", shape.query_rank, net.width)
            yield from net.norms(scope, shape.query_rank, attn_q_a_norm="q_a_layernorm")
            yield from linear(scope, "q_b_proj", "attn_q_b", rows, shape.query_rank, order=order)
        else:
            yield from linear(scope, "q_proj", "attn_q", rows, net.width, order=order)

    def latent(self, net: Network, scope: Scope, shape: LatentHeads, index: int) -> Slots:
        rows, order = shape.rank + shape.rotated, _order(net.config, 1, shape.rank, shape.rotated)
        yield from linear(scope, "kv_a_proj_with_mqa", "attn_kv_a_mqa", rows, net.width, order=order)
        yield from net.norms(scope, shape.rank, attn_kv_a_norm="kv_a_layernorm")

    def expansion(self, scope: Scope, shape: LatentHeads) -> Slots:
        """llama.cpp caches only the latent vector, so it takes each head's query through the key half backwards."""
        heads, _, rank, unrotated, _, value_size = shape
        if scope.has("embed_q.weight"):  # so does MLX
            yield "attn_k_b.weight", scope.take("embed_q.weight", heads, rank, unrotated)
            yield "attn_v_b.weight", scope.take("unembed_out.weight", heads, value_size, rank)
        else:
            both = unrotated + value_size
            expansion = scope.take("kv_b_proj.weight", heads * both, rank).reshape(heads, both, rank)
            keys, values = expansion.split(unrotated, value_size)
            yield "attn_k_b.weight", keys.transpose()
            yield "attn_v_b.weight", values


def _check_epsilon(net: Network) -> None:
    if (epsilon := net.config.number("rms_norm_eps")) > LARGEST_EPSILON:
        raise net.config.unsupported("rms_norm_eps", "llama.cpp would use it in the latent norms, which have 1e-6")
    if epsilon != LATENT_EPSILON:
        net.source.warn("llama.cpp also uses rms_norm_eps in the two latent norms, where the source has a fixed 1e-6.")


def _order(config: Settings, heads: int, unrotated: int, rotated: int) -> Selection | None:
    """Of rows, in heads that end in a rotated part."""
    if config.flag("rope_interleave", True) or not rotated:
        return None
    head = np.concatenate([np.arange(unrotated), unrotated + paired_halves(1, rotated)])
    return np.arange(heads * len(head)).reshape(heads, -1)[:, head].ravel()


def _yarn(rope: Rope, *, assumes_gain: bool) -> None:
    """There are two gains: of the rotated values, and of whole queries and keys. llama.cpp takes their ratio."""
    yarn(rope, tolerated={"beta_fast", "beta_slow"})
    factor, rotated_gain = yarn_factor(rope), yarn_attention_factor(rope)
    if factor == 1:
        rope.parameters.expect("attention_factor", 1)
    whole_gain = yarn_gain(factor, yarn_mscale(rope, "mscale_all_dim"))
    if math.isclose(whole_gain, rotated_gain, rel_tol=1e-6):
        return
    rope.metadata["rope.scaling.yarn_log_multiplier"] = (whole_gain / rotated_gain - 1) / math.log(factor)
    rope.metadata.pop("rope.scaling.attn_factor", None)
    unassumed = whole_gain / yarn_gain(factor) if assumes_gain else rotated_gain
    if not math.isclose(unassumed, 1):
        rope.metadata["rope.scaling.attn_factor"] = unassumed


# Given that ratio, llama.cpp takes the whole gain to be YaRN's usual one.
LATENT_ROTARY = Rotary({"yarn": Scaling(partial(_yarn, assumes_gain=True), YARN_KEYS)}, size=ROTATED)
# In its first architecture of this kind, it takes the rotated values to have none instead.
FIRST_LATENT_ROTARY = Rotary({"yarn": Scaling(partial(_yarn, assumes_gain=False), YARN_KEYS)}, size=ROTATED)
