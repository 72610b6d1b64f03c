"""DeepSeek V3.2 and GLM-5: DeepSeek V3, in which an indexer picks the tokens that a layer attends to."""

from dataclasses import replace

import numpy as np

from gguf_tools.architectures.decoder import TINY_LATENT, Decoder
from gguf_tools.architectures.families.deepseek import DEFAULTS, GLM_DEFAULTS
from gguf_tools.architectures.parts.dense_layers import dense_as_listed
from gguf_tools.architectures.parts.general import PRE_NORMS, Fixed
from gguf_tools.architectures.parts.indexer import TINY_INDEXER, Indexer, listed_owners
from gguf_tools.architectures.parts.latent_attention import LATENT_ROTARY, ROTATED, LatentAttention
from gguf_tools.architectures.parts.mtp import one_more_layer, without_mtp
from gguf_tools.architectures.parts.part import Group, Network, Rule
from gguf_tools.architectures.parts.rope import Rotary
from gguf_tools.architectures.parts.routing import SIGMOID_MIXTURE
from gguf_tools.architectures.parts.windows import USABLE_CONTEXT
from gguf_tools.model import Model, Need, Traits

INDEXER_DEFAULTS = {"index_head_dim": 128, "index_n_heads": 64, "index_topk": 2048}
GLM5_DEFAULTS = {
    "first_k_dense_replace": 3,
    "index_n_heads": 32,
    "num_experts_per_tok": 8,
    "q_lora_rank": 2048,
    "routed_scaling_factor": 2.5,
}


def needs_its_indexers(model: Model) -> bool:
    """Older builds want one in every layer, and then attend to all tokens."""
    owners = model.value("attention.indexer.types")
    return (owners is not None and not np.all(owners)) or model.count("attention.indexer.top_k") < USABLE_CONTEXT


@Rule
def dense_on_older_builds(net: Network) -> None:
    picked = net.config.integer("index_topk", most=1 << 30)
    if USABLE_CONTEXT <= picked < net.context and all(net.once(listed_owners)):
        net.source.warn(
            f"Beyond {picked:,} tokens, only the builds of --target latest follow the source. Older ones ignore its "
            "indexer, and attend to every token."
        )


ATTENTION = Group([Fixed(mlp_bias=False, rope_interleave=True), PRE_NORMS, LatentAttention()])
MIXTURE = Group([dense_as_listed, SIGMOID_MIXTURE])
RUN_INDEXERS = Need("glm-dsa-indexers", "indexers that are shared or pick few tokens", needs_its_indexers)

DEEPSEEK_V32 = Decoder(
    "DeepSeek V3.2",
    "deepseek32",
    ["DeepseekV32ForCausalLM"],
    ["deepseek_v32"],
    defaults=DEFAULTS | INDEXER_DEFAULTS | {"max_position_embeddings": 163840},
    parts=[
        Fixed(indexer_rope_interleave=False, index_topk_freq=1, index_topk_pattern=None),
        ATTENTION,
        LATENT_ROTARY,
        Indexer(),
        MIXTURE,
    ],
    inner_width=None,
    mtp=one_more_layer,
    traits=Traits(fallbacks=[without_mtp]),
    tiny=TINY_LATENT | TINY_INDEXER | {"num_nextn_predict_layers": 1},
)
GLM5 = DEEPSEEK_V32.variant(
    "GLM-5",
    ["GlmMoeDsaForCausalLM"],
    ["glm_moe_dsa"],
    architecture="glm-dsa",
    defaults=DEFAULTS | GLM_DEFAULTS | INDEXER_DEFAULTS | GLM5_DEFAULTS,
    parts=[
        Fixed(indexer_rope_interleave=True),
        ATTENTION,
        Rotary({}, size=ROTATED),
        Indexer(listed_owners),
        dense_on_older_builds,
        MIXTURE,
    ],
    traits=Traits(fallbacks=[without_mtp], needs=[RUN_INDEXERS]),
    tiny={**DEEPSEEK_V32.tiny, "index_topk": 2048},
)
# The same family, whose layers share indexers. Fewer builds run it, so it is probed by itself.
GLM52 = replace(GLM5, name="GLM-5.2", tiny=TINY_LATENT | TINY_INDEXER | {"indexer_types": ["full", "shared"]})

FAMILIES = [DEEPSEEK_V32, GLM52, GLM5]
