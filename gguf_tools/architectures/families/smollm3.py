"""SmolLM3: Llama, with no rope in every fourth layer."""

from gguf_tools.architectures.decoder import Decoder
from gguf_tools.architectures.parts.attention import Attention
from gguf_tools.architectures.parts.feed_forward import FeedForward
from gguf_tools.architectures.parts.general import PRE_NORMS, Fixed
from gguf_tools.architectures.parts.part import Network, Rule
from gguf_tools.architectures.parts.rope import Rotary
from gguf_tools.architectures.parts.windows import SLIDING, NoWindow, uses_window

PERIOD = 4


@Rule
def fixed_pattern(net: Network) -> None:
    """llama.cpp does not read it from the file."""
    config = net.config
    if not (stated := config.list_of("no_rope_layers", int)):
        config.expect("no_rope_layer_interval", PERIOD)
    elif stated[: net.layers] != [int((index + 1) % PERIOD != 0) for index in range(net.layers)]:
        raise config.unsupported("no_rope_layers", f"llama.cpp has no rope in the last of every {PERIOD} layers")


def slides(net: Network) -> bool:
    kinds = net.config.list_of("layer_types", str)
    return SLIDING in kinds if kinds else uses_window(net)


SMOLLM3 = Decoder(
    "SmolLM3",
    "smollm3",
    ["SmolLM3ForCausalLM"],
    ["smollm3"],
    defaults={
        "max_position_embeddings": 32768,
        "num_key_value_heads": 4,
        "rms_norm_eps": 1e-6,
        "rope_theta": 2e6,
        "tie_word_embeddings": True,
    },
    parts=[
        fixed_pattern,
        Fixed(mlp_bias=False),
        PRE_NORMS,
        Attention(pair_halves=True),
        Rotary(),
        NoWindow(slides),
        FeedForward(),
    ],
)

FAMILIES = [SMOLLM3]
