"""Nemotron-4 and Minitron: LayerNorm, and a squared ReLU without a gate."""

from gguf_tools.architectures.decoder import LAYER_NORM_EPSILON, SQUARED_RELU, TINY, Decoder, Frame
from gguf_tools.architectures.parts.attention import Attention
from gguf_tools.architectures.parts.feed_forward import UNGATED, FeedForward
from gguf_tools.architectures.parts.general import PRE_NORMS
from gguf_tools.architectures.parts.part import flag
from gguf_tools.architectures.parts.rope import Rotary
from gguf_tools.model import Model, Need, Traits


def has_other_head_size(model: Model) -> bool:
    width = model.count("attention.key_length") * model.count("attention.head_count")
    return width not in (0, model.count("embedding_length"))


NEMOTRON = Decoder(
    "Nemotron-4",
    "nemotron",
    ["NemotronForCausalLM"],
    ["nemotron"],
    spellings={"head_dim": ("head_dim", "kv_channels"), "layer_norm_eps": "norm_eps"},
    defaults={"layer_norm_eps": 1e-5, "max_position_embeddings": 4096, "partial_rotary_factor": 0.5, "rope_theta": 1e4},
    parts=[
        PRE_NORMS,
        Attention(bias=flag("attention_bias"), output_bias=flag("attention_bias")),
        Rotary(partial=True),
        FeedForward(bias=flag("mlp_bias"), names=UNGATED),
    ],
    activation=SQUARED_RELU,
    epsilon=LAYER_NORM_EPSILON,
    centred_norms=True,
    norm_bias=True,
    frame=Frame(untied=True),
    traits=Traits(needs=[Need("nemotron-head-size", "heads that do not add up to its width", has_other_head_size)]),
    tiny=TINY | {"attention_bias": True, "mlp_bias": True},
)
# Pruning its width left its heads as they were, which not every build loads.
MINITRON = NEMOTRON.variant("Minitron", NEMOTRON.classes, NEMOTRON.model_types, tiny={**NEMOTRON.tiny, "head_dim": 128})

FAMILIES = [MINITRON, NEMOTRON]
