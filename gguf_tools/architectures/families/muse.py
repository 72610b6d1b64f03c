"""Muse Glimmer, which is dense, and Muse Spark, whose experts work in a narrower space and whose residuals are gated.

Both gate their attention, norm queries and keys without weights, and have rope only in the sliding layers.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gguf_tools.architectures.decoder import TINY, TINY_MIXTURE, Decoder, Frame
from gguf_tools.architectures.families.muse_tower import GLIMMER_VISION
from gguf_tools.architectures.parts.attention import Attention, Heads
from gguf_tools.architectures.parts.dense_layers import no_dense_layers
from gguf_tools.architectures.parts.experts import Experts, Mixture, Router
from gguf_tools.architectures.parts.feed_forward import FeedForward
from gguf_tools.architectures.parts.general import SANDWICH_NORMS, Adjusted, Fixed, Keys
from gguf_tools.architectures.parts.part import Group, Network, Part, Tensors, integer, linear, number
from gguf_tools.architectures.parts.rope import Rope, Rotary
from gguf_tools.architectures.parts.routing import choice_bias, sigmoid_weights
from gguf_tools.architectures.parts.towers import Tower
from gguf_tools.architectures.parts.windows import SlidingWindow, full_where
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.storage import Array
from gguf_tools.weights import constant

PERIOD = 4  # of the full layers, counted from the last
LEAST_KEPT = 1e-3  # of the residual's variance, by a gate
FROM_THE_END = full_where(lambda index, count: (count - 1 - index) % PERIOD == 0)
DEFAULTS = {
    "final_logit_softcapping": 20.0,
    "layer_types": FROM_THE_END,
    "post_norm_eps": 1e-8,
    "rms_norm_eps": 1e-5,
    "sliding_window": 2048,
}
LATENT_WIDTH = integer("moe_hidden_size", 4096)
MULTIPLIER = number("output_multiplier")
VISION = Tower("vision", ["vision_tower", "vision_adapter", "vision_projection"])


def centred_norms(scope: Scope, width: int, **names: str) -> Slots:
    """Within the layers, their weights are stored as distances from one. The final norm's are not."""
    for slot, name in names.items():
        yield f"{slot}.weight", scope.take(f"{name}.weight", width).map(lambda values: values + 1)


@Tensors
def query_and_key_norms(net: Network, layer: Scope, index: int) -> Slots:
    """llama.cpp wants weights for them, and has no other place for the queries' scale."""
    for letter, gain in ("q", net.config.number("qk_scale_factor")), ("k", 1):
        yield (
            f"attn_{letter}_norm.weight",
            constant("config.json", np.full(Heads.read(net.config).size, gain, np.float32)),
        )


@dataclass(frozen=True)
class NoRope(Part):
    """Layers whose positions llama.cpp does not rotate, whatever the file says. The config must agree."""

    key: str  # of a list with a number for each layer: zero for those without rope
    layers: Callable[[Network], list[bool]]  # whether each is one of llama.cpp's
    which: str  # those layers, in words

    def state(self, net: Network) -> None:
        listed = net.config.list_of(self.key, float)
        if listed and [not item for item in listed] != self.layers(net):
            raise net.config.unsupported(self.key, f"llama.cpp does without rope in {self.which}, and in no other")


def only_in_windows(net: Network, rope: Rope) -> None:
    """Without layer_rope_theta, the layers that lack rope are the usual ones, whatever layer_types says."""
    net.keys["rope.freq_base_swa"] = rope.base
    if "layer_rope_theta" not in net.config:
        net.config.expect("layer_types", FROM_THE_END(net.config))
    if set(net.config.list_of("layer_rope_theta", float)) - {0, rope.base}:
        raise net.config.unsupported("layer_rope_theta", f"llama.cpp has one base for all layers, here {rope.base:g}")


WINDOW = SlidingWindow(PERIOD, "list")
ATTENTION = Group(
    [
        Attention(pair_halves=True, output_gate="gate_proj"),
        query_and_key_norms,
        Rotary({}, then=only_in_windows),
        WINDOW,
        NoRope("layer_rope_theta", WINDOW.full, "the full layers"),
    ]
)
LOGITS = Keys({"logit_scale": MULTIPLIER, "final_logit_softcapping": number("final_logit_softcapping")})


