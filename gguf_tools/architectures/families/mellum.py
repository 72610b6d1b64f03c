"""Mellum 2: Qwen3's experts and attention, with sliding layers that YaRN does not reach."""

from gguf_tools.architectures.decoder import TINY_MIXTURE, Decoder, Frame
from gguf_tools.architectures.parts.attention import Attention
from gguf_tools.architectures.parts.dense_layers import DENSE, no_dense_layers
from gguf_tools.architectures.parts.drafting_windows import slides
from gguf_tools.architectures.parts.experts import Experts, Mixture, Router
from gguf_tools.architectures.parts.general import PRE_NORMS, Keys
from gguf_tools.architectures.parts.mtp import NOT_RUN, layer_apart, without_mtp
from gguf_tools.architectures.parts.part import Network, Part, Rule, flag
from gguf_tools.architectures.parts.windows import FULL, SLIDING, SlidingWindow, TwoRopes
from gguf_tools.model import Traits

PATTERN = "attention.sliding_window_pattern"
DEFAULTS = {
    "head_dim": 128,
    "max_position_embeddings": 131072,
    "num_experts_per_tok": 8,
    "num_key_value_heads": 4,
    "rms_norm_eps": 1e-6,
    "sliding_window": 1024,
}


@Rule
def window_is_on(net: Network) -> None:
    if SLIDING in net.config.list_of("layer_types", str):
        net.config.expect("use_sliding_window", True)


def draft_layer(net: Network, layers: Part) -> None:
    pattern, has_window = [slides(net, index) for index in range(net.layers + 1)], PATTERN in net.keys
    if DENSE in net.config.list_of("mtp_mlp_layer_types", str) or (pattern[-1] and not has_window):
        net.source.drop("mtp.", NOT_RUN)
        return
    layer_apart(net, layers)
    if has_window and "nextn_predict_layers" in net.keys:
        net.keys[PATTERN] = pattern


MELLUM = Decoder(
    "Mellum 2",
    "mellum",
    ["MellumForCausalLM"],
    ["mellum"],
    spellings={"num_nextn_predict_layers": "num_mtp_layers"},
    defaults=DEFAULTS,
    parts=[
        no_dense_layers,
        window_is_on,
        PRE_NORMS,
        Attention(qk_norm="head"),
        TwoRopes(SlidingWindow(1, "list", optional=True), (5e5, 1e4), shares_gain=False),
        Mixture([Router(), Experts(), Keys({"expert_weights_norm": flag("norm_topk_prob", True)})]),
    ],
    frame=Frame(untied=True),
    mtp=draft_layer,
    traits=Traits(fallbacks=[without_mtp]),
    tiny=TINY_MIXTURE | {"num_hidden_layers": 2, "layer_types": [SLIDING, FULL], "num_nextn_predict_layers": 1},
)

FAMILIES = [MELLUM]
