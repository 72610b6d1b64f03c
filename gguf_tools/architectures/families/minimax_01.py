"""MiniMax-Text-01 and MiniMax-M1: lightning attention, a linear kind with fixed decays, and normalized residuals."""

from gguf_tools.architectures.decoder import TINY_MIXTURE, Decoder
from gguf_tools.architectures.parts.attention import Attention, Heads
from gguf_tools.architectures.parts.experts import Experts, Mixture, Router
from gguf_tools.architectures.parts.feed_forward import INNER_WIDTH, NUMBERED_NAMES
from gguf_tools.architectures.parts.general import PRE_NORMS, Fixed
from gguf_tools.architectures.parts.hybrid import attending_layers, linear_hybrid
from gguf_tools.architectures.parts.part import Network, Part, Rule, linear
from gguf_tools.architectures.parts.rope import Rotary
from gguf_tools.architectures.parts.windows import NoWindow
from gguf_tools.architectures.scope import Scope, Slots

DEFAULTS = {
    "max_position_embeddings": 131072,
    "num_experts_per_tok": 2,
    "num_key_value_heads": 8,
    "partial_rotary_factor": lambda config: config.integer("rotary_dim", size := Heads.read(config).size) / size,
    "rms_norm_eps": 1e-5,
    "rope_theta": 1e6,
}
# transformers' word for each kind of block, and MiniMax's.
BLOCKS = {"full_attn": "full_attention", "linear_attn": "linear_attention", "mlp": "mlp"}
SPELLINGS = {
    f"{block}_{factor}_factor": [f"{block}_{factor}_factor", f"layernorm_{original}_{factor}"]
    for block, original in BLOCKS.items()
    for factor in ("alpha", "beta")
}
NORM_EPSILON = 1e-6
ROTARY = Rotary(partial=True)


def _attending(net: Network) -> list[bool]:
    listed = net.config.list_of("attn_type_list", int)
    if listed and (len(listed) != net.layers or set(listed) != {0, 1}):
        raise net.config.invalid("attn_type_list", f"a list of {net.layers} items, some 0 and the others 1")
    return attending_layers(net, lambda index: listed[index] == 1 if listed else index % 2 == 0)


@Rule
def residual_scale(net: Network) -> None:
    """Each block gives alpha × its input + beta × its output."""
    alpha = net.config.number("mlp_alpha_factor", 1.0)
    for block in BLOCKS:
        net.config.expect(f"{block}_beta_factor", 1)
        if net.config.number(key := f"{block}_alpha_factor", 1.0) != alpha:
            raise net.config.unsupported(key, f"llama.cpp has one factor for all blocks, and the experts' is {alpha}")
    net.keys["residual_scale"] = alpha


@Rule
def rotation_as_trained(net: Network) -> None:
    if (width := ROTARY.read(net.config).width) < Heads.read(net.config).size:
        net.source.warn(
            f"transformers rotates whole heads of this model, but its config says {width} values of each, as "
            "MiniMax's own code has it. The file follows the config."
        )


class LightningAttention(Part):
    def state(self, net: Network) -> None:
        if Heads.read(net.config).count.bit_count() > 1:
            raise net.config.unsupported("num_attention_heads", "llama.cpp has the decays only for a power of two")
        if net.config.number("rms_norm_eps") != NORM_EPSILON:
            net.source.warn(
                "llama.cpp also uses rms_norm_eps in lightning attention's norm, where the source has a fixed 1e-6."
            )
        net.keys["attention.recurrent_layers"] = [not attends for attends in net.once(_attending)]

    def slots(self, net: Network, layer: Scope, index: int) -> Slots:
        scope, inner = layer.scope("self_attn"), Heads.read(net.config).width
        yield from linear(scope, "qkv_proj", "attn_qkv", 3 * inner, net.width)
        yield from linear(scope, "output_gate", "attn_gate", inner, net.width)
        yield from net.norms(scope, inner, attn_norm_2="norm")
        yield from linear(scope, "out_proj", "attn_output", net.width, inner)
        for name in "slope_rate", "query_decay", "key_decay", "diagonal_decay":
            scope.drop(name, "the decays of lightning attention, which follow from the config")


PARTS = [
    Fixed(postnorm=True, shared_intermediate_size=(0, [0])),
    residual_scale,
    PRE_NORMS,
    linear_hybrid(_attending, [Attention(), ROTARY, NoWindow()], [LightningAttention()]),
    Mixture([Router(), Experts(INNER_WIDTH, NUMBERED_NAMES)], ["block_sparse_moe", "mlp"]),
]

MINIMAX = Decoder(
    "MiniMax-01",
    "minimax-01",
    ["MiniMaxForCausalLM"],
    ["minimax"],
    spellings=SPELLINGS,
    defaults=DEFAULTS,
    parts=[*PARTS, rotation_as_trained],
    tiny=TINY_MIXTURE | {"num_hidden_layers": 2, "attn_type_list": [0, 1], "postnorm": True},
)
ORIGINAL = MINIMAX.variant(
    "MiniMax-Text-01 and M1",
    ["MiniMaxText01ForCausalLM", "MiniMaxM1ForCausalLM"],
    ["minimax_text_01", "minimax_m1"],
    defaults=DEFAULTS | {"postnorm": False},
    parts=PARTS,
)

FAMILIES = [MINIMAX, ORIGINAL]
