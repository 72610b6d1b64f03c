"""Granite: Llama with four multipliers."""

from gguf_tools.architectures.decoder import Decoder
from gguf_tools.architectures.families.llama import LLAMA
from gguf_tools.architectures.parts.general import Keys
from gguf_tools.architectures.parts.part import number

MULTIPLIERS = Keys(
    {
        "attention.scale": number("attention_multiplier", 1.0),
        "embedding_scale": number("embedding_multiplier", 1.0),
        "residual_scale": number("residual_multiplier", 1.0),
        "logit_scale": number("logits_scaling", 1.0),
    }
)

GRANITE = Decoder(
    "Granite",
    "granite",
    ["GraniteForCausalLM"],
    ["granite"],
    defaults=LLAMA.defaults,
    parts=[*LLAMA.parts, MULTIPLIERS],
    tiny={**LLAMA.tiny, "attention_multiplier": 0.125},
)

FAMILIES = [GRANITE]
