"""What all decoders share: an embedding, layers, a final norm and a head."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from gguf_tools import limits
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.gguf_file import Metadata
from gguf_tools.model import Model
from gguf_tools.storage import Settings
from gguf_tools.weights import Weight

# Some releases of transformers 5 repeat the wrapper's name when they save a multimodal model.
REPEATED = "model.language_model.language_model", "model.language_model.language_model.language_model"
BACKBONES = "model", "model.language_model", "language_model.model", "language_model", "", *REPEATED
USABLE_CONTEXT = 2047  # the window of Phi-3-mini-4k

TINY = {
    "vocab_size": 320,
    "hidden_size": 256,
    "intermediate_size": 256,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "max_position_embeddings": 4096,
    "rms_norm_eps": 1e-5,
    "tie_word_embeddings": False,
}


def text_config(config: Settings) -> Settings:
    """The language model's part of a config that may be multimodal.

    Either may tie the head: transformers 4 went by the part, and 5 goes by the whole.
    """
    text, key = config.section("text_config"), "tie_word_embeddings"
    if not text:
        return config
    if key not in config or text.flag(key, False):
        return text
    return Settings({**text.values, key: config.flag(key)}, text.file, text.path)


def plus_one(norms: Slots) -> Slots:
    """For the families that store a norm's weight as its distance from one."""
    return ((name, weight.map(lambda values: values + 1)) for name, weight in norms)


@dataclass
class Decoder:
    source: Scope
    config: Settings
    body: Scope  # holds the embedding and the layers
    width: int
    layers: int
    vocabulary: int
    context: int

    @classmethod
    def read(cls, source: Scope, config: Settings, body: Scope | None = None) -> "Decoder":
        config.expect("is_causal", True)
        return cls(
            source,
            config,
            body or source.locate("norm.weight", *BACKBONES),
            config.integer("hidden_size"),
            config.integer("num_hidden_layers", most=limits.LAYERS),
            config.integer("vocab_size", most=limits.VOCABULARY),
            config.integer("max_position_embeddings", most=1 << 31),
        )

    def keep_within_window(self) -> None:
        """For an architecture that llama.cpp runs without a sliding window, which is exact until the window fills."""
        window = self.config.integer("sliding_window", self.context, most=1 << 31)
        if window >= self.context:
            return
        if window < USABLE_CONTEXT:
            way_out = (
                f"To accept a context of that length, pass --set {self.config.path}max_position_embeddings={window}."
            )
            raise self.config.unsupported(
                "sliding_window", "llama.cpp runs this architecture without a window", way_out
            )
        self.source.warn(
            f"The context length is {window:,}, not {self.context:,}: llama.cpp runs this architecture without its "
            "sliding window, so longer texts would differ from the source."
        )
        self.context = window

    def ends(self, embedding: str = "embed_tokens", norm: str = "norm") -> dict[str, Weight]:
        # Of two tied names, safetensors keeps the first in the alphabet.
        only_head = self.config.flag("tie_word_embeddings", False) and not self.body.has(f"{embedding}.weight")
        only_head = only_head and self._head_place.has("lm_head.weight")
        place, name = (self._head_place, "lm_head") if only_head else (self.body, embedding)
        slots = {
            "token_embd.weight": place.take(f"{name}.weight", self.vocabulary, self.width),
            "output_norm.weight": self.body.take(f"{norm}.weight", self.width),
        }
        return slots | ({} if only_head else dict(self.head(slots["token_embd.weight"])))

    @property
    def _head_place(self) -> Scope:
        return self.source.locate("lm_head.weight", "", "language_model")

    def ends_plus_one(self) -> dict[str, Weight]:
        slots = self.ends()
        return slots | dict(plus_one((name, weight) for name, weight in slots.items() if "norm" in name))

    def head(self, embedding: Weight) -> Slots:
        place = self._head_place
        if self.config.flag("tie_word_embeddings", False):
            if not place.has("lm_head.weight"):
                return
            if (stored := place.peek("lm_head.weight")) and stored.is_copy_of(embedding):
                place.drop("lm_head.weight", "a copy of the embedding, to which the head is tied")
                return
            place.warn("The config ties the head to the embedding, but a different head is stored. It was kept.")
        yield "output.weight", place.take("lm_head.weight", self.vocabulary, self.width)

    def model(
        self,
        architecture: str,
        block: Callable[[Scope, int], Slots],
        metadata: Metadata,
        others: Iterable[tuple[str, Weight]] | dict[str, Weight] = (),
        ends: dict[str, Weight] | None = None,
    ) -> Model:
        """`block` gives the slots of a layer, and `others` those outside the layers that `ends` lacks."""
        slots = dict(others) | (ends or self.ends())
        for index in range(self.layers):
            slots |= {
                f"blk.{index}.{name}": weight for name, weight in block(self.body.scope(f"layers.{index}"), index)
            }
        shared: Metadata = {
            "block_count": self.layers,
            "context_length": self.context,
            "embedding_length": self.width,
            "vocab_size": self.vocabulary,
        }
        if "attention.layer_norm_rms_epsilon" not in metadata:
            shared["attention.layer_norm_rms_epsilon"] = self.config.number("rms_norm_eps")
        keys = {f"{architecture}.{key}": value for key, value in (shared | metadata).items()}
        return Model(architecture, keys, slots, self.vocabulary)
