"""gpt-oss: attention sinks, a window in every other layer, and a bias on everything."""

from gguf_tools.architectures.decoder import TINY_MIXTURE, Decoder, Frame
from gguf_tools.architectures.parts.attention import Attention
from gguf_tools.architectures.parts.experts import Experts, Mixture, Router, expert_count
from gguf_tools.architectures.parts.feed_forward import INNER_WIDTH
from gguf_tools.architectures.parts.general import PRE_NORMS_AS_NAMED, Fixed
from gguf_tools.architectures.parts.part import Network, Rule, settle
from gguf_tools.architectures.parts.rope import BASIC_SCALINGS, YARN_KEYS, Rotary, Scaling, yarn
from gguf_tools.architectures.parts.windows import FULL, SLIDING
from gguf_tools.architectures.scope import Scope, Slots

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


class InterleavedExperts(Experts):
    """They are stored [expert, in, out], and the outputs of gate and up take turns."""

    def slots(self, net: Network, layer: Scope, index: int) -> Slots:
        scope, count, inner = layer.scope("experts"), expert_count(net.config), settle(self.width, net.config)
        if scope.has("down_proj.weight"):  # as MLX has them
            yield from super().slots(net, layer, index)
            for role, rows in ("gate", inner), ("up", inner), ("down", net.width):
                yield f"ffn_{role}_exps.bias", scope.take(f"{role}_proj.bias", count, rows)
            return
        weights = scope.take("gate_up_proj", count, net.width, 2 * inner).transpose()
        biases = scope.take("gate_up_proj_bias", count, 2 * inner)
        for first, role in enumerate(("gate", "up")):
            yield f"ffn_{role}_exps.weight", weights.rows(range(first, 2 * inner, 2))
            yield f"ffn_{role}_exps.bias", biases.columns(range(first, 2 * inner, 2))
        yield "ffn_down_exps.weight", scope.take("down_proj", count, inner, net.width).transpose()
        yield "ffn_down_exps.bias", scope.take("down_proj_bias", count, net.width)


@Rule
def alternating_window(net: Network) -> None:
    net.config.expect("layer_types", [(SLIDING, FULL)[index % 2] for index in range(net.layers)])
    net.keys["attention.sliding_window"] = net.config.integer("sliding_window", most=1 << 31)


GPT_OSS = Decoder(
    "gpt-oss",
    "gpt-oss",
    ["GptOssForCausalLM"],
    ["gpt_oss"],
    defaults=DEFAULTS,
    parts=[
        Fixed(attention_bias=True),
        alternating_window,
        PRE_NORMS_AS_NAMED,
        Attention(bias=True, output_bias=True, sinks=["sinks"]),
        Rotary(SCALINGS, default=DEFAULT_ROPE),
        Mixture([Router("router", bias=True), InterleavedExperts(INNER_WIDTH)]),
    ],
    activation=Fixed(swiglu_alpha=1.702, swiglu_limit=7),
    frame=Frame(untied=True),
    tiny=TINY_MIXTURE | {"num_hidden_layers": 2},
)

FAMILIES = [GPT_OSS]
