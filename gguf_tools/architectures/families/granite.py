"""Granite: Llama with four multipliers."""

from gguf_tools.architectures.decoder import Decoder
from gguf_tools.architectures.families.llama import LLAMA_DEFAULTS, TINY_BIASED, LlamaLayers
from gguf_tools.architectures.family import Family
from gguf_tools.architectures.scope import Scope
from gguf_tools.gguf_file import Metadata
from gguf_tools.model import Model
from gguf_tools.storage import Settings

MULTIPLIERS = {
    "attention.scale": "attention_multiplier",
    "embedding_scale": "embedding_multiplier",
    "residual_scale": "residual_multiplier",
    "logit_scale": "logits_scaling",
}


def granite(source: Scope, config: Settings) -> Model:
    config = config.with_defaults(**LLAMA_DEFAULTS)
    multipliers: Metadata = {key: config.number(name, 1.0) for key, name in MULTIPLIERS.items()}
    return LlamaLayers.read(config, may_have_biases=True).model("granite", Decoder.read(source, config), multipliers)


TINY = TINY_BIASED | {"attention_multiplier": 0.125}

FAMILIES = [Family("Granite", "granite", ("GraniteForCausalLM",), ("granite",), granite, TINY)]
