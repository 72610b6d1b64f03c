"""GPT-2 and the first StarCoder, which learn an embedding of each position."""

from gguf_tools.architectures.decoder import (
    GELU,
    LAYER_NORM_EPSILON,
    TINY_UNGROUPED,
    Decoder,
    Frame,
    four_times_the_width,
)
from gguf_tools.architectures.parts.attention import Attention, Heads, Modules
from gguf_tools.architectures.parts.feed_forward import INNER_WIDTH, FeedForward
from gguf_tools.architectures.parts.fused_attention import FusedAttention, StoredMasks
from gguf_tools.architectures.parts.general import Fixed, Norms
from gguf_tools.architectures.parts.part import Group, Network, Rule, Tensors
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.model import Traits
from gguf_tools.storage import Settings
from gguf_tools.weights import Weight, concatenate

SPELLINGS = {
    "hidden_act": "activation_function",
    "hidden_size": "n_embd",
    "intermediate_size": "n_inner",
    "layer_norm_eps": "layer_norm_epsilon",
    "max_position_embeddings": "n_positions",
    "num_attention_heads": "n_head",
    "num_hidden_layers": "n_layer",
}
DEFAULTS = {
    "intermediate_size": four_times_the_width,
    "layer_norm_eps": 1e-5,
    "max_position_embeddings": 1024,
    "tie_word_embeddings": True,
    "vocab_size": 50257,
}
COMMON = Group([Fixed(add_cross_attention=False), StoredMasks("attn"), Norms(attn_norm="ln_1", ffn_norm="ln_2")])


@Tensors
def transposed_projections(net: Network, layer: Scope, index: int) -> Slots:
    """GPT-2 stores a row for each input."""
    heads, inner = Heads.read(net.config), INNER_WIDTH(net.config)
    for slot, module, inputs, outputs in (
        ("attn_qkv", "attn.c_attn", net.width, heads.width + 2 * heads.kv_width),
        ("attn_output", "attn.c_proj", net.width, net.width),
        ("ffn_up", "mlp.c_fc", net.width, inner),
        ("ffn_down", "mlp.c_proj", inner, net.width),
    ):
        weight, bias = layer.take(f"{module}.weight", inputs, outputs), layer.take(f"{module}.bias", outputs)
        for part, each in ("weight", weight.transpose()), ("bias", bias):
            yield f"{slot}.{part}", _with_scaled_queries(net, each, index) if slot == "attn_qkv" else each


def _with_scaled_queries(net: Network, fused: Weight, index: int) -> Weight:
    """llama.cpp divides the scores by the root of the head size. The queries make up any difference."""
    gain = 1 if net.config.flag("scale_attn_weights", True) else Heads.read(net.config).size ** 0.5
    if net.config.flag("scale_attn_by_inverse_layer_idx", False):
        gain /= index + 1
    queries, rest = fused.split(net.width, fused.shape[0] - net.width)
    return fused if gain == 1 else concatenate([queries.times(gain), rest])


def bigcode_kv_heads(config: Settings) -> int:
    return 1 if config.flag("multi_query", True) else config.integer("num_attention_heads")


GPT2 = Decoder(
    "GPT-2",
    "gpt2",
    ["GPT2LMHeadModel"],
    ["gpt2"],
    spellings=SPELLINGS,
    defaults=DEFAULTS,
    parts=[COMMON, Rule(Attention(bias=True, divides=True).state), transposed_projections],
    activation=GELU,
    epsilon=LAYER_NORM_EPSILON,
    norm_bias=True,
    frame=Frame(["transformer", ""], ["wte"], ["h"], norm="ln_f", positions="wpe"),
    traits=Traits(turned_modules=("c_attn", "c_proj", "c_fc")),
    tiny=TINY_UNGROUPED | {"max_position_embeddings": 512},
)
STARCODER = GPT2.variant(
    "StarCoder",
    ["GPTBigCodeForCausalLM"],
    ["gpt_bigcode"],
    architecture="starcoder",
    traits=Traits(),
    defaults=DEFAULTS | {"num_key_value_heads": bigcode_kv_heads},
    parts=[
        COMMON,
        Fixed(scale_attn_weights=True),
        FusedAttention(
            bias=True, output_bias=True, divides=True, fused="c_attn", module="attn", names=Modules(output="c_proj")
        ),
        FeedForward(bias=True, names={"up": "c_fc", "down": "c_proj"}),
    ],
    tiny={**GPT2.tiny, "num_key_value_heads": 1},
)

FAMILIES = [GPT2, STARCODER]
