"""Llama 4: chunked attention, every fourth layer without rope, and a shared expert beside the routed ones."""

from gguf_tools.architectures.blocks import Experts, Heads, attention, feed_forward, linear, norms, routed_experts
from gguf_tools.architectures.decoder import TINY, Decoder, text_config
from gguf_tools.architectures.family import Family
from gguf_tools.architectures.rope import FREQUENCY_SCALINGS, read_rope
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.architectures.towers import leave_out_tower
from gguf_tools.model import Model
from gguf_tools.storage import Settings

CHUNK = 8192
PERIOD = 4  # of the layers that have neither rope nor chunks
EXPERTS_WITHOUT_QK_NORM = 128  # by which llama.cpp tells Maverick from Scout
DEFAULTS = {
    "attention_chunk_size": CHUNK,
    "head_dim": 128,
    "intermediate_size_mlp": 16384,
    "max_position_embeddings": 131072,
    "num_experts_per_tok": 1,
    "num_key_value_heads": 8,
    "rms_norm_eps": 1e-5,
    "rope_theta": 5e5,
    "use_qk_norm": True,
}


def llama4(source: Scope, config: Settings) -> Model:
    leave_out_tower(source, "vision", "vision_model", "multi_modal_projector")
    config = text_config(config).with_defaults(**DEFAULTS)
    decoder, heads, experts = (
        Decoder.read(source, config),
        Heads.read(config),
        Experts.read(config, "intermediate_size"),
    )
    width, dense_width = decoder.width, config.integer("intermediate_size_mlp")
    step = config.integer("interleave_moe_layer_step", 1)
    config.expect("hidden_act", "silu", "swish")
    config.expect("attention_bias", False)
    config.expect("moe_layers", list(range(step - 1, decoder.layers, step)))
    _check_attention(config, decoder.layers, experts)
    rope = read_rope(config, heads.size, FREQUENCY_SCALINGS)

    def block(layer: Scope, index: int) -> Slots:
        yield from norms(layer, width, attn_norm="input_layernorm", ffn_norm="post_attention_layernorm")
        yield from attention(layer.scope("self_attn"), width, heads)
        mlp = layer.scope("feed_forward")
        if (index + 1) % step:
            yield from feed_forward(mlp, width, dense_width)
            return
        yield from linear(mlp, "router", "ffn_gate_inp", experts.count, width)
        yield from _experts(mlp, width, experts)
        yield from feed_forward(mlp.scope("shared_expert"), width, experts.width, suffix="_shexp")

    metadata = {
        "feed_forward_length": dense_width,
        "interleave_moe_layer_step": step,
        **heads.metadata,
        **rope.metadata,
        **experts.metadata,
    }
    return decoder.model("llama4", block, metadata, rope.slots)


def _check_attention(config: Settings, layers: int, experts: Experts) -> None:
    """llama.cpp reads none of this from the file."""
    if layers < PERIOD:
        raise config.unsupported("num_hidden_layers", f"llama.cpp runs Llama 4 only with {PERIOD} or more")
    has_rope = [int((index + 1) % PERIOD != 0) for index in range(layers)]
    config.expect("no_rope_layers", has_rope, [])
    if not config.list_of("no_rope_layers", int):
        config.expect("no_rope_layer_interval", PERIOD)
    config.expect("layer_types", ["chunked_attention" if rope else "full_attention" for rope in has_rope])
    if config.values["attention_chunk_size"] != CHUNK:
        raise config.unsupported("attention_chunk_size", f"llama.cpp attends in chunks of {CHUNK}")
    config.expect("attn_temperature_tuning", True, 4)  # the first configs say 4 for true
    config.expect("floor_scale", CHUNK)
    config.expect("attn_scale", 0.1)
    if config.flag("use_qk_norm") == (experts.count == EXPERTS_WITHOUT_QK_NORM):
        why = f"llama.cpp norms queries and keys unless there are {EXPERTS_WITHOUT_QK_NORM} experts"
        raise config.unsupported("use_qk_norm", why)


def _experts(moe: Scope, width: int, experts: Experts) -> Slots:
    """Fused experts are stored [expert, in, out]. Some quantizers store them one by one."""
    scope = moe.scope("experts")
    if not scope.has("down_proj"):
        yield from routed_experts(moe, width, experts)
        return
    gate_up = scope.take("gate_up_proj", experts.count, width, 2 * experts.width).transpose()
    gate, up = gate_up.split(experts.width, experts.width)
    yield "ffn_gate_exps.weight", gate
    yield "ffn_up_exps.weight", up
    yield "ffn_down_exps.weight", scope.take("down_proj", experts.count, experts.width, width).transpose()


TINY_LAYERS = {
    "num_hidden_layers": PERIOD,
    "interleave_moe_layer_step": 2,
    "intermediate_size_mlp": 256,
    "num_local_experts": 4,
}

FAMILIES = [
    Family(
        "Llama 4",
        "llama4",
        ("Llama4ForConditionalGeneration", "Llama4ForCausalLM"),
        ("llama4", "llama4_text"),
        llama4,
        TINY | TINY_LAYERS,
    )
]
