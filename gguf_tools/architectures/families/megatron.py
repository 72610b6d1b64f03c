"""GPT-NeoX, BLOOM and Falcon. From Megatron-LM they have their names, and their order of Q, K and V."""

from dataclasses import replace

from gguf_tools.architectures.decoder import (
    GELU,
    LAYER_NORM_EPSILON,
    TINY,
    TINY_UNGROUPED,
    Decoder,
    Frame,
    four_times_the_width,
)
from gguf_tools.architectures.parts.attention import Modules
from gguf_tools.architectures.parts.feed_forward import FeedForward
from gguf_tools.architectures.parts.fused_attention import FusedAttention, StoredMasks
from gguf_tools.architectures.parts.general import PARALLEL_NORM, PRE_NORMS, ByLayer, Fixed, Keys, Norms
from gguf_tools.architectures.parts.part import Network, flag
from gguf_tools.architectures.parts.rope import Rotary
from gguf_tools.model import Traits
from gguf_tools.storage import Settings

ATTENTION = FusedAttention(
    divides=True, fused="query_key_value", module="self_attention", names=Modules(output="dense")
)
BIASED_ATTENTION = replace(ATTENTION, bias=True, output_bias=True)
NAMES = {"up": "dense_h_to_4h", "down": "dense_4h_to_h"}
DEFAULTS = {"layer_norm_eps": 1e-5, "max_position_embeddings": 2048}


def falcon_kv_heads(config: Settings) -> int:
    """Falcon 7B has one, whatever num_kv_heads says."""
    heads = config.integer("num_attention_heads")
    if config.flag("new_decoder_architecture"):
        return config.integer(config.spelling("num_kv_heads", "n_head_kv"), heads)
    return 1 if config.flag("multi_query", True) else heads


def falcon_norms(net: Network, index: int) -> int:
    is_new = net.config.flag("new_decoder_architecture")
    return net.config.integer("num_ln_in_parallel_attn", 2, most=2) if is_new else 1


GPT_NEOX = Decoder(
    "GPT-NeoX and Pythia",
    "gptneox",
    ["GPTNeoXForCausalLM"],
    ["gpt_neox"],
    spellings={"partial_rotary_factor": "rotary_pct", "rope_theta": "rotary_emb_base"},
    defaults=DEFAULTS | {"partial_rotary_factor": 0.25, "rope_theta": 1e4},
    parts=[
        Fixed(attention_bias=True),
        Keys({"use_parallel_residual": flag("use_parallel_residual", True)}),
        PRE_NORMS,
        StoredMasks("attention"),
        replace(BIASED_ATTENTION, module="attention"),
        Rotary(partial=True),
        FeedForward(bias=True, names=NAMES),
    ],
    activation=GELU,
    epsilon=LAYER_NORM_EPSILON,
    norm_bias=True,
    frame=Frame(["gpt_neox", ""], ["embed_in"], norm="final_layer_norm", untied=True, heads=["embed_out", "lm_head"]),
    tiny=TINY_UNGROUPED,
)
BLOOM = GPT_NEOX.variant(
    "BLOOM",
    ["BloomForCausalLM"],
    ["bloom"],
    architecture="bloom",
    spellings={
        "hidden_size": ("n_embed", "hidden_size"),
        "layer_norm_eps": "layer_norm_epsilon",
        "max_position_embeddings": "seq_length",
        "num_attention_heads": "n_head",
        "num_hidden_layers": "n_layer",
    },
    defaults=DEFAULTS | {"intermediate_size": four_times_the_width, "tie_word_embeddings": True},
    parts=[
        Fixed(apply_residual_connection_post_layernorm=False),
        PRE_NORMS,
        BIASED_ATTENTION,
        FeedForward(bias=True, names=NAMES),
    ],
    frame=Frame(["transformer", ""], ["word_embeddings"], ["h"], "ln_f", embedding_norm="word_embeddings_layernorm"),
)
FALCON = BLOOM.variant(
    "Falcon",
    ["FalconForCausalLM", "RWForCausalLM"],
    ["falcon", "RefinedWeb", "RefinedWebModel"],
    architecture="falcon",
    traits=Traits(has_own_mixes=True),
    spellings={
        "hidden_act": "activation",
        "intermediate_size": "ffn_hidden_size",
        "layer_norm_eps": "layer_norm_epsilon",
        "num_attention_heads": ("num_attention_heads", "n_head"),
        "num_hidden_layers": ("num_hidden_layers", "n_layer"),
    },
    defaults={
        **BLOOM.defaults,
        "rope_theta": 1e4,
        "new_decoder_architecture": lambda config: "n_head_kv" in config,  # as the first configs tell it
        "num_key_value_heads": falcon_kv_heads,
    },
    parts=[
        Fixed(alibi=False, bias=False, parallel_attn=True),
        ByLayer(falcon_norms, {1: [PARALLEL_NORM], 2: [Norms(attn_norm="ln_mlp", attn_norm_2="ln_attn")]}),
        ATTENTION,
        Rotary(),
        FeedForward(names=NAMES),
    ],
    frame=replace(BLOOM.frame, embedding_norm=""),
    tiny=TINY | {"new_decoder_architecture": True},
)

FAMILIES = [GPT_NEOX, BLOOM, FALCON]
