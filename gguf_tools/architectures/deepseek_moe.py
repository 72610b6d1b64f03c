"""DeepSeek V3's feed-forward layers and its layer for multi-token prediction, which GLM-4 MoE has too."""

from collections.abc import Callable
from dataclasses import dataclass

from gguf_tools import limits
from gguf_tools.architectures.blocks import SIGMOID_GATING, Experts, feed_forward, linear, routed_experts
from gguf_tools.architectures.decoder import Decoder
from gguf_tools.architectures.mtp import add_mtp_layer
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.gguf_file import Metadata
from gguf_tools.model import Model
from gguf_tools.storage import Settings

TINY_MIXTURE = {
    "num_hidden_layers": 2,
    "first_k_dense_replace": 1,
    "n_routed_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 256,
    "n_group": 1,
    "topk_group": 1,
}


@dataclass(frozen=True)
class Mixture:
    """Some dense layers, then shared experts beside routed ones that are picked by a biased sigmoid."""

    config: Settings
    width: int
    dense_width: int
    dense_layers: int
    experts: Experts
    shared: int

    @classmethod
    def read(cls, config: Settings) -> "Mixture":
        config.expect("hidden_act", "silu", "swish")
        config.expect("scoring_func", "sigmoid")
        config.expect("topk_method", "noaux_tc")
        config.expect("moe_layer_freq", 1)
        config.expect("swiglu_limit")
        return cls(
            config,
            config.integer("hidden_size"),
            config.integer("intermediate_size"),
            config.integer("first_k_dense_replace", least=0, most=limits.LAYERS),
            Experts.read(config, "moe_intermediate_size"),
            config.integer("n_shared_experts", most=limits.EXPERTS),
        )

    def slots(self, mlp: Scope, index: int) -> Slots:
        width, experts = self.width, self.experts
        if index < self.dense_layers:
            yield from feed_forward(mlp, width, self.dense_width)
            return
        yield from linear(mlp, "gate", "ffn_gate_inp", experts.count, width)
        yield "exp_probs_b.bias", mlp.take("gate.e_score_correction_bias", experts.count)
        yield from routed_experts(mlp, width, experts)
        yield from feed_forward(mlp.scope("shared_experts"), width, self.shared * experts.width, suffix="_shexp")

    @property
    def metadata(self) -> Metadata:
        return {
            "feed_forward_length": self.dense_width,
            "leading_dense_block_count": self.dense_layers,
            **self.experts.metadata,
            "expert_shared_count": self.shared,
            **self.experts.groups(self.config),
            "expert_gating_func": SIGMOID_GATING,
            "expert_weights_scale": self.config.number("routed_scaling_factor"),
            "expert_weights_norm": self.config.flag("norm_topk_prob", False),
        }


def add_predictor(model: Model, decoder: Decoder, block: Callable[[Scope, int], Slots]) -> None:
    """It is stored as one more layer, with or without an embedding and a head of its own."""
    layer, width = decoder.body.scope(f"layers.{decoder.layers}"), decoder.width
    if layer.has("input_layernorm.weight") and not layer.has("enorm.weight"):
        return  # an ordinary layer too many, which the accounting refuses

    def slots() -> Slots:
        yield from block(layer, decoder.layers)
        yield from linear(layer, "eh_proj", "nextn.eh_proj", width, 2 * width)
        for name in "enorm", "hnorm", "shared_head.norm":
            yield f"nextn.{name.replace('.', '_')}.weight", layer.take(f"{name}.weight", width)
        for name in "embed_tokens", "shared_head.head":
            if layer.has(f"{name}.weight"):
                yield from linear(layer, name, f"nextn.{name.replace('.', '_')}", decoder.vocabulary, width)

    add_mtp_layer(model, layer, slots(), decoder.config.integer("num_nextn_predict_layers", 0, least=0) > 0)
