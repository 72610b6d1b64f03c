"""Mistral 3, a vision wrapper, and Ministral 3, whose queries grow with their position."""

from dataclasses import replace

from gguf_tools.architectures.decoder import Decoder
from gguf_tools.architectures.families.llama import LLAMA_ROTARY, MISTRAL, MISTRAL_WINDOW, UNBIASED_ATTENTION
from gguf_tools.architectures.families.pixtral_tower import MISTRAL3_VISION
from gguf_tools.architectures.family import Family
from gguf_tools.architectures.parts.feed_forward import FeedForward
from gguf_tools.architectures.parts.part import Network
from gguf_tools.architectures.parts.rope import Rope
from gguf_tools.architectures.parts.towers import Tower
from gguf_tools.architectures.wrapper import Wrapper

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


class Mistral3(Wrapper):
    def inner(self, model_type: str) -> Family:
        """Every dense Mistral in it gets this architecture, as from llama.cpp's converter."""
        family = super().inner(model_type)
        return replace(family, architecture=self.architecture, traits=self.traits) if family is MISTRAL else family


MISTRAL3 = Mistral3(
    "Mistral 3",
    "mistral3",
    ["Mistral3ForConditionalGeneration"],
    ["mistral3"],
    text_types=["mistral", "ministral", "ministral3", "mistral4"],
    towers=[Tower("vision", ["vision_tower", "multi_modal_projector"], MISTRAL3_VISION)],
)


FAMILIES = [MINISTRAL3, MISTRAL3]
