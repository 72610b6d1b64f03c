"""A multimodal checkpoint converts its language model. Its other parts are left out, and the user is told."""

from collections.abc import Sequence
from dataclasses import dataclass

from gguf_tools.architectures.scope import Scope
from gguf_tools.storage import Settings

GET_PROJECTOR = "For its projector file, run llama.cpp's convert_hf_to_gguf.py --mmproj on the same folder."


@dataclass(frozen=True)
class Tower:
    kind: str  # vision or audio
    modules: Sequence[str]  # at the top, under `model.`, or misfiled a level deeper
    has_projector: bool = True

    def leave_out(self, source: Scope) -> None:
        advice = GET_PROJECTOR if self.has_projector else "llama.cpp cannot run it."
        for module in self.modules:
            for place in source, source.scope("model"), source.scope("model.language_model"):
                place.drop(f"{module}.", f"the {self.kind} tower, which is no part of the language model. {advice}")


def text_config(config: Settings, section: str = "text_config") -> Settings:
    """The language model's part of a config that may be multimodal.

    Either may tie the head: transformers 4 went by the part, and 5 goes by the whole.
    """
    text, key = config.section(section), "tie_word_embeddings"
    if not text:
        return config
    if key not in config or text.flag(key, False):
        return text
    return text.with_values(**{key: config.flag(key)})
