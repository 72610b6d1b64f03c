"""Mellum 2: Qwen3's experts and attention, with sliding layers that YaRN does not reach."""

from gguf_tools.architectures.decoder import TINY_MIXTURE, Decoder, Frame
from gguf_tools.architectures.parts.attention import Attention
from gguf_tools.architectures.parts.drafting_windows import draft_count, slides, without_draft_layers
from gguf_tools.architectures.parts.experts import Experts, Mixture, Router
from gguf_tools.architectures.parts.general import PRE_NORMS, Keys
from gguf_tools.architectures.parts.layer_lists import DENSE, no_dense_layers
from gguf_tools.architectures.parts.mtp import NOT_RUN, add_mtp_layer
from gguf_tools.architectures.parts.part import Network, Part, Rule, flag, linear
from gguf_tools.architectures.parts.windows import FULL, SLIDING, SlidingWindow, TwoRopes
from gguf_tools.architectures.scope import Slots
from gguf_tools.gguf_file import Metadata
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
DRAFT_NORMS = {
    "nextn.enorm": "pre_fc_norm_embedding",
    "nextn.hnorm": "pre_fc_norm_hidden",
    "nextn.shared_head_norm": "norm",
}


@Rule
def windows_and_experts_throughout(net: Network) -> None:
    no_dense_layers(net.config)
    if SLIDING in net.config.list_of("layer_types", str):
        net.config.expect("use_sliding_window", True)


def draft_layer(net: Network, layers: Part) -> None:
    mtp, has_window = net.source.scope("mtp"), PATTERN in net.keys

    def slots() -> Slots:
        yield from layers.slots(net, mtp.scope("layers.0"), net.layers)
        yield from linear(mtp, "fc", "nextn.eh_proj", net.width, 2 * net.width)
        yield from net.norms(mtp, net.width, **DRAFT_NORMS)

    pattern = [slides(net, index) for index in range(net.layers + 1)]
    lists: Metadata = {PATTERN: pattern} if has_window else {}
    if DENSE in net.config.list_of("mtp_mlp_layer_types", str) or (pattern[-1] and not has_window):
        mtp.drop("", NOT_RUN)
    else:
        add_mtp_layer(net, mtp, slots(), draft_count(net.config) > 0, lists)


MELLUM = Decoder(
    "Mellum 2",
    "mellum",
    ["MellumForCausalLM"],
    ["mellum"],
    defaults=DEFAULTS,
    parts=[
        windows_and_experts_throughout,
        PRE_NORMS,
        Attention(qk_norm="head"),
        TwoRopes(SlidingWindow(1, "list", optional=True), (5e5, 1e4), shares_gain=False),
        Mixture([Router(), Experts(), Keys({"expert_weights_norm": flag("norm_topk_prob", True)})]),
    ],
    frame=Frame(untied=True),
    mtp=draft_layer,
    traits=Traits(fallbacks=[without_draft_layers]),
    tiny=TINY_MIXTURE | {"num_hidden_layers": 2, "layer_types": [SLIDING, FULL], "num_nextn_predict_layers": 1},
)

FAMILIES = [MELLUM]
