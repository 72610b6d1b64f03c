"""Attention that goes through a small latent vector, as DeepSeek introduced it."""

import math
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
            ROTATED(config),
            config.integer("v_head_dim", most=4096),
        )


class LatentAttention(Part):
    def state(self, net: Network) -> None:
        net.config.expect("attention_bias", False)
        if (epsilon := net.config.number("rms_norm_eps")) > LARGEST_EPSILON:
            raise net.config.unsupported("rms_norm_eps", "llama.cpp would use it in the latent norms, which have 1e-6")
        if epsilon != LATENT_EPSILON:
            net.source.warn(
                "llama.cpp also uses rms_norm_eps in the two latent norms, where the source has a fixed 1e-6."
            )
        heads, query_rank, rank, unrotated, rotated, value_size = LatentHeads.read(net.config)
        net.keys |= {
            "attention.head_count": heads,
            "attention.head_count_kv": 1,
            "attention.q_lora_rank": query_rank,
            "attention.kv_lora_rank": rank,
            "attention.key_length": rank + rotated,
            "attention.value_length": rank,
            "attention.key_length_mla": unrotated + rotated,
            "attention.value_length_mla": value_size,
        }

    def slots(self, net: Network, layer: Scope, index: int) -> Slots:
        heads, query_rank, rank, unrotated, rotated, value_size = LatentHeads.read(net.config)
        scope, queries = layer.scope("self_attn"), heads * (unrotated + rotated)
        order = _order(net.config, heads, unrotated)
        if query_rank:
            yield from linear(scope, "q_a_proj", "attn_q_a", query_rank, net.width)
            yield from net.norms(scope, query_rank, attn_q_a_norm="q_a_layernorm")
            yield from linear(scope, "q_b_proj", "attn_q_b", queries, query_rank, order=order)
        else:
            yield from linear(scope, "q_proj", "attn_q", queries, net.width, order=order)
        order = _order(net.config, 1, rank)
        yield from linear(scope, "kv_a_proj_with_mqa", "attn_kv_a_mqa", rank + rotated, net.width, order=order)
        yield from net.norms(scope, rank, attn_kv_a_norm="kv_a_layernorm")
        # llama.cpp caches only the latent vector, so it takes each head's query through the key half backwards.
        if scope.has("embed_q.weight"):  # so does MLX
            yield "attn_k_b.weight", scope.take("embed_q.weight", heads, rank, unrotated)
            yield "attn_v_b.weight", scope.take("unembed_out.weight", heads, value_size, rank)
        else:
            both = unrotated + value_size
            expansion = scope.take("kv_b_proj.weight", heads * both, rank).reshape(heads, both, rank)
            keys, values = expansion.split(unrotated, value_size)
            yield "attn_k_b.weight", keys.transpose()
            yield "attn_v_b.weight", values
        yield from linear(scope, "o_proj", "attn_output", net.width, heads * value_size)


def _order(config: Settings, heads: int, unrotated: int) -> Selection | None:
    """Of rows, in heads that end in a rotated part."""
    if config.flag("rope_interleave", True):
        return None
    head = np.concatenate([np.arange(unrotated), unrotated + paired_halves(1, ROTATED(config))])
    return np.arange(heads * len(head)).reshape(heads, -1)[:, head].ravel()


def _yarn(rope: Rope) -> None:
    """There are two gains: of the rotated values, and of whole queries and keys. llama.cpp takes their ratio."""
    yarn(rope, tolerated={"beta_fast", "beta_slow"})
    factor, rotated_gain = yarn_factor(rope), yarn_attention_factor(rope)
    if factor == 1:
        rope.parameters.expect("attention_factor", 1)
    whole_gain = yarn_gain(factor, yarn_mscale(rope, "mscale_all_dim"))
    if math.isclose(whole_gain, rotated_gain, rel_tol=1e-6):
        return
    # With a multiplier, llama.cpp adds no gain of its own to the rotated values.
    rope.metadata["rope.scaling.yarn_log_multiplier"] = (whole_gain / rotated_gain - 1) / math.log(factor)
    rope.metadata.pop("rope.scaling.attn_factor", None)
    if not math.isclose(rotated_gain, 1):
        rope.metadata["rope.scaling.attn_factor"] = rotated_gain


LATENT_ROTARY = Rotary({"yarn": Scaling(_yarn, YARN_KEYS)}, size=ROTATED)
