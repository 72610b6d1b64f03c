"""OLMo 3: OLMo 2 with a window in three layers of four, whose rope is never scaled."""

from gguf_tools.architectures.families.olmo2 import OLMO2
from gguf_tools.architectures.parts.attention import Attention, Heads
from gguf_tools.architectures.parts.feed_forward import FeedForward
from gguf_tools.architectures.parts.general import Norms
from gguf_tools.architectures.parts.part import Network, Rule
from gguf_tools.architectures.parts.rope import BASIC_SCALINGS, read_rope
from gguf_tools.architectures.parts.windows import FULL, SLIDING, SlidingWindow, ropes_by_kind


@Rule
def two_ropes(net: Network) -> None:
    config, size, given = net.config, Heads.read(net.config).size, net.config.section("rope_parameters")
    full = ropes_by_kind(config).section(FULL) if given.objects() else given
    base = full.number("rope_theta", config.number("rope_theta", 5e5))
    scaling = (config.section("rope_scaling") or full).with_defaults(rope_theta=base)
    rope = read_rope(config, size, BASIC_SCALINGS, parameters=scaling)
    net.keys |= rope.metadata

    local = given.section(SLIDING).with_defaults(rope_theta=rope.base)
    if read_rope(config, size, {}, parameters=local).base != rope.base:
        raise local.unsupported("rope_theta", "llama.cpp has one base for all of this model's layers")


OLMO3 = OLMO2.variant(
    "OLMo 3",
    ["Olmo3ForCausalLM"],
    ["olmo3"],
    defaults={"max_position_embeddings": 2048, "rms_norm_eps": 1e-5, "sliding_window": 4096},
    parts=[
        Attention(qk_norm="whole", divides=True),
        SlidingWindow(4, "nothing"),
        two_ropes,
        Norms(post_attention_norm="post_attention_layernorm"),
        FeedForward(),
        Norms(post_ffw_norm="post_feedforward_layernorm"),
    ],
)

FAMILIES = [OLMO3]
