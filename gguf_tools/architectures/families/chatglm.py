"""ChatGLM 2 and 3, and GLM-4 as it was first published: GLM-4's maths under Megatron-LM's names."""

from gguf_tools.architectures.decoder import TINY, Decoder, Frame
from gguf_tools.architectures.parts.attention import Modules
from gguf_tools.architectures.parts.feed_forward import FeedForward
from gguf_tools.architectures.parts.fused_attention import FusedAttention
from gguf_tools.architectures.parts.general import PRE_NORMS, Fixed
from gguf_tools.architectures.parts.part import Network, Rule, flag
from gguf_tools.architectures.parts.rope import Rotary
from gguf_tools.architectures.parts.towers import Tower
from gguf_tools.storage import Settings

BASE = 1e4
# Its rope_ratio divides the positions, where the later models' multiplies the base. Only their code says so.
CHATGLM2_32K = {"vocab_size": 65024, "rope_ratio": 16}
SHARES_HEADS = flag("multi_query_attention")


def kv_heads(config: Settings) -> int:
    return config.integer("multi_query_group_num", 1) if SHARES_HEADS(config) else config.integer("num_attention_heads")


def rope_parameters(config: Settings) -> dict[str, object]:
    ratio = config.number("rope_ratio", 1.0)
    if all(config.values.get(key) == value for key, value in CHATGLM2_32K.items()):
        return {"rope_type": "linear", "rope_theta": BASE, "factor": ratio}
    return {"rope_theta": BASE * ratio}


@Rule
def leave_out_frequencies(net: Network) -> None:
    net.body.drop("rotary_pos_emb.inv_freq", "rotary frequencies, which follow from the config")


CHATGLM = Decoder(
    "ChatGLM",
    "chatglm",
    ["ChatGLMModel", "ChatGLMForConditionalGeneration"],
    ["chatglm"],
    spellings={
        "head_dim": "kv_channels",
        "intermediate_size": "ffn_hidden_size",
        "max_position_embeddings": "seq_length",
        "num_hidden_layers": "num_layers",
        "rms_norm_eps": "layernorm_epsilon",
        "vocab_size": "padded_vocab_size",
    },
    defaults={
        "max_position_embeddings": 2048,
        "num_key_value_heads": kv_heads,
        "partial_rotary_factor": 0.5,
        "rms_norm_eps": 1e-5,
        "rope_parameters": rope_parameters,
    },
    parts=[
        Fixed(position_encoding_2d=None),  # the first ChatGLM, which has the same class
        Fixed(rmsnorm=True, post_layer_norm=True, apply_residual_connection_post_layernorm=False),
        Fixed(add_bias_linear=False, pre_seq_len=None, quantization_bit=0),
        leave_out_frequencies,
        PRE_NORMS,
        FusedAttention(
            bias=flag("add_qkv_bias"),
            divides=True,
            fused="query_key_value",
            grouped=lambda config: not SHARES_HEADS(config),
            module="self_attention",
            names=Modules(output="dense"),
        ),
        Rotary(partial=True),
        FeedForward(fused="dense_h_to_4h", names={"down": "dense_4h_to_h"}),
    ],
    frame=Frame(
        ["transformer", ""],
        ["embedding.word_embeddings"],
        ["encoder.layers"],
        "encoder.final_layernorm",
        heads=["transformer.output_layer", "output_layer"],
    ),
    towers=[Tower("vision", ["transformer.vision", "vision"], has_projector=False)],
    tiny=TINY | {"add_qkv_bias": True, "multi_query_attention": True},
)

FAMILIES = [CHATGLM]
