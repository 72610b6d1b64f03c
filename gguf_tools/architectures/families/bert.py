"""BERT and the encoders that have its layers: a norm after each block, and an embedding of each position."""

from collections.abc import Sequence
from dataclasses import dataclass

from gguf_tools.architectures.decoder import GELU, LAYER_NORM_EPSILON, TINY_UNGROUPED, Decoder
from gguf_tools.architectures.parts.attention import Attention, Modules
from gguf_tools.architectures.parts.bidirectional import BOTH_WAYS, Headless, LayerNorms, layer_norm
from gguf_tools.architectures.parts.classifiers import classifies, labels, rank_by
from gguf_tools.architectures.parts.feed_forward import FeedForward
from gguf_tools.architectures.parts.general import Fixed
from gguf_tools.architectures.parts.part import Fact, Group, Network, Part, Rule, linear, settle
from gguf_tools.architectures.scope import Slots
from gguf_tools.model import Need, Traits
from gguf_tools.storage import Settings

DEFAULTS = {"layer_norm_eps": 1e-12, "max_position_embeddings": 512, "type_vocab_size": 2}
TINY = TINY_UNGROUPED | {"max_position_embeddings": 512}
ACTIVATION = "classifier.activation"
SHARPNESS = 2.0**14  # silu(kx) / k is within 0.28 / k of relu(x)


@dataclass(frozen=True)
class BertFrame(Headless):
    """The embeddings of tokens, segments and perhaps positions, and the norm of their sum."""

    embeddings: Sequence[str] = ("embeddings.word_embeddings",)
    layers: Sequence[str] = ("encoder.layer",)
    norm: str = ""
    positions: Fact[str] = "position_embeddings"
    has_segments: bool = True
    first_position: Fact[int] = 0

    def ends(self, net: Network) -> Slots:
        yield from super().ends(net)
        scope, segments = net.body.scope("embeddings"), net.config.integer("type_vocab_size", most=4096)
        net.metadata["tokenizer.ggml.token_type_count"] = segments
        if self.has_segments:
            yield "token_types.weight", scope.take("token_type_embeddings.weight", segments, net.width)
        if positions := settle(self.positions, net.config):
            first = settle(self.first_position, net.config)
            table = scope.take(f"{positions}.weight", net.context, net.width)
            yield "position_embd.weight", table.rows(range(first, net.context))
            net.keys["context_length"] = net.context - first
        norm = net.body.locate("weight", "embeddings.LayerNorm", "emb_ln")
        yield from layer_norm(norm, "token_embd_norm", net.width)
        for counting in "position_ids", "token_type_ids":
            scope.drop(counting, "a row of numbers, which llama.cpp makes for itself")
        net.body.drop("pooler.", "the pooler, which only a classifier uses")


@dataclass(frozen=True)
class Classifier(Part):
    """On the first token: a dense layer, its activation, and a row for each label."""

    dense: str
    output: str
    has_relu: bool = False  # in place of tanh

    def state(self, net: Network) -> None:
        if not classifies(net, "classifier"):
            net.source.drop(f"{self.dense}.", "a classifier, which the embedder does not use")
            return
        names, home = labels(net), net.body if self.dense.startswith("pooler") else net.source
        rank_by(net, names)
        dense = dict(linear(home, self.dense, "cls", net.width, net.width, bias=True))
        net.slots |= dense | dict(linear(net.source, self.output, "cls.output", len(names), net.width, bias=True))
        if self.has_relu:  # llama.cpp has none here, but a sharp SiLU is one
            net.keys[ACTIVATION] = "silu"
            net.slots |= {slot: weight.times(SHARPNESS) for slot, weight in dense.items()}
            net.slots["cls.output.weight"] = net.slots["cls.output.weight"].times(1 / SHARPNESS)


