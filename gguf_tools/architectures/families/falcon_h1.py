"""Falcon-H1: attention and Mamba 2 side by side in every layer.

llama.cpp has no keys for its many multipliers, so they go into the weights.
"""

from gguf_tools.architectures.decoder import TINY, Decoder, Frame
from gguf_tools.architectures.parts.attention import Attention
from gguf_tools.architectures.parts.feed_forward import FeedForward
from gguf_tools.architectures.parts.general import Fixed, Norms, When
from gguf_tools.architectures.parts.mamba2 import MAMBA2_DEFAULTS, TINY_MAMBA2, Mamba2, Mamba2Sizes
from gguf_tools.architectures.parts.part import Group, Network, Tensors, flag
from gguf_tools.architectures.parts.rope import Rotary
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.storage import Settings
from gguf_tools.weights import Weight, concatenate

DEFAULTS = {
    "mamba_d_ssm": 1024,
    "mamba_norm_before_gate": True,
    "max_position_embeddings": 8192,
    "num_key_value_heads": 8,
    "rms_norm_eps": 1e-5,
    "rope_theta": 1e4,
}
LARGEST_MULTIPLIER = 1e9  # so that no product of two leaves F32's range
HAS_NORM = flag("mamba_rms_norm")


def multiplier(config: Settings, name: str) -> float:
    if not _is_usable(factor := config.number(f"{name}_multiplier", 1.0)):
        raise config.invalid(f"{name}_multiplier", f"from {1 / LARGEST_MULTIPLIER:g} to {LARGEST_MULTIPLIER:g}")
    return factor


def multipliers(config: Settings, name: str, count: int) -> list[float]:
    factors = config.list_of(f"{name}_multipliers", float) or [1.0] * count
    if len(factors) != count or not all(map(_is_usable, factors)):
        bounds = f"from {1 / LARGEST_MULTIPLIER:g} to {LARGEST_MULTIPLIER:g}"
        raise config.invalid(f"{name}_multipliers", f"a list of {count} numbers {bounds}")
    return factors


def _is_usable(factor: float) -> bool:
    return 1 / LARGEST_MULTIPLIER <= factor <= LARGEST_MULTIPLIER


class MultipliedLayers(Group):
    def slots(self, net: Network, layer: Scope, index: int) -> Slots:
        factors = net.once(_layer_factors)
        for name, weight in super().slots(net, layer, index):
            banded = _with_banded_multipliers(net.config, weight) if name == "ssm_in.weight" else weight
            yield name, banded.times(factors.get(name.partition(".")[0], 1))


def _layer_factors(net: Network) -> dict[str, float]:
    """By slot, for a weight and its bias alike."""
    config = net.config
    attended, (gate, down) = multiplier(config, "attention_in"), multipliers(config, "mlp", 2)
    return {
        "attn_q": attended,
        "attn_k": attended * multiplier(config, "key"),
        "attn_v": attended,
        "attn_output": multiplier(config, "attention_out"),
        "ssm_in": multiplier(config, "ssm_in"),
        "ssm_out": multiplier(config, "ssm_out"),
        "ffn_gate": gate,
        "ffn_down": down,
    }


def _with_banded_multipliers(config: Settings, projection: Weight) -> Weight:
    """Its rows are those of the gate, the input, B, C and the time step."""
    heads, inner, groups, state, _ = Mamba2Sizes.read(config)
    bands = projection.split(inner, inner, groups * state, groups * state, heads)
    return concatenate(band.times(factor) for band, factor in zip(bands, multipliers(config, "ssm", 5), strict=True))


class MultipliedFrame(Frame):
    def ends(self, net: Network) -> Slots:
        ends = dict(super().ends(net))
        embedding, head = multiplier(net.config, "embedding"), multiplier(net.config, "lm_head")
        factors = {"token_embd.weight": embedding, "output.weight": head}
        if "output.weight" not in ends:  # a tied head has the embedding's, and the final norm makes up the difference
            factors["output_norm.weight"] = head / embedding
        return ((name, weight.times(factors.get(name, 1))) for name, weight in ends.items())


@Tensors
def feed_forward_norm(net: Network, layer: Scope, _: int) -> Slots:
    yield "ffn_norm", layer.take("pre_ff_layernorm.weight", net.width)  # llama.cpp has no suffix for this one


FALCON_H1 = Decoder(
    "Falcon-H1",
    "falcon-h1",
    ["FalconH1ForCausalLM"],
    ["falcon_h1"],
    defaults=DEFAULTS | MAMBA2_DEFAULTS,
    parts=[
        Fixed(projectors_bias=False, mamba_use_mlp=True),
        When([Fixed(mamba_norm_before_gate=False)], HAS_NORM),
        Norms(attn_norm="input_layernorm"),
        feed_forward_norm,
        Rotary(),
        MultipliedLayers(
            [Attention(), Mamba2("mamba", norm=HAS_NORM), FeedForward(bias=flag("mlp_bias"), module="feed_forward")]
        ),
    ],
    frame=MultipliedFrame(norm="final_layernorm"),
    tiny=TINY | TINY_MAMBA2 | {"mamba_rms_norm": True, "mamba_norm_before_gate": False, "mlp_bias": True},
)

FAMILIES = [FALCON_H1]
