"""EmbeddingGemma 1 and 2: the layers of Gemma 3 and 4, in which a token also sees those after it."""

from dataclasses import dataclass, replace

from gguf_tools.architectures.decoder import TANH_GELU, TINY, Decoder
from gguf_tools.architectures.families import gemma3, gemma4
from gguf_tools.architectures.parts.attention import Attention, Heads
from gguf_tools.architectures.parts.bidirectional import BOTH_WAYS, ONLY_EMBEDS, Headless
from gguf_tools.architectures.parts.feed_forward import FeedForward
from gguf_tools.architectures.parts.general import SANDWICH_NORMS, Adjusted, Fixed, Tensor
from gguf_tools.architectures.parts.own_inputs import OwnInputs
from gguf_tools.architectures.parts.part import Network, Rule, Tensors, linear
from gguf_tools.architectures.parts.rope import read_rope
from gguf_tools.architectures.parts.towers import Tower
from gguf_tools.architectures.parts.windows import FULL, SLIDING, TwoRopes, full_where, ropes_by_kind
from gguf_tools.architectures.pooling import DENSE_SLOTS
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.model import Model
from gguf_tools.storage import Settings
from gguf_tools.weights import Weight


@dataclass(frozen=True, eq=False, kw_only=True)
class BareGemma3(Decoder):
    """The class without a head is also that of embedders whose attention is causal."""

    def describe(self, source: Scope, config: Settings) -> Model:
        if config.flag("use_bidirectional_attention", False):
            return super().describe(source, config)
        return gemma3.GEMMA3.describe(source, config)


def scale_queries(net: Network, norm: Weight) -> Weight:
    """llama.cpp divides the scores by the root of the head size."""
    gain = (Heads.read(net.config).size / net.config.number("query_pre_attn_scalar", 256.0)) ** 0.5
    return norm.map(lambda values: values * gain)


@Rule
def dense_modules(net: Network) -> None:
    """llama.cpp has two matrices after the pooling: one from the model's width, and one back to it."""
    modules = net.source.ledger.modules.dense
    if len(modules) != len(DENSE_SLOTS):
        return  # any others are refused with the rest of the modules
    inner = next(iter(modules.values())).integer("out_features")
    shapes = (inner, net.width), (net.width, inner)
    for slot, (place, settings), (rows, columns) in zip(DENSE_SLOTS, modules.items(), shapes, strict=True):
        settings = settings.with_defaults(bias=True, activation_function="torch.nn.modules.activation.Tanh")
        wanted = {"in_features": columns, "out_features": rows, "bias": False, "use_residual": False}
        for key, value in (wanted | {"activation_function": "torch.nn.modules.linear.Identity"}).items():
            settings.expect(key, value)
        net.slots |= linear(net.source, f"{place}.linear", slot, rows, columns)
        net.keys |= {f"{slot}_feat_in": columns, f"{slot}_feat_out": rows}


EMBEDDING_GEMMA = BareGemma3(
    "EmbeddingGemma",
    "gemma-embedding",
    ["Gemma3TextModel"],
    [],
    defaults=gemma3.DEFAULTS,
    parts=[
        BOTH_WAYS,
        Fixed(attn_logit_softcapping=None),
        SANDWICH_NORMS,
        Adjusted([Attention(qk_norm="head")], {"attn_q_norm.weight": scale_queries}),
        TwoRopes(replace(gemma3.WINDOW, optional=False), bases=(1e6, 1e4)),
        FeedForward(),
        dense_modules,
    ],
    activation=TANH_GELU,
    centred_norms=True,
    frame=Headless(),
    traits=ONLY_EMBEDS,
    tiny={**gemma3.GEMMA3.tiny, "use_bidirectional_attention": True},
)


@Rule
def wide_and_narrow_heads(net: Network) -> None:
    """Unlike Gemma 4's, all of a head rotates, and the config gives one side of the window."""
    config = net.config
    layers = net.once(gemma4.Layers.read)
    net.keys |= layers.heads[-1].metadata
    for kind, base, suffix in (FULL, 1e6, ""), (SLIDING, 1e4, "_swa"):
        size = layers.heads[layers.full.index(kind == FULL)].size
        rope = read_rope(
            config, size, {}, parameters=ropes_by_kind(config).section(kind).with_defaults(rope_theta=base)
        )
        net.keys |= {f"rope.freq_base{suffix}": rope.base, f"rope.dimension_count{suffix}": size}
    gemma4.sizes_by_layer.state(net)
    net.keys["attention.sliding_window"] = 2 * config.integer("sliding_window")


@Rule
def projections(net: Network) -> None:
    """From the embeddings to each layer's own input, and from the last layer to the vector."""
    size, width = net.config.integer("hidden_size_per_layer_input"), net.config.integer("embedding_dim")
    scope = net.body.scope("ple")
    net.slots |= linear(scope, "per_layer_model_projection", "per_layer_model_proj", net.layers * size, net.width)
    net.slots |= net.norms(scope, size, per_layer_proj_norm="per_layer_projection_norm")
    net.slots |= linear(net.body, "embedding_projection", "output", width, net.width)
    net.keys["embedding_length_out"] = width


@Tensors
def own_input(net: Network, layer: Scope, index: int) -> Slots:
    return OwnInputs().slots(net, layer.scope("ple_block"), index)


def layer_types(config: Settings) -> list[str]:
    period = config.integer("sliding_window_pattern", 6)
    return full_where(lambda index, count: (index + 1) % period == 0 or index + 1 == count)(config)


def heads_of_full_layers(config: Settings) -> dict[str, object]:
    heads = {
        "head_dim": config.integer("global_head_dim", 512),
        "num_key_value_heads": config.integer("num_global_key_value_heads", 1),
    }
    kinds = [*config.list_of("layer_types", str)[:-1], FULL]
    return {str(index): heads for index, kind in enumerate(kinds) if kind == FULL}


DEFAULTS_OF_2 = gemma3.DEFAULTS | {
    "vocab_size": 262144,
    "hidden_size": 512,
    "intermediate_size": 2048,
    "num_hidden_layers": 24,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 262144,
    "sliding_window": 512,
    "hidden_size_per_layer_input": 512,
    "embedding_dim": 768,
    "layer_types": layer_types,
    "per_layer_config": heads_of_full_layers,
}
EMBEDDING_GEMMA2 = Decoder(
    "EmbeddingGemma 2",
    "gemma-embedding2",
    ["EmbeddingGemma2Model", "EmbeddingGemma2TextModel"],
    ["embedding_gemma2", "embedding_gemma2_text"],
    defaults=DEFAULTS_OF_2,
    parts=[
        BOTH_WAYS,
        Fixed(attention_bias=False, attention_k_eq_v=False, num_kv_shared_layers=0),
        wide_and_narrow_heads,
        projections,
        SANDWICH_NORMS,
        gemma4.attention_and_dense_block,
        own_input,
        Tensor("layer_output_scale.weight", "layer_scalar", [1]),
    ],
    activation=TANH_GELU,
    inner_width=None,
    frame=Headless(),
    towers=[Tower("vision", gemma4.VISION_MODULES), Tower("audio", gemma4.AUDIO_MODULES)],
    tokenizer=gemma4.tokenizer,
    traits=ONLY_EMBEDS,
    tiny=TINY | {"num_hidden_layers": 2, "global_head_dim": 128, "hidden_size_per_layer_input": 256},
)

FAMILIES = [EMBEDDING_GEMMA, EMBEDDING_GEMMA2]
