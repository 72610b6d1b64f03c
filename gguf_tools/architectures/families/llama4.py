"""Llama 4: chunked attention, every fourth layer without rope, and a shared expert beside the routed ones."""

from gguf_tools.architectures.decoder import TINY, Decoder
from gguf_tools.architectures.families.llama4_tower import LLAMA4_VISION
from gguf_tools.architectures.parts.attention import Attention
from gguf_tools.architectures.parts.experts import Experts, Mixture, Router, SharedExperts, expert_count
from gguf_tools.architectures.parts.feed_forward import INNER_WIDTH, FeedForward
from gguf_tools.architectures.parts.general import PRE_NORMS, ByLayer, Fixed, Keys
from gguf_tools.architectures.parts.part import Network, Rule, integer
from gguf_tools.architectures.parts.rope import FREQUENCY_SCALINGS, Rotary
from gguf_tools.architectures.parts.towers import Tower
from gguf_tools.architectures.parts.windows import FULL

CHUNK = 8192
PERIOD = 4  # of the layers that have neither rope nor chunks
EXPERTS_WITHOUT_QK_NORM = 128  # by which llama.cpp tells Maverick from Scout
DEFAULTS = {
    "attention_chunk_size": CHUNK,
    "head_dim": 128,
    "intermediate_size_mlp": 16384,
    "max_position_embeddings": 131072,
    "num_experts_per_tok": 1,
    "num_key_value_heads": 8,
    "rms_norm_eps": 1e-5,
    "rope_theta": 5e5,
    "use_qk_norm": True,
}
DENSE_WIDTH = integer("intermediate_size_mlp")
STEP = integer("interleave_moe_layer_step", 1)


@Rule
def fixed_pattern(net: Network) -> None:
    """llama.cpp reads none of this from the file."""
    config = net.config
    if net.layers < PERIOD:
        raise config.unsupported("num_hidden_layers", f"llama.cpp runs Llama 4 only with {PERIOD} or more")
    config.expect("moe_layers", list(range(STEP(config) - 1, net.layers, STEP(config))))
    has_rope = [int((index + 1) % PERIOD != 0) for index in range(net.layers)]
    config.expect("no_rope_layers", has_rope, [])
    if not config.list_of("no_rope_layers", int):
        config.expect("no_rope_layer_interval", PERIOD)
    config.expect("layer_types", ["chunked_attention" if rope else FULL for rope in has_rope])
    if config.values["attention_chunk_size"] != CHUNK:
        raise config.unsupported("attention_chunk_size", f"llama.cpp attends in chunks of {CHUNK}")
    if config.flag("use_qk_norm") == (expert_count(config) == EXPERTS_WITHOUT_QK_NORM):
        why = f"llama.cpp norms queries and keys unless there are {EXPERTS_WITHOUT_QK_NORM} experts"
        raise config.unsupported("use_qk_norm", why)


MIXTURE = Mixture(
    [
        Router("router"),
        Experts(INNER_WIDTH, input_major=True),
        SharedExperts(INNER_WIDTH, "shared_expert", states_width=False),
    ],
    ["feed_forward"],
)

LLAMA4 = Decoder(
    "Llama 4",
    "llama4",
    ["Llama4ForConditionalGeneration", "Llama4ForCausalLM"],
    ["llama4", "llama4_text"],
    defaults=DEFAULTS,
    parts=[
        fixed_pattern,
        Fixed(attn_temperature_tuning=(True, 4), floor_scale=CHUNK, attn_scale=0.1),  # the first configs say 4 for true
        Keys({"interleave_moe_layer_step": STEP}),
        PRE_NORMS,
        Attention(),
        Rotary(FREQUENCY_SCALINGS),
        ByLayer(
            lambda net, index: (index + 1) % STEP(net.config) == 0,
            {False: [FeedForward(DENSE_WIDTH, module="feed_forward")], True: [MIXTURE]},
        ),
    ],
    inner_width=DENSE_WIDTH,
    towers=[Tower("vision", ["vision_model", "multi_modal_projector"], LLAMA4_VISION)],
    tiny=TINY
    | {
        "num_hidden_layers": PERIOD,
        "interleave_moe_layer_step": 2,
        "intermediate_size_mlp": 256,
        "num_local_experts": 4,
    },
)

FAMILIES = [LLAMA4]
