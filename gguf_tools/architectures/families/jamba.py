"""Jamba: Mamba with norms inside, attention without positions in every few layers, and experts in every few."""

from gguf_tools.architectures.decoder import TINY_MIXTURE, Decoder, Frame
from gguf_tools.architectures.parts.attention import Attention
from gguf_tools.architectures.parts.experts import Experts, Mixture, Router, expert_count
from gguf_tools.architectures.parts.feed_forward import INNER_WIDTH, FeedForward
from gguf_tools.architectures.parts.general import ByLayer, Norms
from gguf_tools.architectures.parts.hybrid import Hybrid
from gguf_tools.architectures.parts.mamba import Mamba
from gguf_tools.architectures.parts.part import Network
from gguf_tools.architectures.parts.windows import NoWindow

DEFAULTS = {
    "attn_layer_offset": 4,
    "attn_layer_period": 8,
    "expert_layer_offset": 1,
    "expert_layer_period": 2,
    "max_position_embeddings": 262144,
    "num_experts": 16,
    "num_experts_per_tok": 2,
    "num_key_value_heads": 8,
    "rms_norm_eps": 1e-6,
}


def has(kind: str, net: Network, index: int) -> bool:
    period = net.config.integer(f"{kind}_layer_period")
    return index % period == net.config.integer(f"{kind}_layer_offset", least=0, most=period - 1)


JAMBA = Decoder(
    "Jamba",
    "jamba",
    ["JambaForCausalLM"],
    ["jamba"],
    spellings={"num_experts": ("num_experts", "num_local_experts")},
    defaults=DEFAULTS,
    parts=[
        NoWindow(),
        Norms(attn_norm="input_layernorm", ffn_norm="pre_ff_layernorm"),
        Hybrid(
            lambda net: [has("attn", net, index) for index in range(net.layers)],
            [Attention(divides=True)],
            [Mamba("mamba", norms=True)],
            "attn_layer_period",
        ),
        ByLayer(
            lambda net, index: has("expert", net, index) and expert_count(net.config) > 1,
            {
                True: [Mixture([Router("router"), Experts(INNER_WIDTH)], ["feed_forward"])],
                False: [FeedForward(module="feed_forward")],
            },
        ),
    ],
    frame=Frame(norm="final_layernorm"),
    tiny=TINY_MIXTURE | {"num_hidden_layers": 2, "attn_layer_offset": 1, "mamba_dt_rank": 64},
)

FAMILIES = [JAMBA]
