"""Mistral 3, a vision wrapper, and Ministral 3, whose queries grow with their position."""

from dataclasses import replace

from gguf_tools.architectures.decoder import BACKBONES, TINY, Decoder
from gguf_tools.architectures.families.llama import LLAMA_ROTARY, MISTRAL, MISTRAL_WINDOW, UNBIASED_ATTENTION
from gguf_tools.architectures.family import Family
from gguf_tools.architectures.parts.feed_forward import FeedForward
from gguf_tools.architectures.parts.part import Network
from gguf_tools.architectures.parts.rope import Rope
from gguf_tools.architectures.parts.towers import Tower, text_config
from gguf_tools.architectures.scope import Scope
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


def growing_queries(net: Network, rope: Rope) -> None:
    beta = rope.parameters.number("llama_4_scaling_beta", positive=False)
    net.keys["attention.temperature_scale"] = beta
    net.keys["rope.scaling.original_context_length"] = rope.original_context  # the length of each step of it
    net.keys["rope.scaling_beta"] = beta  # Ollama reads this and the next two
    for key in filter(rope.parameters.__contains__, ("mscale", "mscale_all_dim")):
        net.keys[f"rope.scaling.{key}"] = rope.parameters.number(key, positive=False)


MINISTRAL3 = Decoder(
    "Ministral 3",
    "mistral3",
    ["Ministral3ForCausalLM"],
    ["ministral3"],
    defaults=MINISTRAL3_DEFAULTS,
    parts=[
        UNBIASED_ATTENTION,
        replace(
            LLAMA_ROTARY,
            default=MINISTRAL3_ROPE,
            also={"llama_4_scaling_beta", "max_position_embeddings"},
            then=growing_queries,
        ),
        MISTRAL_WINDOW,
        FeedForward(),
    ],
)


class Mistral3(Family):
    def describe(self, source: Scope, config: Settings) -> Model:
        Tower("vision", ["vision_tower", "multi_modal_projector"]).leave_out(source)
        has_head = source.has("lm_head.weight") or source.has("language_model.lm_head.weight")
        has_embedding = any(source.scope(body).has("embed_tokens.weight") for body in BACKBONES)
        text = text_config(config.with_defaults(tie_word_embeddings=not (has_head and has_embedding)))
        text.expect("model_type", "mistral", "ministral", "ministral3")
        decoder = MINISTRAL3 if text.text("model_type", "mistral") == "ministral3" else MISTRAL
        return replace(decoder, architecture=self.architecture, traits=self.traits).describe(source, text)


TINY_WRAPPED = {"text_config": TINY, "tie_word_embeddings": False}

FAMILIES = [
    MINISTRAL3,
    Mistral3("Mistral 3", "mistral3", ["Mistral3ForConditionalGeneration"], ["mistral3"], tiny=TINY_WRAPPED),
]
