"""A tower that is declared: the steps from a picture or a sound to rows that the language model takes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from gguf_tools import limits
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.errors import SourceError
from gguf_tools.gguf_file import Metadata
from gguf_tools.storage import Folder, Settings
from gguf_tools.weights import Weight

PLACES = "", "model", "model.language_model"  # the last is misfiled, by some releases of transformers
PROCESSOR_SECTIONS = {"vision": "image_processor", "audio": "feature_extractor"}


@dataclass(frozen=True)
class LanguageModel:
    """What a tower may know of the model that it feeds."""

    width: int
    embedding_of: Callable[[str], Weight]  # a token, by its text


@dataclass
class Sense:
    """A tower while its steps describe it."""

    kind: str  # vision or audio
    source: Scope
    body: Scope
    config: Settings  # its own section, in the words of SigLIP's
    whole: Settings
    text: LanguageModel
    processor_defaults: Mapping[str, Any]
    keys: Metadata = field(default_factory=dict)  # after clip.KIND.
    flags: Metadata = field(default_factory=dict)  # after clip.

    @property
    def width(self) -> int:
        return self.config.integer("hidden_size")

    @property
    def depth(self) -> int:
        return self.config.integer("num_hidden_layers", least=0, most=limits.LAYERS)

    @property
    def heads(self) -> int:
        count = self.config.integer("num_attention_heads")
        if self.width % count:
            raise self.config.invalid("num_attention_heads", f"a divisor of the tower's width, {self.width}")
        return count

    @property
    def inner_width(self) -> int:
        return self.config.integer("intermediate_size")

    @property
    def patch(self) -> int:
        return self.config.integer("patch_size", most=limits.PATCH)

    @property
    def processor(self) -> Settings:
        stated = _processor(self.source.ledger.folder, PROCESSOR_SECTIONS[self.kind], not self.processor_defaults)
        return stated.with_defaults(**self.processor_defaults)

    def module(self, *names: str) -> Scope:
        """The first of these that is stored."""
        return _module(self.source, names)


Step = Callable[[Sense], Slots | None]  # refuses what libmtmd would get wrong, adds keys, and gives its tensors


@dataclass(frozen=True)
class Encoder:
    projector_type: str  # libmtmd's
    bodies: Sequence[str]  # the names under which the tower itself may be stored
    _: KW_ONLY
    steps: Sequence[Step]
    type_has_kind: bool = False  # in its key, as llama.cpp's converter writes it even for a lone tower
    section: str = ""  # of the config, if not KIND_config
    spellings: Mapping[str, str | Sequence[str]] = field(default_factory=dict)
    defaults: Mapping[str, Any] = field(default_factory=dict)  # of its config class; a function fills a null too
    processor_defaults: Mapping[str, Any] = field(default_factory=dict)  # if it is published without those settings

    def describe(
        self, kind: str, source: Scope, whole: Settings, text: LanguageModel
    ) -> tuple[Sense, dict[str, Weight]]:
        config = whole.section(self.section or f"{kind}_config").completed(self.spellings, self.defaults)
        sense = Sense(kind, source, _module(source, self.bodies), config, whole, text, self.processor_defaults)
        slots = {name: weight for step in self.steps for name, weight in step(sense) or ()}
        config = sense.config  # which a step may have completed
        sizes: Metadata = {
            "projection_dim": text.width,
            "embedding_length": sense.width,
            "feed_forward_length": config.integer("intermediate_size", least=0),
            "block_count": sense.depth,
            "attention.head_count": config.integer("num_attention_heads", least=0),
            "attention.layer_norm_epsilon": config.number("layer_norm_eps"),
        }
        sense.keys = sizes | sense.keys
        return sense, slots


def _module(source: Scope, names: Sequence[str]) -> Scope:
    scopes = [source.scope(place).scope(name) for name in names for place in PLACES]
    return next(filter(Scope.holds_any, scopes), scopes[0])


def _processor(folder: Folder, section: str, is_required: bool) -> Settings:
    """transformers 5 keeps every processor's settings in one file, and prefers that."""
    if settings := folder.read_settings("processor_config.json").section(section):
        return settings
    if is_required and "preprocessor_config.json" not in folder:
        raise SourceError(
            f"{folder.label}: has no preprocessor_config.json, nor a processor_config.json with {section}, so it does "
            "not say how its tower's inputs are prepared. Copy that file from the model that it was made from."
        )
    settings = folder.read_settings("preprocessor_config.json")
    return settings.section("media_proc_cfg") or settings
