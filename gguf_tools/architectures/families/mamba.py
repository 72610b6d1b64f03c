"""Mamba, Falcon Mamba and Mamba 2: each layer is one mixer, and none attends."""

from collections.abc import Iterator
from dataclasses import replace

from gguf_tools.architectures.decoder import Decoder, Frame
from gguf_tools.architectures.parts.general import Keys, Norms
from gguf_tools.architectures.parts.mamba import Mamba
from gguf_tools.architectures.parts.mamba2 import Mamba2, Mamba2Sizes
from gguf_tools.architectures.parts.part import Network, Rule
from gguf_tools.model import Fallback, Model, Traits

SPELLINGS = {
    "mamba_conv_bias": "use_conv_bias",
    "mamba_d_conv": "conv_kernel",
    "mamba_d_state": "state_size",
    "mamba_expand": "expand",
    "mamba_proj_bias": "use_bias",
    "rms_norm_eps": "layer_norm_epsilon",
}
# Nothing limits the context, and nothing in memory grows with it.
DEFAULTS = {"max_position_embeddings": 1 << 20, "rms_norm_eps": 1e-5}
NEGLIGIBLE_EPSILON = 1e-5
HEAD_COUNT = "attention.head_count"
NO_HEAD_COUNT = "mamba2-no-head-count"


@Rule
def mixer_norms(net: Network) -> None:
    """They have no weights, and an epsilon of their own."""
    own, usual = net.config.number("mixer_rms_eps", 1e-6), net.config.number("rms_norm_eps")
    if own != usual and max(own, usual) > NEGLIGIBLE_EPSILON:
        raise net.config.unsupported("mixer_rms_eps", f"llama.cpp has one epsilon for all norms, here {usual:g}")
    if own != usual:
        net.source.warn(
            f"llama.cpp has one epsilon for all norms, so the mixers' take {usual:g} in place of {own:g}. "
            "Its logits may differ a little."
        )
    net.keys["ssm.dt_b_c_rms"] = True


def counted_heads(model: Model) -> Iterator[Fallback]:
    """Some builds take the number of the mixer's heads from the key for attention's, which others leave at zero."""
    if not model.count(HEAD_COUNT) and (heads := model.count("ssm.time_step_rank")):
        yield Fallback(NO_HEAD_COUNT, frozenset(), metadata={f"{model.architecture}.{HEAD_COUNT}": heads})


def no_head_count(model: Model) -> Model:
    return replace(model, metadata=model.metadata | {f"{model.architecture}.{HEAD_COUNT}": 0})


NORM = Norms(attn_norm="norm")
TINY = {"vocab_size": 320, "hidden_size": 256, "num_hidden_layers": 1, "tie_word_embeddings": False}

MAMBA = Decoder(
    "Mamba",
    "mamba",
    ["MambaForCausalLM", "MambaLMHeadModel"],
    ["mamba"],
    spellings=SPELLINGS | {"mamba_d_inner": "intermediate_size", "mamba_dt_rank": "time_step_rank"},
    defaults=DEFAULTS | {"tie_word_embeddings": True},
    parts=[NORM, Mamba(), Keys({HEAD_COUNT: 0, "ssm.dt_b_c_rms": False})],
    inner_width=0,
    frame=Frame(["backbone", "model.backbone", ""], ["embeddings", "embedding"], norm="norm_f"),
    tiny=TINY | {"time_step_rank": 64},
)
FALCON_MAMBA = MAMBA.variant(
    "Falcon Mamba", ["FalconMambaForCausalLM"], ["falcon_mamba"], parts=[*MAMBA.parts, mixer_norms]
)
MAMBA2 = MAMBA.variant(
    "Mamba 2",
    ["Mamba2ForCausalLM"],
    ["mamba2"],
    architecture="mamba2",
    spellings=SPELLINGS | {"mamba_n_heads": "num_heads", "mamba_d_head": "head_dim", "mamba_n_groups": "n_groups"},
    defaults=DEFAULTS | {"mamba_n_heads": 128, "mamba_d_head": 64, "mamba_d_state": 128, "mamba_n_groups": 8},
    parts=[NORM, Mamba2(doubles=True), Keys({HEAD_COUNT: lambda config: Mamba2Sizes.read(config).heads})],
    traits=Traits(fallbacks=[counted_heads], peer_layouts={NO_HEAD_COUNT: no_head_count}, peer_keys=(HEAD_COUNT,)),
    tiny=TINY | {"num_heads": 8, "n_groups": 2},
)

FAMILIES = [MAMBA, FALCON_MAMBA, MAMBA2]
