"""SigLIP, the vision tower of several families."""

from gguf_tools.architectures.encoder import Sense, Step
from gguf_tools.architectures.parts.pictures import Patches, Positions, picture
from gguf_tools.architectures.parts.tower_steps import Attention, Blocks, BlockStep, FeedForward, Norms, activation

SIGLIP_DEFAULTS = {
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "image_size": 224,
    "patch_size": 16,
    "hidden_act": "gelu_pytorch_tanh",
    "layer_norm_eps": 1e-6,
}
SIGLIP_BODIES = "vision_tower.vision_model", "vision_tower", "vision_model"
BLOCK_NORMS = Norms({"ln1": "layer_norm1", "ln2": "layer_norm2"})
ATTENTION = Attention(("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"), "self_attn.out_proj")
FEED_FORWARD = FeedForward("mlp.fc1", "mlp.fc2")
BLOCK: list[BlockStep] = [BLOCK_NORMS, ATTENTION, FEED_FORWARD]


def without_head(sense: Sense) -> None:
    sense.body.drop("head.", "the tower's pooling head, whose result the language model does not get")


def siglip(*, patches_are_a_matrix: bool = False) -> list[Step]:
    return [
        picture,
        activation,
        Patches("embeddings.patch_embedding", is_matrix=patches_are_a_matrix),
        Positions("embeddings.position_embedding.weight"),
        Blocks("encoder.layers", BLOCK),
        Norms({"v.post_ln": "post_layernorm"}),
        without_head,
    ]
