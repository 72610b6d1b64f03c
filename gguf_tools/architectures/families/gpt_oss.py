"""gpt-oss: attention sinks, a window in every other layer, and a bias on everything."""

from gguf_tools.architectures.blocks import Experts, Heads, attention, linear, norms, routed_experts, untied
from gguf_tools.architectures.decoder import TINY, Decoder
from gguf_tools.architectures.family import Family
from gguf_tools.architectures.rope import BASIC_SCALINGS, YARN_KEYS, Scaling, read_rope, rope_parameters, yarn
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.model import Model
from gguf_tools.storage import Settings

DEFAULTS = {
    "head_dim": 64,
    "max_position_embeddings": 131072,
    "num_experts_per_tok": 4,
    "num_key_value_heads": 8,
    "rms_norm_eps": 1e-5,
    "rope_theta": 1.5e5,
    "sliding_window": 128,
}
DEFAULT_ROPE = {"rope_type": "yarn", "factor": 32, "original_max_position_embeddings": 4096, "truncate": False}
SCALINGS = BASIC_SCALINGS | {"yarn": Scaling(lambda rope: yarn(rope, tolerated={"truncate"}), YARN_KEYS)}
LAYER_TYPES = "sliding_attention", "full_attention"


def gpt_oss(source: Scope, config: Settings) -> Model:
    config = config.with_defaults(**DEFAULTS)
    decoder, heads, experts = (
        Decoder.read(source, config),
        Heads.read(config),
        Experts.read(config, "intermediate_size"),
    )
    width = decoder.width
    config.expect("attention_bias", True)
    config.expect("swiglu_alpha", 1.702)
    config.expect("swiglu_limit", 7)
    config.expect("layer_types", [LAYER_TYPES[index % 2] for index in range(decoder.layers)])
    parameters = rope_parameters(config) or Settings(DEFAULT_ROPE, config.file, "rope_parameters.")
    rope = read_rope(config, heads.size, SCALINGS, parameters=parameters)

    def block(layer: Scope, _: int) -> Slots:
        yield from norms(layer, width, attn_norm="input_layernorm", post_attention_norm="post_attention_layernorm")
        yield from attention(layer.scope("self_attn"), width, heads, bias=True, output_bias=True)
        yield "attn_sinks.weight", layer.take("self_attn.sinks", heads.count)
        yield from linear(layer, "mlp.router", "ffn_gate_inp", experts.count, width, bias=True)
        yield from _experts(layer.scope("mlp"), width, experts)

    metadata = {
        "feed_forward_length": experts.width,
        "attention.sliding_window": config.integer("sliding_window", most=1 << 31),
        **heads.metadata,
        **rope.metadata,
        **experts.metadata,
    }
    model = decoder.model("gpt-oss", block, metadata, ends=untied(decoder.ends()))
    model.warnings += rope.warnings
    return model


def _experts(moe: Scope, width: int, experts: Experts) -> Slots:
    """They are stored [expert, in, out], and the outputs of gate and up take turns."""
    scope, count, both = moe.scope("experts"), experts.count, 2 * experts.width
    if scope.has("down_proj.weight"):  # as MLX has them
        yield from routed_experts(moe, width, experts)
        for role, rows in ("gate", experts.width), ("up", experts.width), ("down", width):
            yield f"ffn_{role}_exps.bias", scope.take(f"{role}_proj.bias", count, rows)
        return
    weights = scope.take("gate_up_proj", count, width, both).transpose()
    biases = scope.take("gate_up_proj_bias", count, both)
    for first, role in enumerate(("gate", "up")):
        yield f"ffn_{role}_exps.weight", weights.rows(range(first, both, 2))
        yield f"ffn_{role}_exps.bias", biases.columns(range(first, both, 2))
    yield "ffn_down_exps.weight", scope.take("down_proj", count, experts.width, width).transpose()
    yield "ffn_down_exps.bias", scope.take("down_proj_bias", count, width)


TINY_EXPERTS = {"num_hidden_layers": 2, "num_local_experts": 4, "num_experts_per_tok": 2}

FAMILIES = [Family("gpt-oss", "gpt-oss", ("GptOssForCausalLM",), ("gpt_oss",), gpt_oss, TINY | TINY_EXPERTS)]
