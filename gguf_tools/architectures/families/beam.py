"""Beam: gated attention, residuals that shrink with depth, and full layers whose queries grow with position."""

from gguf_tools.architectures.decoder import TINY_MIXTURE, Decoder
from gguf_tools.architectures.parts.attention import Attention
from gguf_tools.architectures.parts.dense_layers import DENSE, SPARSE, dense_first, dense_where, leading_dense
from gguf_tools.architectures.parts.experts import Experts, Mixture, Router
from gguf_tools.architectures.parts.feed_forward import FeedForward
from gguf_tools.architectures.parts.general import SANDWICH_NORMS, Keys, Tensor, capped_logits
from gguf_tools.architectures.parts.part import Network, Rule, flag, integer, number
from gguf_tools.architectures.parts.rope import Rotary
from gguf_tools.architectures.parts.routing import choice_bias, expert_groups, sigmoid_weights
from gguf_tools.architectures.parts.windows import FULL, SLIDING, SlidingWindow, full_where, ropes_by_kind

PERIOD = 6
DEFAULTS = {
    "final_logit_softcapping": 30.0,
    "head_dim": 128,
    "layer_types": full_where(lambda index, count: (index + 1) % PERIOD == 0 or index == count - 1),
    "max_position_embeddings": 8192,
    "mlp_layer_types": lambda config: dense_where(config, lambda index: index < 3),
    "n_group": 8,
    "num_experts_per_tok": 8,
    "num_key_value_heads": 8,
    "rms_norm_eps": 1e-6,
    "rope_theta": 1e4,
    "sliding_window": 512,
    "topk_group": 4,
}
# No config has these: they are constants in the model's code.
QUERY_GROWTH = Keys({"attention.temperature_scale": 0.1, "attention.temperature_length": 2048})


@Rule
def rope_of_sliding_layers(net: Network) -> None:
    by_kind = ropes_by_kind(net.config)
    if FULL in by_kind:
        raise by_kind.unsupported(FULL, "llama.cpp runs the full layers without rope")
    net.config = net.config.with_values(rope_parameters=by_kind.section(SLIDING).values)


MIXTURE = Mixture(
    [
        Router(),
        choice_bias(),
        Experts(),
        expert_groups,
        sigmoid_weights(number("routed_scaling_factor", 2.5), flag("norm_topk_prob", True)),
    ]
)

BEAM = Decoder(
    "Beam",
    "beam",
    ["BeamForCausalLM"],
    ["beam"],
    defaults=DEFAULTS,
    parts=[
        SANDWICH_NORMS,
        Attention(qk_norm="head", output_gate="gate_proj"),
        Tensor("attn_gate.bias", "self_attn.gate_bias", [integer("num_attention_heads")]),
        rope_of_sliding_layers,
        Rotary(),
        SlidingWindow(PERIOD, "list"),
        QUERY_GROWTH,
        dense_first(leading_dense, FeedForward(), MIXTURE),
        capped_logits,
    ],
    tiny=TINY_MIXTURE | {"num_hidden_layers": 2, "mlp_layer_types": [DENSE, SPARSE], "n_group": 1, "topk_group": 1},
)

FAMILIES = [BEAM]
