"""DeepSeek V3 and Kimi K2, whose attention goes through a small latent vector, and Kimi K2.5's wrapper."""

import math
from dataclasses import dataclass

import numpy as np

from gguf_tools.architectures.blocks import linear, norms
from gguf_tools.architectures.decoder import TINY, Decoder, text_config
from gguf_tools.architectures.deepseek_moe import TINY_MIXTURE, Mixture, add_predictor
from gguf_tools.architectures.family import Family
from gguf_tools.architectures.rope import (
    YARN_KEYS,
    Rope,
    Scaling,
    paired_halves,
    read_rope,
    yarn,
    yarn_attention_factor,
    yarn_factor,
    yarn_gain,
    yarn_mscale,
)
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.architectures.towers import leave_out_tower
from gguf_tools.gguf_file import Metadata
from gguf_tools.model import Model
from gguf_tools.storage import Settings
from gguf_tools.weights import Selection

DEFAULTS = {
    "first_k_dense_replace": 3,
    "kv_lora_rank": 512,
    "max_position_embeddings": 4096,
    "n_group": 8,
    "n_shared_experts": 1,
    "norm_topk_prob": True,
    "num_experts_per_tok": 8,
    "q_lora_rank": 1536,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "rms_norm_eps": 1e-6,
    "rope_theta": 1e4,
    "routed_scaling_factor": 2.5,
    "topk_group": 4,
    "v_head_dim": 128,
}
LATENT_EPSILON = 1e-6
LARGEST_EPSILON = 1e-5  # Kimi K2.5's


@dataclass(frozen=True)
class LatentAttention:
    width: int
    heads: int
    query_rank: int  # 0 where queries are projected in one step
    rank: int
    unrotated: int  # values of a key
    rotated: int
    value_size: int
    is_interleaved: bool

    @classmethod
    def read(cls, config: Settings) -> "LatentAttention":
        config.expect("attention_bias", False)
        config.expect("index_topk")  # DeepSeek V3.2's sparse attention
        if config.number("rms_norm_eps") > LARGEST_EPSILON:
            raise config.unsupported("rms_norm_eps", "llama.cpp would use it in the latent norms, which have 1e-6")
        return cls(
            config.integer("hidden_size"),
            config.integer("num_attention_heads", most=4096),
            config.integer("q_lora_rank", 0, least=0),
            config.integer("kv_lora_rank"),
            config.integer("qk_nope_head_dim", most=4096),
            config.integer("qk_rope_head_dim", most=4096),
            config.integer("v_head_dim", most=4096),
            config.flag("rope_interleave", True),
        )

    def slots(self, scope: Scope) -> Slots:
        width, heads, rank, rotated = self.width, self.heads, self.rank, self.rotated
        queries, order = heads * (self.unrotated + rotated), self._order(heads, self.unrotated)
        if self.query_rank:
            yield from linear(scope, "q_a_proj", "attn_q_a", self.query_rank, width)
            yield from norms(scope, self.query_rank, attn_q_a_norm="q_a_layernorm")
            yield from linear(scope, "q_b_proj", "attn_q_b", queries, self.query_rank, order=order)
        else:
            yield from linear(scope, "q_proj", "attn_q", queries, width, order=order)
        yield from linear(
            scope, "kv_a_proj_with_mqa", "attn_kv_a_mqa", rank + rotated, width, order=self._order(1, rank)
        )
        yield from norms(scope, rank, attn_kv_a_norm="kv_a_layernorm")

        # llama.cpp caches only the latent vector, so it takes each head's query through the key half backwards.
        if scope.has("embed_q.weight"):  # so does MLX
            yield "attn_k_b.weight", scope.take("embed_q.weight", heads, rank, self.unrotated)
            yield "attn_v_b.weight", scope.take("unembed_out.weight", heads, self.value_size, rank)
        else:
            both = self.unrotated + self.value_size
            expansion = scope.take("kv_b_proj.weight", heads * both, rank).reshape(heads, both, rank)
            keys, values = expansion.split(self.unrotated, self.value_size)
            yield "attn_k_b.weight", keys.transpose()
            yield "attn_v_b.weight", values
        yield from linear(scope, "o_proj", "attn_output", width, heads * self.value_size)

    @property
    def metadata(self) -> Metadata:
        return {
            "attention.head_count": self.heads,
            "attention.head_count_kv": 1,
            "attention.q_lora_rank": self.query_rank,
            "attention.kv_lora_rank": self.rank,
            "attention.key_length": self.rank + self.rotated,
            "attention.value_length": self.rank,
            "attention.key_length_mla": self.unrotated + self.rotated,
            "attention.value_length_mla": self.value_size,
        }

    def _order(self, heads: int, unrotated: int) -> Selection | None:
        """Of rows, in heads that end in a rotated part."""
        if self.is_interleaved:
            return None
        head = np.concatenate([np.arange(unrotated), unrotated + paired_halves(1, self.rotated)])
        return np.arange(heads * len(head)).reshape(heads, -1)[:, head].ravel()


def deepseek_v3(source: Scope, config: Settings) -> Model:
    config = config.with_defaults(**DEFAULTS)
    decoder, attention, mixture = Decoder.read(source, config), LatentAttention.read(config), Mixture.read(config)
    if attention.query_rank and (decoder.layers in (26, 27) or (decoder.layers, decoder.vocabulary) == (48, 128256)):
        raise config.unsupported("q_lora_rank", f"llama.cpp takes a model of {decoder.layers} layers to have none")
    rope = read_rope(config, attention.rotated, {"yarn": Scaling(_yarn, YARN_KEYS)})

    def block(_: Scope, index: int) -> Slots:
        # When it saves Kimi K2.5, transformers 5 gives these layers the name of the vision tower's.
        layer = decoder.body.locate("input_layernorm.weight", f"layers.{index}", f"blocks.{index}")
        yield from norms(layer, decoder.width, attn_norm="input_layernorm", ffn_norm="post_attention_layernorm")
        yield from attention.slots(layer.scope("self_attn"))
        yield from mixture.slots(layer.scope("mlp"), index)

    model = decoder.model("deepseek2", block, attention.metadata | rope.metadata | mixture.metadata)
    model.warnings += rope.warnings
    if config.number("rms_norm_eps") != LATENT_EPSILON:
        source.warn("llama.cpp also uses rms_norm_eps in the two latent norms, where the source has a fixed 1e-6.")
    add_predictor(model, decoder, block)
    return model


def kimi_k25(source: Scope, config: Settings) -> Model:
    leave_out_tower(source, "vision", "vision_tower", "mm_projector")
    text = text_config(config)
    text.expect("model_type", "kimi_k2", "deepseek_v3")
    return deepseek_v3(source, text)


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


TINY_LATENT = TINY | TINY_MIXTURE | {"kv_lora_rank": 256, "qk_nope_head_dim": 64, "v_head_dim": 64}

FAMILIES = [
    Family(
        "DeepSeek V3 and Kimi K2",
        "deepseek2",
        ("DeepseekV3ForCausalLM",),
        ("deepseek_v3", "kimi_k2"),
        deepseek_v3,
        TINY_LATENT | {"q_lora_rank": 256, "num_nextn_predict_layers": 1},
    ),
    Family(
        "Kimi K2.5",
        "deepseek2",
        ("KimiK25ForConditionalGeneration", "Kimi_K25ForConditionalGeneration"),
        ("kimi_k25",),
        kimi_k25,
        {"text_config": TINY_LATENT | {"q_lora_rank": None}},
    ),
]
