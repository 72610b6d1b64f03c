"""The parts of a multimodal checkpoint that see or hear. They are no part of the language model's file."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from gguf_tools.architectures.encoder import PLACES, Encoder
from gguf_tools.architectures.scope import Scope
from gguf_tools.storage import Settings

GET_PROJECTOR = "For its projector file, run llama.cpp's convert_hf_to_gguf.py --mmproj on the same folder."


@dataclass(frozen=True)
class Tower:
    kind: str  # vision or audio
    modules: Sequence[str]  # in any of the PLACES
    encoder: Encoder | None = None  # how it goes into a projector file
    _: KW_ONLY
    has_projector: bool = True  # in llama.cpp

    @property
    def prefixes(self) -> tuple[str, ...]:
        return tuple(f"{place}.{module}.".lstrip(".") for module in self.modules for place in PLACES)

    @property
    def advice(self) -> str:
        if self.encoder:
            return "--mmproj FILE keeps it."
        return GET_PROJECTOR if self.has_projector else "llama.cpp cannot run it."

    @property
    def why_left_out(self) -> str:
        return f"the {self.kind} tower, which is no part of the language model. {self.advice}"

    def leave_out(self, source: Scope) -> None:
        for prefix in self.prefixes:
            source.drop(prefix, self.why_left_out)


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
