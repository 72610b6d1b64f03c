"""Cohere's Command models, in which attention and the feed-forward block run side by side after one norm."""

from gguf_tools.architectures.decoder import LAYER_NORM_EPSILON, TINY, Decoder, Frame
from gguf_tools.architectures.parts.attention import Attention
from gguf_tools.architectures.parts.feed_forward import FeedForward
from gguf_tools.architectures.parts.general import PARALLEL_NORM, Fixed, Keys, When
from gguf_tools.architectures.parts.heads import NormOfEachHead
from gguf_tools.architectures.parts.part import Group, Network, Rule, flag, integer, number
from gguf_tools.architectures.parts.rope import Rotary
from gguf_tools.architectures.parts.towers import Tower
from gguf_tools.architectures.parts.windows import SlidingWindow
from gguf_tools.architectures.wrapper import Wrapper

DEFAULTS = {
    "layer_norm_eps": 1e-5,
    "logit_scale": 0.0625,
    "max_position_embeddings": 8192,
    "rope_theta": 1e4,
    "sliding_window": 4096,
    "sliding_window_pattern": 4,
    "tie_word_embeddings": True,
}
LAYERS_OF_PLUS = 64
HAS_HEAD_NORMS = flag("use_qk_norm")
HEAD_NORMS = NormOfEachHead(lambda layer, letter, *shape: layer.take(f"self_attn.{letter}_norm.weight", *shape))


@Rule
def leave_out_zero_biases(net: Network) -> None:
    net.body.drop_if_zero(".bias", "biases of zero, in a model that has none")


@Rule
def head_norms_by_depth(net: Network) -> None:
    if HAS_HEAD_NORMS(net.config) != (net.layers >= LAYERS_OF_PLUS):
        why = f"llama.cpp has these norms in the models of {LAYERS_OF_PLUS} layers or more, and in no others"
        raise net.config.unsupported("use_qk_norm", why)


@Rule
def longer_context(net: Network) -> None:
    """The first Command R has its real one under this key."""
    net.context = net.config.integer("model_max_length", net.context, most=1 << 31)


COMMON = Group(
    [Fixed(rotary_pct=1), leave_out_zero_biases, Keys({"logit_scale": number("logit_scale")}), PARALLEL_NORM, Rotary()]
)

COMMAND_R = Decoder(
    "Command R",
    "command-r",
    ["CohereForCausalLM"],
    ["cohere"],
    defaults=DEFAULTS | {"rope_theta": 5e5},
    parts=[
        COMMON,
        Attention(divides=True),
        head_norms_by_depth,
        When([HEAD_NORMS], HAS_HEAD_NORMS),
        longer_context,
        FeedForward(),
    ],
    epsilon=LAYER_NORM_EPSILON,
    frame=Frame(tied=True),
    tiny=TINY | {"tie_word_embeddings": True},
)
COMMAND_A = COMMAND_R.variant(
    "Command R7B and A",
    ["Cohere2ForCausalLM"],
    ["cohere2"],
    architecture="cohere2",
    defaults=DEFAULTS,
    parts=[COMMON, Attention(divides=True), SlidingWindow(integer("sliding_window_pattern"), "period"), FeedForward()],
    tiny={**COMMAND_R.tiny, "num_hidden_layers": 2, "sliding_window_pattern": 2},
)
COMMAND_A_VISION = Wrapper(
    "Command A Vision and A+",
    "cohere2",
    ["Cohere2VisionForConditionalGeneration"],
    ["cohere2_vision"],
    text_types=["cohere2", "cohere2_moe"],
    towers=[Tower("vision", ["vision_tower", "multi_modal_projector"])],
    tiny={"text_config": COMMAND_A.tiny},
)

FAMILIES = [COMMAND_R, COMMAND_A, COMMAND_A_VISION]
