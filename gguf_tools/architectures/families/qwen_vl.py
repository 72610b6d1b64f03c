"""The language models of Qwen's vision and speech models: Qwen2 and Qwen3, with a rope that has several axes."""

from dataclasses import dataclass

from gguf_tools import limits
from gguf_tools.architectures.decoder import TINY, TINY_MIXTURE, Decoder
from gguf_tools.architectures.families.qwen import DEFAULTS
from gguf_tools.architectures.families.qwen_tower import BODIES, QWEN2_5_VISION, QWEN2_VISION, QWEN3_VISION
from gguf_tools.architectures.parts.attention import Attention
from gguf_tools.architectures.parts.experts import Experts, Mixture, Router
from gguf_tools.architectures.parts.feed_forward import FeedForward
from gguf_tools.architectures.parts.general import PRE_NORMS
from gguf_tools.architectures.parts.part import Group, Network, Rule
from gguf_tools.architectures.parts.rope import Rotary
from gguf_tools.architectures.parts.routing import ALL_LAYERS_ROUTE
from gguf_tools.architectures.parts.sections import InterleavedSections, SectionedRotary
from gguf_tools.architectures.parts.towers import Tower
from gguf_tools.architectures.parts.windows import NoWindow, slides_in_some_layer
from gguf_tools.architectures.scope import Scope
from gguf_tools.model import Model
from gguf_tools.storage import Settings

NEGLIGIBLE_EPSILON = 1e-5


@dataclass(frozen=True, eq=False, kw_only=True)
class DeepStacked(Decoder):
    """Its first layers each add features from within the vision tower, so the file must say how many there are."""

    def describe(self, source: Scope, config: Settings) -> Model:
        if thinker := config.section("thinker_config"):  # as Qwen3-ASR was published before transformers knew it
            source, config = source.locate("model.norm.weight", "", "thinker"), thinker
        model = super().describe(source, _untied_throughout(source, config))
        vision, key = config.section("vision_config"), "deepstack_visual_indexes"
        count = len(vision.list_of(key, int))
        if count > limits.LAYERS:
            raise vision.invalid(key, f"a list of at most {limits.LAYERS} layers")
        model.metadata[f"{self.architecture}.n_deepstack_layers"] = count
        return model


def _untied_throughout(source: Scope, config: Settings) -> Settings:
    """transformers 5 writes a tie into the section of Qwen3-VL-MoE's language model, and does not follow it."""
    key, text = "tie_word_embeddings", config.section("text_config")
    if text and not config.flag(key, True) and source.has("lm_head.weight"):
        return config.with_values(text_config={**text.values, key: False})
    return config


@Rule
def unread_epsilon(net: Network) -> None:
    """llama.cpp took it from Qwen2's loader, and lost it when each architecture got its own."""
    epsilon = net.config.number("rms_norm_eps")
    if epsilon > NEGLIGIBLE_EPSILON:
        raise net.config.unsupported("rms_norm_eps", "llama.cpp's newer builds run this architecture with 0")
    net.source.warn(
        f"llama.cpp's newer builds take the norms' epsilon for 0, not {epsilon:g}, as in every GGUF of this model. "
        "Logits differ slightly, and more after a token whose embedding is almost zero."
    )


INTERLEAVED = Rotary(also=("mrope_section", "mrope_interleaved", "interleaved"))
QWEN3_ATTENTION = Group(
    [
        PRE_NORMS,
        Attention(qk_norm="head"),
        INTERLEAVED,
        InterleavedSections(INTERLEAVED, (24, 20, 20), spares_slow=True),
    ]
)
QWEN3_DEFAULTS = {"max_position_embeddings": 128000, "rms_norm_eps": 1e-6, "rope_theta": 5e5}
TINY_ROPE = {"rope_parameters": {"mrope_section": [11, 11, 10]}}

QWEN2_VL = Decoder(
    "Qwen2-VL",
    "qwen2vl",
    ["Qwen2VLForConditionalGeneration"],
    ["qwen2_vl", "qwen2_vl_text"],
    defaults=DEFAULTS | {"max_window_layers": 80, "num_key_value_heads": 8, "rms_norm_eps": 1e-5, "rope_theta": 1e6},
    parts=[
        PRE_NORMS,
        unread_epsilon,
        Attention(bias=True, divides=True),
        SectionedRotary(Rotary(), (16, 24, 24)),
        NoWindow(slides_in_some_layer),
        FeedForward(),
    ],
    towers=[Tower("vision", BODIES, QWEN2_VISION)],
    tiny=TINY | TINY_ROPE,
)
QWEN2_5_VL = QWEN2_VL.variant(
    "Qwen2.5-VL",
    ["Qwen2_5_VLForConditionalGeneration"],
    ["qwen2_5_vl", "qwen2_5_vl_text"],
    towers=[Tower("vision", BODIES, QWEN2_5_VISION)],
)
QWEN3_VL = DeepStacked(
    "Qwen3-VL",
    "qwen3vl",
    ["Qwen3VLForConditionalGeneration"],
    ["qwen3_vl", "qwen3_vl_text"],
    defaults=QWEN3_DEFAULTS | {"head_dim": 128, "num_key_value_heads": 32},
    parts=[QWEN3_ATTENTION, FeedForward()],
    towers=[Tower("vision", BODIES, QWEN3_VISION)],
    tiny=TINY | TINY_ROPE,
)
QWEN3_VL_MOE = QWEN3_VL.variant(
    "Qwen3-VL-MoE",
    ["Qwen3VLMoeForConditionalGeneration"],
    ["qwen3_vl_moe", "qwen3_vl_moe_text"],
    architecture="qwen3vlmoe",
    defaults=QWEN3_DEFAULTS | {"num_experts_per_tok": 4, "num_key_value_heads": 16},
    # Its experts are published [expert, in, out], and transformers 5 saves them the other way round.
    parts=[QWEN3_ATTENTION, Mixture([ALL_LAYERS_ROUTE, Router(), Experts(input_major=None)])],
    tiny=TINY_MIXTURE | TINY_ROPE,
)
QWEN3_ASR = QWEN3_VL.variant(
    "Qwen3-ASR",
    ["Qwen3ASRForConditionalGeneration"],
    ["qwen3_asr"],
    defaults=DEFAULTS | {"head_dim": 128, "tie_word_embeddings": True},
    parts=[QWEN3_ATTENTION, NoWindow(slides_in_some_layer), FeedForward()],
    towers=[Tower("audio", ["audio_tower", "multi_modal_projector", "thinker.audio_tower"])],
)

FAMILIES = [QWEN2_VL, QWEN2_5_VL, QWEN3_VL, QWEN3_VL_MOE, QWEN3_ASR]
