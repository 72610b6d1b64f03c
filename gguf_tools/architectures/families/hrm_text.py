"""HRM-Text: a low and a high stack of layers, which take turns in cycles. Its norms have no weights."""

from gguf_tools import limits
from gguf_tools.architectures.decoder import TINY, Decoder, Frame
from gguf_tools.architectures.parts.attention import Heads
from gguf_tools.architectures.parts.feed_forward import INNER_WIDTH
from gguf_tools.architectures.parts.general import Fixed, Keys
from gguf_tools.architectures.parts.part import Network, Part, Rule, linear, number
from gguf_tools.architectures.parts.rope import Rotary
from gguf_tools.architectures.scope import Scope, Slots

DEFAULTS = {
    "H_cycles": 2,
    "L_cycles": 3,
    "embedding_scale": lambda config: 1 / config.number("initializer_range", 0.02),
    "head_dim": 128,
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-6,
    "rope_theta": 1e4,
}


class Stacks(Part):
    """The file has the low stack's layers and then the high one's. Its block count is that of all passes."""

    def state(self, net: Network) -> None:
        config, depth, heads = net.config, net.layers, Heads.read(net.config)
        high, low = config.integer("H_cycles"), config.integer("L_cycles")
        if (passes := depth * high * (low + 1)) > limits.LAYERS:
            raise config.unsupported("H_cycles", f"llama.cpp runs {limits.LAYERS} layers at most, and not {passes:,}")
        config.expect("num_key_value_heads", heads.count)
        net.stored_layers = range(2 * depth)
        net.keys |= heads.metadata
        net.keys |= {"block_count": passes, "hrm.layers_per_stack": depth, "hrm.h_cycles": high, "hrm.l_cycles": low}
        net.slots["hrm.z_l_init"] = net.body.take("z_L_init", net.width)

    def slots(self, net: Network, layer: Scope, index: int) -> Slots:
        stack, position = divmod(index, net.layers // 2)
        stored = net.body.scope(f"{'LH'[stack]}_module.layers.{position}")
        yield from _attention(net, stored.locate("o_proj.weight", "attn", "self_attn"))
        mlp, inner = stored.scope("mlp"), INNER_WIDTH(net.config)
        yield from _bands(net, mlp, "gate_up_proj", inner, ffn_gate="gate_proj", ffn_up="up_proj")
        yield from linear(mlp, "down_proj", "ffn_down", net.width, inner)


def _attention(net: Network, scope: Scope) -> Slots:
    width = Heads.read(net.config).width
    yield from _bands(
        net, scope, "gqkv_proj", width, attn_gate="gate_proj", attn_q="q_proj", attn_k="k_proj", attn_v="v_proj"
    )
    yield from linear(scope, "o_proj", "attn_output", net.width, width)


def _bands(net: Network, scope: Scope, fused: str, rows: int, **names: str) -> Slots:
    """Projections that are published as one, and that transformers holds apart."""
    if scope.has(f"{fused}.weight"):
        weights = scope.take(f"{fused}.weight", len(names) * rows, net.width).split(*[rows] * len(names))
    else:
        weights = [scope.take(f"{name}.weight", rows, net.width) for name in names.values()]
    return zip((f"{slot}.weight" for slot in names), weights, strict=True)


@Rule
def prefix(net: Network) -> None:
    net.keys["hrm.prefix_lm"] = is_prefix_lm = net.config.flag("prefix_lm", True)
    if is_prefix_lm:
        net.source.warn(
            "This model was trained to read its prompt in both directions, and llama.cpp reads it in one, as "
            "transformers does without token_type_ids. Its answers may be worse, as with every GGUF of it."
        )


HRM_TEXT = Decoder(
    "HRM-Text",
    "hrm_text",
    ["HrmTextForCausalLM"],
    ["hrm_text"],
    spellings={"num_hidden_layers": "num_layers_per_stack"},
    defaults=DEFAULTS,
    parts=[
        Fixed(attention_bias=False, mlp_bias=False),
        Stacks(),
        Rotary(),
        Keys({"embedding_scale": number("embedding_scale")}),
        prefix,
    ],
    frame=Frame(norm=""),
    tiny=TINY | {"num_key_value_heads": 4, "H_cycles": 2, "L_cycles": 2, "embedding_scale": 2.0},
)

FAMILIES = [HRM_TEXT]
