"""GLM-4V's tower: Qwen2.5-VL's without windows, with learned positions, and merged by a convolution."""

from gguf_tools.architectures.encoder import Encoder, Sense
from gguf_tools.architectures.families.qwen_tower import BLOCK_NORMS, BODIES, SPELLINGS, START
from gguf_tools.architectures.parts.part import linear, norm
from gguf_tools.architectures.parts.pictures import Patches, Positions
from gguf_tools.architectures.parts.tower_steps import Attention, Blocks, FeedForward, Norms, perceptron
from gguf_tools.architectures.scope import Slots


def merger(sense: Sense, inner_key: str = "intermediate_size") -> Slots:
    stored, width, inner = sense.body.scope("merger"), sense.text.width, sense.config.integer(inner_key)
    yield "mm.patch_merger.weight", sense.body.take("downsample.weight", width, sense.width, 2, 2)
    yield "mm.patch_merger.bias", sense.body.take("downsample.bias", width)
    yield from linear(stored, "proj", "mm.model.fc", width, width)
    yield from norm(stored, "post_projection_norm", "mm.post_norm", width, bias=True)
    yield from linear(stored, "gate_proj", "mm.gate", inner, width)
    yield from perceptron(stored, {"mm.up": "up_proj", "mm.down": "down_proj"}, width, inner, width, bias=False)


GLM4_VISION = Encoder(
    "glm4v",
    BODIES,
    spellings={**SPELLINGS, "layer_norm_eps": "rms_norm_eps"},
    defaults={
        **{"num_hidden_layers": 24, "hidden_size": 1536, "intermediate_size": 13696, "num_attention_heads": 12},
        **{"image_size": 336, "patch_size": 14, "hidden_act": "silu", "layer_norm_eps": 1e-5},
    },
    steps=[
        *START,
        Patches("patch_embed.proj", frames=2),
        Positions("embeddings.position_embedding.weight"),
        Norms({"v.norm_embd": "post_conv_layernorm", "v.post_ln": "post_layernorm"}, bias=False),
        Blocks(
            "blocks",
            [
                Norms(BLOCK_NORMS, bias=False),
                Attention(
                    "attn.qkv",
                    "attn.proj",
                    bias=lambda sense: sense.config.flag("attention_bias", False),
                    output_bias=False,
                    stays_fused=True,
                ),
                # The config's intermediate_size is the merger's.
                FeedForward("mlp.up_proj", "mlp.down_proj", "mlp.gate_proj", False, lambda sense: sense.text.width),
            ],
        ),
        merger,
    ],
)
