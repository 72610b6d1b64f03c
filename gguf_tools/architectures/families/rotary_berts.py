"""NomicBERT and Jina's third embedder: BERT's layers, with rotated positions."""

from dataclasses import replace

from gguf_tools.architectures.decoder import GELU, LAYER_NORM_EPSILON, Decoder
from gguf_tools.architectures.families.bert import DEFAULTS, TINY, BertFrame
from gguf_tools.architectures.parts.attention import Attention, Modules
from gguf_tools.architectures.parts.bidirectional import BOTH_WAYS, ONLY_EMBEDS, LayerNorms
from gguf_tools.architectures.parts.feed_forward import FeedForward
from gguf_tools.architectures.parts.general import Fixed, Renamed
from gguf_tools.architectures.parts.part import Part
from gguf_tools.architectures.parts.rope import Rotary

PLACES = "encoder.layers", "layers"


def layers(module: str, bias: bool, published: FeedForward, saved: FeedForward) -> Part:
    """Under the publisher's names, or those that they have in transformers."""
    attention = Attention(bias=bias, output_bias=bias, divides=True)
    return Renamed(
        [
            replace(attention, fused="Wqkv", module=module, names=Modules(output="out_proj")),
            LayerNorms(attn_output_norm="norm1", layer_output_norm="norm2"),
            published,
        ],
        "post_mlp_layernorm.weight",
        [
            attention,
            LayerNorms(attn_output_norm="post_attention_layernorm", layer_output_norm="post_mlp_layernorm"),
            saved,
        ],
    )


NOMIC_BERT = Decoder(
    "NomicBERT",
    "nomic-bert",
    ["NomicBertModel", "NomicBertForMaskedLM", "NomicBertForPreTraining"],
    ["nomic_bert"],
    spellings={
        "hidden_act": "activation_function",
        "hidden_size": "n_embd",
        "intermediate_size": "n_inner",
        "layer_norm_eps": "layer_norm_epsilon",
        "max_position_embeddings": "max_trained_positions",  # the publisher's code scales its rope beyond them
        "num_attention_heads": "n_head",
        "num_hidden_layers": "n_layer",
        "rope_theta": "rotary_emb_base",
    },
    defaults=DEFAULTS | {"max_position_embeddings": 2048, "rope_theta": 1e3},
    parts=[
        BOTH_WAYS,
        Fixed(causal=False, prenorm=False, parallel_block=False, use_rms_norm=False),
        Fixed(moe_every_n_layers=0, qkv_proj_bias=False, mlp_fc1_bias=False, mlp_fc2_bias=False),
        Fixed(rotary_emb_fraction=1, rotary_emb_interleaved=False, rotary_emb_scale_base=None),
        Rotary(),
        layers("attn", False, FeedForward(names={"gate": "fc12", "up": "fc11", "down": "fc2"}), FeedForward()),
    ],
    activation=Fixed(hidden_act=("swiglu", "silu", "swish")),
    epsilon=LAYER_NORM_EPSILON,
    frame=BertFrame(["", "nomic_bert", "bert"], layers=PLACES, heads=["cls"], positions=""),
    traits=ONLY_EMBEDS,
    tiny=TINY,
)
JINA_BLOCK = FeedForward(bias=True, names={"up": "fc1", "down": "fc2"})
JINA_V3 = Decoder(
    "Jina Embeddings v3",
    "jina-bert-v3",
    ["JinaEmbeddingsV3Model", "JinaEmbeddingsV3ForMaskedLM"],
    ["jina_embeddings_v3"],
    defaults={"layer_norm_eps": 1e-5, "max_position_embeddings": 8194, "rope_theta": 2e4, "type_vocab_size": 1},
    parts=[BOTH_WAYS, Rotary(), layers("mixer", True, JINA_BLOCK, JINA_BLOCK)],
    activation=GELU,
    epsilon=LAYER_NORM_EPSILON,
    frame=BertFrame(["", "roberta"], layers=PLACES, heads=["lm_head"], positions=""),
    traits=ONLY_EMBEDS,
    tiny=TINY,
)

FAMILIES = [NOMIC_BERT, JINA_V3]