@Rule
def no_segment_ids(net: Network) -> None:
    if "cls.weight" in net.slots and net.config.integer("type_vocab_size") > 1:
        net.source.warn(
            "llama.cpp has no segment ids, so it reads a document as part of the query. Scores of pairs differ from "
            "the source's, as in every GGUF of this model, and their order may too."
        )


def after_padding(config: Settings) -> int:
    return config.integer("pad_token_id", 1, least=0, most=config.integer("max_position_embeddings") - 2) + 1


ENCODER = Group([BOTH_WAYS, Fixed(is_decoder=False, add_cross_attention=False, position_embedding_type="absolute")])
LAYERS = Group(
    [
        ENCODER,
        Attention(
            bias=True,
            output_bias=True,
            divides=True,
            module="attention",
            names=Modules("self.query", "self.key", "self.value", "output.dense"),
        ),
        LayerNorms(attn_output_norm="attention.output.LayerNorm", layer_output_norm="output.LayerNorm"),
        FeedForward(bias=True, names={"up": "intermediate.dense", "down": "output.dense"}, module=""),
    ]
)
OTHER_ACTIVATION = Need(
    "bert-classifier-activation", "a classifier with ReLU", lambda model: bool(model.value(ACTIVATION)), ACTIVATION
)

BERT = Decoder(
    "BERT",
    "bert",
    ["BertModel", "BertForMaskedLM", "BertForPreTraining", "BertForSequenceClassification"],
    ["bert"],
    defaults=DEFAULTS,
    parts=[LAYERS, Classifier("pooler.dense", "classifier"), no_segment_ids],
    activation=GELU,
    epsilon=LAYER_NORM_EPSILON,
    frame=BertFrame(["bert", ""], heads=["cls"]),
    traits=Traits(only_embeds=True, needs=[OTHER_ACTIVATION]),
    tiny=TINY,
)
ROBERTA = BERT.variant(
    "RoBERTa",
    ["RobertaModel", "RobertaForMaskedLM", "RobertaForSequenceClassification"],
    ["roberta"],
    parts=[LAYERS, Classifier("classifier.dense", "classifier.out_proj")],
    frame=BertFrame(["roberta", ""], heads=["lm_head"], first_position=after_padding),
)
XLM_ROBERTA = ROBERTA.variant(
    "XLM-RoBERTa", ["XLMRobertaModel", "XLMRobertaForMaskedLM", "XLMRobertaForSequenceClassification"], ["xlm-roberta"]
)
CAMEMBERT = ROBERTA.variant(
    "CamemBERT", ["CamembertModel", "CamembertForMaskedLM", "CamembertForSequenceClassification"], ["camembert"]
)
DISTILBERT = BERT.variant(
    "DistilBERT",
    ["DistilBertModel", "DistilBertForMaskedLM", "DistilBertForSequenceClassification"],
    ["distilbert"],
    spellings={
        "hidden_act": "activation",
        "hidden_size": "dim",
        "intermediate_size": "hidden_dim",
        "num_attention_heads": "n_heads",
        "num_hidden_layers": "n_layers",
    },
    defaults=DEFAULTS | {"type_vocab_size": 1},
    parts=[
        ENCODER,
        Attention(
            bias=True,
            output_bias=True,
            divides=True,
            module="attention",
            names=Modules("q_lin", "k_lin", "v_lin", "out_lin"),
        ),
        LayerNorms(attn_output_norm="sa_layer_norm", layer_output_norm="output_layer_norm"),
        FeedForward(bias=True, names={"up": "lin1", "down": "lin2"}, module="ffn"),
        Classifier("pre_classifier", "classifier", has_relu=True),
    ],
    frame=BertFrame(
        ["distilbert", ""],
        layers=["transformer.layer"],
        heads=["vocab_transform", "vocab_layer_norm", "vocab_projector"],
        has_segments=False,
    ),
    tiny=TINY | {"architectures": ["DistilBertForSequenceClassification"], "num_labels": 64},
)

FAMILIES = [BERT, ROBERTA, XLM_ROBERTA, CAMEMBERT, DISTILBERT]
