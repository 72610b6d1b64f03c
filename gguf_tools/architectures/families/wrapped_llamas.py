"""Models that put a tower before an unchanged Llama, Mistral or Qwen."""

from dataclasses import replace

from gguf_tools.architectures.families.idefics3_tower import IDEFICS3_VISION
from gguf_tools.architectures.families.pixtral_tower import LLAVA_VISION
from gguf_tools.architectures.parts.towers import Tower
from gguf_tools.architectures.scope import Scope
from gguf_tools.architectures.wrapper import Wrapper
from gguf_tools.model import Model
from gguf_tools.storage import Settings

# Their published configs leave out whatever equals the defaults of Llama 2 7B.
LLAMA_SIZES = {
    "vocab_size": 32000,
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
}
SIZES = {
    "llama": LLAMA_SIZES,
    "mistral": LLAMA_SIZES | {"intermediate_size": 14336},
    "qwen2": LLAMA_SIZES | {"vocab_size": 151936, "intermediate_size": 22016, "num_key_value_heads": 32},
}


class Llava(Wrapper):
    def describe(self, source: Scope, config: Settings) -> Model:
        text = config.section(self.section)
        model_type = text.text("model_type", self.text_types[0])
        return Wrapper.describe(replace(self, text_defaults=SIZES.get(model_type, {})), source, config)


LLAVA = Llava(
    "LLaVA and Pixtral",
    "llama",
    ["LlavaForConditionalGeneration"],
    ["llava"],
    text_types=["llama", "mistral", "qwen2"],
    towers=[Tower("vision", ["vision_tower", "multi_modal_projector"], LLAVA_VISION)],
)
QWEN2_AUDIO = LLAVA.variant(
    "Qwen2-Audio",
    ["Qwen2AudioForConditionalGeneration"],
    ["qwen2_audio"],
    architecture="qwen2",
    text_types=["qwen2"],
    towers=[Tower("audio", ["audio_tower", "multi_modal_projector"])],
)
IDEFICS3 = LLAVA.variant(
    "Idefics3 and SmolVLM",
    ["Idefics3ForConditionalGeneration", "SmolVLMForConditionalGeneration"],
    ["idefics3", "smolvlm"],
    text_types=["llama"],
    towers=[Tower("vision", ["vision_model", "connector"], IDEFICS3_VISION)],
)
VOXTRAL = Wrapper(
    "Voxtral",
    "llama",
    ["VoxtralForConditionalGeneration"],
    ["voxtral"],
    text_types=["llama"],
    text_defaults={
        **LLAMA_SIZES,
        **{"vocab_size": 131072, "hidden_size": 3072, "intermediate_size": 8192, "num_hidden_layers": 30},
        **{"head_dim": 128, "num_key_value_heads": 8, "max_position_embeddings": 131072},
        **{"rms_norm_eps": 1e-5, "rope_theta": 1e8},
    },
    towers=[Tower("audio", ["audio_tower", "multi_modal_projector"])],
)

FAMILIES = [LLAVA, QWEN2_AUDIO, IDEFICS3, VOXTRAL]
