"""A family that is declared: an embedding, layers that are made of parts, a final norm and a head."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gguf_tools import limits
from gguf_tools.architectures.family import Family
from gguf_tools.architectures.parts.feed_forward import INNER_WIDTH
from gguf_tools.architectures.parts.general import Fixed, Keys
from gguf_tools.architectures.parts.part import Fact, Group, Network, Part, number, settle
from gguf_tools.architectures.parts.towers import text_config
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.errors import UnsupportedError
from gguf_tools.gguf_file import Metadata
from gguf_tools.model import Model
from gguf_tools.storage import Settings
from gguf_tools.weights import Weight

# Some releases of transformers 5 repeat the wrapper's name when they save a multimodal model.
REPEATED = "model.language_model.language_model", "model.language_model.language_model.language_model"
BACKBONES = "model", "model.language_model", "language_model.model", "language_model", "model.text_model", "", *REPEATED
SILU = Fixed(hidden_act=("silu", "swish"))
# llama.cpp has only the tanh form, which is as close to the exact one as its own table of GELU is to either.
GELU = Fixed(hidden_act=("gelu", "gelu_new", "gelu_fast", "gelu_pytorch_tanh"))
TANH_GELU = Fixed(hidden_activation="gelu_pytorch_tanh")
SQUARED_RELU = Fixed(hidden_act="relu2")
RMS_EPSILON = Keys({"attention.layer_norm_rms_epsilon": number("rms_norm_eps")})
LAYER_NORM_EPSILON = Keys({"attention.layer_norm_epsilon": number("layer_norm_eps")})
TORCH_EPSILON = Keys({"attention.layer_norm_epsilon": 1e-5})  # where the config has no say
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
TINY_UNGROUPED = TINY | {"num_key_value_heads": 4}
TINY_MIXTURE = TINY | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 256}
TINY_SIGMOID = TINY_MIXTURE | {"num_hidden_layers": 2, "first_k_dense_replace": 1, "n_group": 1, "topk_group": 1}
TINY_LATENT = TINY_SIGMOID | {"kv_lora_rank": 256, "qk_nope_head_dim": 64, "v_head_dim": 64}


def four_times_the_width(config: Settings) -> int:
    """The inner width that older configs leave unsaid."""
    return 4 * config.integer("hidden_size")


@dataclass(frozen=True)
class Frame:
    """Where the layers are stored, and what stands before and after them. Of several names, the stored one counts."""

    bodies: Sequence[str] = BACKBONES
    embeddings: Sequence[str] = ("embed_tokens",)
    layers: Sequence[str] = ("layers",)
    norm: str = "norm"  # the final one; none if it has no weights
    untied: bool = False  # llama.cpp cannot use the embedding as the head
    spare_rows: int = 0  # of the embedding, which no text has and the head lacks
    tied: bool = False  # llama.cpp can use nothing else
    heads: Sequence[str] = ("lm_head", "language_model.lm_head")  # from the top, not within the body
    head_bias: Fact[bool] = False
    positions: Fact[str] = ""  # an embedding of each position in the context
    embedding_norm: str = ""

    def body(self, source: Scope) -> Scope:
        return source.locate(f"{self.norm or self.embeddings[0]}.weight", *self.bodies)

    def ends(self, net: Network) -> Slots:
        head, table = net.source.locate("weight", *self.heads), net.body.locate("weight", *self.embeddings)
        is_tied = net.config.flag("tie_word_embeddings", False)
        # Of two tied names, safetensors keeps the first in the alphabet.
        only_head = is_tied and not table.has("weight") and head.has("weight")
        if only_head:
            stored = head.take("weight", net.vocabulary, net.width)
        else:
            stored = table.take("weight", net.vocabulary + self.spare_rows, net.width)
        embedding = stored.rows(range(net.vocabulary)) if self.spare_rows else stored
        yield "token_embd.weight", embedding
        if positions := settle(self.positions, net.config):
            yield "position_embd.weight", net.body.take(f"{positions}.weight", net.context, net.width)
        norms = {"token_embd_norm": self.embedding_norm, "output_norm": self.norm}
        yield from net.norms(net.body, net.width, **{slot: name for slot, name in norms.items() if name})
        if not only_head and self._has_own_head(net, head, stored):
            yield "output.weight", head.take("weight", net.vocabulary, net.width)
        elif self.untied:
            yield "output.weight", embedding
        if settle(self.head_bias, net.config):
            yield "output.bias", head.take("bias", net.vocabulary)

    def _has_own_head(self, net: Network, head: Scope, embedding: Weight) -> bool:
        """What is stored counts for more than a config that ties it."""
        is_tied = net.config.flag("tie_word_embeddings", False)
        if (is_tied or self.tied) and (stored := head.peek("weight")) and stored.is_copy_of(embedding):
            head.drop("weight", "a copy of the embedding, to which the head is tied")
            return False
        if is_tied and not head.has("weight"):
            return False
        if self.tied:
            raise UnsupportedError(
                f"{head.prefix}weight: is a head of its own, but llama.cpp runs this architecture only with the "
                "embedding as its head. No GGUF can hold this model."
            )
        if is_tied:
            head.warn("The config ties the head to the embedding, but a different head is stored. It was kept.")
        return True


@dataclass(frozen=True, eq=False, kw_only=True)
class Decoder(Family):
    parts: Sequence[Part]
    spellings: Mapping[str, str | Sequence[str]] = field(default_factory=dict)  # its config's words for Llama's keys
    defaults: Mapping[str, Any] = field(default_factory=dict)  # of its config class; a function fills a null too
    activation: Part = SILU
    epsilon: Part = RMS_EPSILON
    inner_width: Fact[int] | None = INNER_WIDTH  # None leaves feed_forward_length to the parts
    centred_norms: bool = False  # their weights are stored as distances from one
    norm_bias: Fact[bool] = False
    frame: Frame = field(default_factory=Frame)
    mtp: Callable[[Network, Part], None] | None = None  # adds a layer for multi-token prediction, given the others
    tiny: Mapping[str, Any] = field(default_factory=TINY.copy)

    def describe(self, source: Scope, config: Settings) -> Model:
        for tower in self.towers:
            tower.leave_out(source)
        text = text_config(config) if self.towers else config
        net = self._network(source, text.completed(self.spellings, self.defaults))
        inner = Keys({} if self.inner_width is None else {"feed_forward_length": self.inner_width})
        layers = Group([self.activation, self.epsilon, inner, *self.parts])
        layers.state(net)
        sizes: Metadata = {"block_count": net.layers, "context_length": net.context, "embedding_length": net.width}
        net.keys = sizes | {"vocab_size": net.vocabulary} | net.keys

        net.slots |= self.frame.ends(net)
        places = [net.body.scope(name) for name in self.frame.layers]
        place = next(filter(Scope.holds_any, places), places[0])
        for index, stored in enumerate(net.stored_layers):
            net.slots |= {
                f"blk.{index}.{name}": weight for name, weight in layers.slots(net, place.scope(str(stored)), index)
            }
        if self.mtp:
            self.mtp(net, layers)
        keys = {f"{self.architecture}.{key}": value for key, value in net.keys.items()}
        return Model(self.architecture, keys | net.metadata, net.slots, net.vocabulary, self.traits)

    def _network(self, source: Scope, config: Settings) -> Network:
        config.expect("is_causal", True)
        return Network(
            source,
            config,
            body=self.frame.body(source),
            width=config.integer("hidden_size"),
            stored_layers=range(config.integer("num_hidden_layers", most=limits.LAYERS)),
            vocabulary=config.integer("vocab_size", most=limits.VOCABULARY),
            context=config.integer("max_position_embeddings", most=1 << 31),
            centred_norms=self.centred_norms,
            norm_bias=settle(self.norm_bias, config),
        )