@Tensors
def glimmer_norms(net: Network, layer: Scope, index: int) -> Slots:
    return centred_norms(layer, net.width, **SANDWICH_NORMS.names)


@Tensors
def spark_norms(net: Network, layer: Scope, index: int) -> Slots:
    """The one after the attention has no weights."""
    names = {slot: name for slot, name in SANDWICH_NORMS.names.items() if slot != "post_attention_norm"}
    return centred_norms(layer, net.width, **names)


@Tensors
def residual_gates(net: Network, layer: Scope, index: int) -> Slots:
    """Each weighs a block's output against the residual so that their variance stays. llama.cpp takes both factors."""
    temperature = net.config.number("residual_gate_temperature", 0.3)

    def added(gate: Array) -> Array:
        return np.asarray(1 / (1 + np.exp(-gate.astype(np.float64) / temperature)))

    def kept(gate: Array) -> Array:
        return np.asarray(np.sqrt(np.maximum(1 - added(gate) ** 2, LEAST_KEPT)))

    for block, name in ("attn", "attention"), ("ffn", "feedforward"):
        gate = layer.take(f"post_{name}_residual_gate.gate", net.width)
        yield f"{block}_resid_alpha.weight", gate.map(kept)
        yield f"{block}_resid_beta.weight", gate.map(added)


@Tensors
def latent_space(net: Network, moe: Scope, index: int) -> Slots:
    latent = LATENT_WIDTH(net.config)
    yield from linear(moe, "pre_expert_proj", "ffn_latent_down", latent, net.width)
    yield from linear(moe, "post_expert_proj", "ffn_latent_up", net.width, latent)
    yield from centred_norms(
        moe, latent, ffn_pre_exp_norm="pre_expert_norm", ffn_post_exp_norm="experts.post_expert_norm"
    )


MIXTURE = Mixture(
    [
        no_dense_layers,
        Adjusted([Router()], {"ffn_gate_inp.weight": lambda net, router: router.times(MULTIPLIER(net.config))}),
        choice_bias(),
        latent_space,
        Experts(outer_width=LATENT_WIDTH),
        Keys({"moe_latent_size": LATENT_WIDTH}),
        sigmoid_weights(number("routed_scaling_factor", 1.0)),
    ]
)

GLIMMER = Decoder(
    "Muse Glimmer",
    "muse-glimmer",
    ["MuseGlimmerForConditionalGeneration"],
    ["muse_glimmer", "muse_glimmer_text"],
    defaults=DEFAULTS
    | {
        "head_dim": 128,
        "max_position_embeddings": 131072,
        "num_key_value_heads": 2,
        "output_multiplier": 26**-0.5,
        "qk_scale_factor": 3.87,
        "rope_theta": 1e4,
    },
    parts=[Fixed(post_norm_eps=1e-8), glimmer_norms, ATTENTION, FeedForward(), LOGITS],
    activation=Fixed(hidden_activation=("silu", "swish")),
    frame=Frame(untied=True),
    towers=[Tower("vision", VISION.modules, GLIMMER_VISION)],
    tiny=TINY | {"num_hidden_layers": 2},
)
SPARK = Decoder(
    "Muse Spark",
    "muse-spark",
    ["MuseSparkForConditionalGeneration"],
    ["muse_spark", "muse_spark_text"],
    defaults=DEFAULTS
    | {
        "head_dim": 64,
        "max_position_embeddings": 1048576,
        "num_experts_per_tok": 8,
        "num_key_value_heads": 16,
        "output_multiplier": 32**-0.5,
        "qk_scale_factor": 5.4730064863875,
        "rope_theta": 5e5,
    },
    parts=[
        Keys({"post_norm_epsilon": number("post_norm_eps")}),
        spark_norms,
        residual_gates,
        ATTENTION,
        MIXTURE,
        LOGITS,
    ],
    frame=Frame(untied=True),
    towers=[VISION, Tower("audio", ["audio_tower"])],
    tiny=TINY_MIXTURE | {"num_hidden_layers": 2, "moe_hidden_size": 256},
)

FAMILIES = [GLIMMER, SPARK]
