"""Phi-3 and Phi-4, whose projections are fused, and the text decoder of Phi-4-multimodal."""

from itertools import product

from gguf_tools.architectures.decoder import Decoder
from gguf_tools.architectures.parts.attention import Attention
from gguf_tools.architectures.parts.feed_forward import FeedForward
from gguf_tools.architectures.parts.general import PRE_NORMS, Fixed, Keys
from gguf_tools.architectures.parts.part import Network, Rule
from gguf_tools.architectures.parts.rope import LONGROPE, Rotary
from gguf_tools.architectures.parts.towers import Tower
from gguf_tools.architectures.parts.windows import NoWindow
from gguf_tools.model import Traits

DEFAULTS = {
    "max_position_embeddings": 4096,
    "original_max_position_embeddings": 4096,
    "rms_norm_eps": 1e-5,
    "rope_theta": 1e4,
}
SCALINGS = dict.fromkeys(("longrope", "su", "yarn"), LONGROPE)  # the last two are its names in early configs
ADAPTERS = [f"lora_{half}.{kind}." for half in "AB" for kind in ("vision", "speech")]


@Rule
def leave_out_adapters(net: Network) -> None:
    """Phi-4-multimodal wraps each projection in them."""
    modules = "self_attn.qkv_proj", "self_attn.o_proj", "mlp.gate_up_proj", "mlp.down_proj"
    for index, module, adapter in product(net.stored_layers, modules, ADAPTERS):
        net.body.drop(
            f"layers.{index}.{module}.{adapter}", "the LoRA adapters for images and speech, which text does not use"
        )


PHI3 = Decoder(
    "Phi-3 and Phi-4",
    "phi3",
    ["Phi3ForCausalLM"],
    ["phi3"],
    defaults=DEFAULTS,
    parts=[
        Fixed(mlp_bias=False, lm_head_bias=False),
        leave_out_adapters,
        NoWindow(),
        PRE_NORMS,
        Attention(fused="qkv_proj", divides=True),
        Rotary(SCALINGS, partial=True),
        Keys({"attention.sliding_window": 0}),  # none; older builds require the key
        FeedForward(fused="gate_up_proj"),
    ],
    traits=Traits(peer_keys=("attention.sliding_window",)),
)
PHI4_MULTIMODAL = PHI3.variant(
    "Phi-4-multimodal",
    ["Phi4MMForCausalLM", "Phi4MultimodalForCausalLM"],
    ["phi4mm", "phi4_multimodal"],
    defaults=DEFAULTS | {"max_position_embeddings": 131072, "num_key_value_heads": 8},
    towers=[
        Tower("vision", ["embed_tokens_extend.image_embed"], has_projector=False),
        Tower("audio", ["embed_tokens_extend.audio_embed"], has_projector=False),
    ],
)

FAMILIES = [PHI3, PHI4_MULTIMODAL]
