"""ModernBERT: norms before each block, a gated feed-forward block, and a window on both sides in most layers."""

from gguf import PoolingType

from gguf_tools.architectures.decoder import LAYER_NORM_EPSILON, TINY_UNGROUPED, Decoder
from gguf_tools.architectures.parts.attention import Attention, Heads, Modules
from gguf_tools.architectures.parts.bidirectional import BOTH_WAYS, Headless
from gguf_tools.architectures.parts.classifiers import classifies, labels, rank_by
from gguf_tools.architectures.parts.feed_forward import FeedForward
from gguf_tools.architectures.parts.general import ByLayer, Fixed, Norms
from gguf_tools.architectures.parts.part import Network, Rule, linear
from gguf_tools.architectures.parts.rope import read_rope
from gguf_tools.architectures.parts.windows import FULL, SLIDING, full_layers, ropes_by_kind
from gguf_tools.model import Need, Traits

GELUS, SILUS = ("gelu", "gelu_new", "gelu_pytorch_tanh"), ("silu", "swish")
ACTIVATION, POOLING = "hidden_activation", "classifier.pooling_type"
NEEDS = [
    Need("modern-bert-silu", "SiLU in place of GELU", lambda model: model.value(ACTIVATION) in SILUS, ACTIVATION),
    Need(
        "modern-bert-first-token",
        "a classifier of the first token",
        lambda model: model.value(POOLING) == PoolingType.CLS and "cls.output.weight" in model.slots,
        POOLING,
    ),
]


@Rule
def activation(net: Network) -> None:
    net.config.expect(ACTIVATION, *GELUS, *SILUS)
    net.keys[ACTIVATION] = net.config.text(ACTIVATION, "gelu")


@Rule
def window_and_ropes(net: Network) -> None:
    """Full attention comes first in each period."""
    config, period = net.config, net.config.integer("global_attn_every_n_layers", 3)
    if "layer_types" in config:
        full = full_layers(net, SLIDING, period)
        period = [*full, True].index(True, 1)
        if full != [index % period == 0 for index in range(net.layers)]:
            raise config.unsupported("layer_types", "llama.cpp needs full attention first, and at regular intervals")
    config.expect("rope_scaling", None)
    if "local_rope_theta" in config.values and "local_rope_theta" not in config:  # transformers 4 took the other then
        config = config.with_values(local_rope_theta=config.number("global_rope_theta", 1.6e5))

    def base(kind: str, key: str, default: float) -> float:
        parameters = ropes_by_kind(config).section(kind).with_defaults(rope_theta=config.number(key, default))
        return read_rope(config, Heads.read(config).size, {}, parameters=parameters).base

    net.keys["rope.freq_base"] = base(FULL, "global_rope_theta", 1.6e5)
    if min(period, net.layers) > 1:  # llama.cpp aborts on a window that no layer uses
        net.keys |= {
            "rope.freq_base_swa": base(SLIDING, "local_rope_theta", 1e4),
            "attention.sliding_window": config.integer("local_attention", 128, least=2, most=1 << 31),
            "attention.sliding_window_pattern": period,
        }


@Rule
def classifier(net: Network) -> None:
    if not classifies(net, "classifier"):
        return
    Fixed(classifier_activation=GELUS, classifier_bias=False, classifier_pooling=("cls", "mean")).state(net)
    names = labels(net)
    rank_by(net, names)
    net.keys[POOLING] = int(PoolingType[net.config.text("classifier_pooling", "cls").upper()])
    net.slots |= linear(net.source, "head.dense", "cls", net.width, net.width)
    net.slots["cls.norm.weight"] = net.source.take("head.norm.weight", net.width)
    net.slots |= linear(net.source, "classifier", "cls.output", len(names), net.width, bias=True)


MODERN_BERT = Decoder(
    "ModernBERT",
    "modern-bert",
    ["ModernBertModel", "ModernBertForMaskedLM"],
    ["modernbert"],
    spellings={"layer_norm_eps": "norm_eps"},
    defaults={"layer_norm_eps": 1e-5, "max_position_embeddings": 8192},
    parts=[
        BOTH_WAYS,
        Fixed(norm_bias=False, mlp_bias=False),
        window_and_ropes,
        ByLayer(lambda _, index: index > 0, {False: [], True: [Norms(attn_norm="attn_norm")]}),
        Attention(divides=True, fused="Wqkv", module="attn", names=Modules(output="Wo")),
        Norms(ffn_norm="mlp_norm"),
        FeedForward(names={"down": "Wo"}, fused="Wi"),
        classifier,
    ],
    activation=activation,
    epsilon=LAYER_NORM_EPSILON,
    frame=Headless(
        embeddings=["embeddings.tok_embeddings"],
        norm="final_norm",
        heads=["head", "decoder"],
        embedding_norm="embeddings.norm",
    ),
    traits=Traits(only_embeds=True, needs=NEEDS),
    tiny=TINY_UNGROUPED | {"num_hidden_layers": 2, ACTIVATION: "silu"},
)
CLASSIFIER = MODERN_BERT.variant(
    "ModernBERT classifier",
    ["ModernBertForSequenceClassification"],
    [],
    tiny=TINY_UNGROUPED | {"architectures": ["ModernBertForSequenceClassification"], "num_labels": 64},
)

FAMILIES = [MODERN_BERT, CLASSIFIER]
