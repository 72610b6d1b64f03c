"""InternLM 2, which is Llama under other names with Q, K and V in one matrix, and InternLM 3, which is Llama."""

from gguf_tools.architectures.decoder import Decoder, Frame
from gguf_tools.architectures.families.llama import LLAMA, LLAMA_ROTARY
from gguf_tools.architectures.parts.attention import Attention, Modules
from gguf_tools.architectures.parts.feed_forward import NUMBERED_NAMES, FeedForward
from gguf_tools.architectures.parts.fused_attention import FusedAttention
from gguf_tools.architectures.parts.general import PRE_NORMS, Fixed, Norms
from gguf_tools.architectures.parts.part import flag
from gguf_tools.architectures.parts.rope import Rotary

INTERNLM2 = Decoder(
    "InternLM 2",
    "internlm2",
    ["InternLM2ForCausalLM"],
    ["internlm2"],
    defaults=LLAMA.defaults,
    parts=[
        Fixed(bias=False),
        Norms(attn_norm="attention_norm", ffn_norm="ffn_norm"),
        FusedAttention(
            pair_halves=True, divides=True, fused="wqkv", apart=True, module="attention", names=Modules(output="wo")
        ),
        Rotary(),
        FeedForward(names=NUMBERED_NAMES, module="feed_forward"),
    ],
    frame=Frame(embeddings=["tok_embeddings"], untied=True, heads=["output"]),
)
INTERNLM3 = LLAMA.variant(
    "InternLM 3",
    ["InternLM3ForCausalLM"],
    ["internlm3"],
    defaults={**LLAMA.defaults, "max_position_embeddings": 32768},
    parts=[
        PRE_NORMS,
        Attention(bias=flag("qkv_bias"), output_bias=flag("bias"), pair_halves=True),
        LLAMA_ROTARY,
        FeedForward(bias=flag("bias")),
    ],
    tiny={**INTERNLM2.tiny, "qkv_bias": True, "bias": True},
)

FAMILIES = [INTERNLM2, INTERNLM3]
