"""The first Qwen: Qwen2's maths under GPT-2's names, with Q, K and V in one matrix."""

from gguf_tools.architectures.decoder import TINY_UNGROUPED, Decoder, Frame
from gguf_tools.architectures.parts.attention import Attention, Modules
from gguf_tools.architectures.parts.feed_forward import FeedForward
from gguf_tools.architectures.parts.general import Fixed, Keys, Norms
from gguf_tools.architectures.parts.part import Network, Rule, integer
from gguf_tools.architectures.parts.rope import Rotary

BOTH_WIDTHS = integer("intermediate_size", least=2)  # of the gate and the up projection, to llama.cpp too


@Rule
def trained_context(net: Network) -> None:
    length = net.config.integer("seq_length", net.context, most=1 << 31)
    if length < net.context and any(net.config.flag(key, True) for key in ("use_dynamic_ntk", "use_logn_attn")):
        net.source.warn(
            f"The context length is {length:,}, not {net.context:,}: beyond that, the source rescales its positions "
            "and queries, which llama.cpp does not."
        )
        net.context = length


QWEN1 = Decoder(
    "Qwen",
    "qwen",
    ["QWenLMHeadModel"],
    ["qwen"],
    spellings={
        "head_dim": "kv_channels",
        "hidden_size": ("hidden_size", "n_embd"),
        "intermediate_size": ("intermediate_size", "ffn_hidden_size"),
        "max_position_embeddings": ("max_position_embeddings", "n_positions"),
        "num_attention_heads": ("num_attention_heads", "n_head"),
        "num_hidden_layers": ("num_hidden_layers", "n_layer"),
        "partial_rotary_factor": "rotary_pct",
        "rms_norm_eps": "layer_norm_epsilon",
        "rope_theta": "rotary_emb_base",
    },
    defaults={"max_position_embeddings": 8192, "rms_norm_eps": 1e-6, "rope_theta": 1e4},
    parts=[
        Fixed(no_bias=True, scale_attn_weights=True),
        trained_context,
        Norms(attn_norm="ln_1", ffn_norm="ln_2"),
        Attention(bias=True, divides=True, fused="c_attn", module="attn", names=Modules(output="c_proj")),
        Rotary(partial=True),
        FeedForward(lambda config: BOTH_WIDTHS(config) // 2, names={"gate": "w2", "up": "w1", "down": "c_proj"}),
        Keys({"feed_forward_length": BOTH_WIDTHS}),
    ],
    frame=Frame(["transformer", ""], ["wte"], ["h"], "ln_f", untied=True),
    tiny=TINY_UNGROUPED | {"intermediate_size": 512},
)

FAMILIES = [QWEN1]
