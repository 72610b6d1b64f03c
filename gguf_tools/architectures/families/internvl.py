"""InternVL, which puts InternViT before a language model of one of several families."""

from gguf_tools.architectures.decoder import TINY
from gguf_tools.architectures.families.internvl_tower import OPENGVLAB_VISION, TRANSFORMERS_VISION
from gguf_tools.architectures.parts.towers import Tower
from gguf_tools.architectures.wrapper import Wrapper

INTERNVL = Wrapper(
    "InternVL",
    "qwen2",
    ["InternVLForConditionalGeneration"],
    ["internvl"],
    text_types=["qwen2", "qwen3", "qwen3_moe", "llama", "gpt_oss", "internlm2", "internlm3"],
    towers=[Tower("vision", ["vision_tower", "multi_modal_projector"], TRANSFORMERS_VISION)],
)
INTERNVL_CHAT = INTERNVL.variant(
    "InternVL Chat",
    ["InternVLChatModel"],
    ["internvl_chat"],
    section="llm_config",
    scope="language_model",
    towers=[Tower("vision", ["vision_model", "mlp1"], OPENGVLAB_VISION)],
    tiny={"llm_config": TINY, "tie_word_embeddings": False},
)

FAMILIES = [INTERNVL, INTERNVL_CHAT]
