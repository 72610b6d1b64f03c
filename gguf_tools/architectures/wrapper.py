"""A multimodal model whose language model is that of another family."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gguf_tools.architectures.decoder import BACKBONES, TINY
from gguf_tools.architectures.family import Family
from gguf_tools.architectures.parts.towers import text_config
from gguf_tools.architectures.registry import find_family
from gguf_tools.architectures.scope import Scope
from gguf_tools.model import Model
from gguf_tools.storage import Settings

TINY_WRAPPED = {"text_config": TINY, "tie_word_embeddings": False}


@dataclass(frozen=True, eq=False, kw_only=True)
class Wrapper(Family):
    """Its architecture is that of the usual language model. With another one inside, the file has that one's."""

    has_layers = False

    text_types: Sequence[str]  # the model types that it may hold; the first is its config's default
    section: str = "text_config"
    scope: str = ""  # under which the language model is stored whole, if `BACKBONES` does not find it
    text_defaults: Mapping[str, Any] = field(default_factory=dict)  # where its config class overrules the inner one's
    tiny: Mapping[str, Any] = field(default_factory=TINY_WRAPPED.copy)

    def describe(self, source: Scope, config: Settings) -> Model:
        for tower in self.towers:
            tower.leave_out(source)
        source = source.scope(self.scope)
        has_head = source.has("lm_head.weight") or source.has("language_model.lm_head.weight")
        has_embedding = any(source.scope(body).has("embed_tokens.weight") for body in BACKBONES)
        # Where the config does not say whether the head is tied, what is stored does.
        config = config.with_defaults(tie_word_embeddings=not (has_head and has_embedding))
        text = text_config(config, self.section).with_defaults(**self.text_defaults)
        text.expect("model_type", *self.text_types)
        return self.inner(text.text("model_type", self.text_types[0])).describe(source, text)

    def inner(self, model_type: str) -> Family:
        return find_family(Settings({"model_type": model_type}, "config.json"))
