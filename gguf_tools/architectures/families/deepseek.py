"""DeepSeek V3 and Kimi K2, whose attention goes through a small latent vector, and Kimi K2.5's wrapper."""

from gguf_tools.architectures.decoder import TINY_SIGMOID, Decoder, Frame
from gguf_tools.architectures.parts.experts import SIGMOID_MIXTURE
from gguf_tools.architectures.parts.general import PRE_NORMS, Fixed
from gguf_tools.architectures.parts.latent_attention import LATENT_ROTARY, LatentAttention, LatentHeads
from gguf_tools.architectures.parts.mtp import one_more_layer, without_mtp
from gguf_tools.architectures.parts.part import Network, Rule
from gguf_tools.architectures.parts.towers import Tower
from gguf_tools.model import Traits

DEFAULTS = {
    "first_k_dense_replace": 3,
    "kv_lora_rank": 512,
    "max_position_embeddings": 4096,
    "n_group": 8,
    "n_shared_experts": 1,
    "norm_topk_prob": True,
    "num_experts_per_tok": 8,
    "q_lora_rank": 1536,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "rms_norm_eps": 1e-6,
    "rope_theta": 1e4,
    "routed_scaling_factor": 2.5,
    "topk_group": 4,
    "v_head_dim": 128,
}


@Rule
def not_taken_for_lite(net: Network) -> None:
    is_taken = net.layers in (26, 27) or (net.layers, net.vocabulary) == (48, 128256)
    if is_taken and LatentHeads.read(net.config).query_rank:
        raise net.config.unsupported("q_lora_rank", f"llama.cpp takes a model of {net.layers} layers to have none")


TINY_LATENT = TINY_SIGMOID | {"kv_lora_rank": 256, "qk_nope_head_dim": 64, "v_head_dim": 64}

DEEPSEEK_V3 = Decoder(
    "DeepSeek V3 and Kimi K2",
    "deepseek2",
    ["DeepseekV3ForCausalLM"],
    ["deepseek_v3", "kimi_k2"],
    defaults=DEFAULTS,
    parts=[Fixed(index_topk=None), not_taken_for_lite, PRE_NORMS, LatentAttention(), LATENT_ROTARY, SIGMOID_MIXTURE],
    inner_width=None,
    # When it saves Kimi K2.5, transformers 5 gives the layers the name of the vision tower's.
    frame=Frame(layers=["layers", "blocks"]),
    mtp=one_more_layer,
    traits=Traits(fallbacks=[without_mtp]),
    tiny=TINY_LATENT | {"q_lora_rank": 256, "num_nextn_predict_layers": 1},
)
KIMI_K25 = DEEPSEEK_V3.variant(
    "Kimi K2.5",
    ["KimiK25ForConditionalGeneration", "Kimi_K25ForConditionalGeneration"],
    ["kimi_k25"],
    parts=[Fixed(model_type=("kimi_k2", "deepseek_v3")), *DEEPSEEK_V3.parts],
    towers=[Tower("vision", ["vision_tower", "mm_projector"])],
    tiny={"text_config": TINY_LATENT | {"q_lora_rank": None}},
)

FAMILIES = [DEEPSEEK_V3, KIMI_K25]
