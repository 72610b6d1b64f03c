"""Mistral 3, a vision wrapper, and Ministral 3, whose queries grow with their position."""

from gguf_tools.architectures.decoder import BACKBONES, TINY, text_config
from gguf_tools.architectures.families.llama import MISTRAL_DEFAULTS, LlamaLayers, mistral_decoder
from gguf_tools.architectures.family import Family
from gguf_tools.architectures.rope import rope_parameters
from gguf_tools.architectures.scope import Scope
from gguf_tools.architectures.towers import leave_out_tower
from gguf_tools.gguf_file import Metadata
from gguf_tools.model import Model
from gguf_tools.storage import Settings

MINISTRAL3_DEFAULTS = {
    "head_dim": 128,
    "max_position_embeddings": 262144,
    "num_key_value_heads": 8,
    "rms_norm_eps": 1e-5,
    "rope_theta": 1e4,
}
MINISTRAL3_ROPE = {
    "rope_type": "yarn",
    "rope_theta": 1e6,
    "factor": 16,
    "original_max_position_embeddings": 16384,
    "mscale": 1,
    "mscale_all_dim": 1,
    "llama_4_scaling_beta": 0.1,
}


def mistral3(source: Scope, config: Settings) -> Model:
    leave_out_tower(source, "vision", "vision_tower", "multi_modal_projector")
    has_head = source.has("lm_head.weight") or source.has("language_model.lm_head.weight")
    has_embedding = any(source.scope(body).has("embed_tokens.weight") for body in BACKBONES)
    text = text_config(config.with_defaults(tie_word_embeddings=not (has_head and has_embedding)))
    text.expect("model_type", "mistral", "ministral", "ministral3")
    if text.text("model_type", "mistral") == "ministral3":
        return ministral3(source, text)
    text = text.with_defaults(**MISTRAL_DEFAULTS)
    return LlamaLayers.read(text).model("mistral3", mistral_decoder(source, text), {})


def ministral3(source: Scope, config: Settings) -> Model:
    config = config.with_defaults(**MINISTRAL3_DEFAULTS)
    if not rope_parameters(config):
        config = Settings({**config.values, "rope_parameters": MINISTRAL3_ROPE}, config.file, config.path)
    layers = LlamaLayers.read(config, rope_keys={"llama_4_scaling_beta", "max_position_embeddings"})
    rope = layers.rope.parameters
    beta = rope.number("llama_4_scaling_beta", positive=False)
    temperature: Metadata = {
        "attention.temperature_scale": beta,
        "rope.scaling.original_context_length": layers.rope.original_context,  # the length of each step of it
    }
    gains = {key: rope.number(key, positive=False) for key in ("mscale", "mscale_all_dim") if key in rope}
    for_ollama: Metadata = {"rope.scaling_beta": beta, **{f"rope.scaling.{key}": gains[key] for key in gains}}
    return layers.model("mistral3", mistral_decoder(source, config), temperature | for_ollama)


FAMILIES = [
    Family("Ministral 3", "mistral3", ("Ministral3ForCausalLM",), ("ministral3",), ministral3, TINY),
    Family(
        "Mistral 3",
        "mistral3",
        ("Mistral3ForConditionalGeneration",),
        ("mistral3",),
        mistral3,
        {"text_config": TINY, "tie_word_embeddings": False},
    ),
]
