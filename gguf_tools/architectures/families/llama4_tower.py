"""Llama 4's tower: a class token, learned positions and rope, and an adapter on squares of patches."""

from gguf_tools.architectures.encoder import Encoder, Sense
from gguf_tools.architectures.parts.pictures import CHANNELS, Positions, merging_by_ratio, picture
from gguf_tools.architectures.parts.tower_steps import (
    GELU,
    Attention,
    Blocks,
    FeedForward,
    Norms,
    activation,
    fixed,
    fixed_rope,
    perceptron,
)
from gguf_tools.architectures.scope import Slots


def embeddings(sense: Sense) -> Slots:
    yield (
        "v.patch_embd.weight",
        sense.body.take("patch_embedding.linear.weight", sense.width, CHANNELS * sense.patch**2),
    )
    yield "v.class_embd", sense.body.take("class_embedding", sense.width)


def adapter(sense: Sense) -> Slots:
    config, joined = sense.config, merging_by_ratio(sense, sense.config, "pixel_shuffle_ratio")
    inner, outer = config.integer("projector_input_dim"), config.integer("projector_output_dim")
    names = {"mm.model.mlp.1": "fc1", "mm.model.mlp.2": "fc2"}
    yield from perceptron(sense.body.scope("vision_adapter.mlp"), names, joined, inner, outer, bias=False)
    stored = sense.module("multi_modal_projector")
    yield from perceptron(stored, {"mm.model.fc": "linear_1"}, outer, sense.text.width, bias=False)


LLAMA4_VISION = Encoder(
    "llama4",
    ["vision_model"],
    spellings={"layer_norm_eps": "norm_eps"},
    defaults={
        **{"num_hidden_layers": 34, "hidden_size": 768, "intermediate_size": 5632, "num_attention_heads": 16},
        **{"image_size": 448, "patch_size": 14, "hidden_act": "gelu", "layer_norm_eps": 1e-5},
        **{"projector_input_dim": 4096, "projector_output_dim": 4096},
    },
    steps=[
        fixed(hidden_act=GELU, layer_norm_eps=1e-5, vision_feature_layer=-1, vision_feature_select_strategy="default"),
        picture,
        activation,
        fixed_rope(10_000),
        embeddings,
        Positions("positional_embedding_vlm", class_token=True),
        Norms({"v.pre_ln": "layernorm_pre", "v.post_ln": "layernorm_post"}),
        Blocks(
            "model.layers",
            [
                Norms({"ln1": "input_layernorm", "ln2": "post_attention_layernorm"}),
                Attention(("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"), "self_attn.o_proj"),
                FeedForward("mlp.fc1", "mlp.fc2"),
            ],
        ),
        adapter,
    ],
)
