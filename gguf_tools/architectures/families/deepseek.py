"""DeepSeek V2 and V3, whose attention goes through a small latent vector, and the models that run as they do."""

from gguf_tools.architectures.decoder import TINY_LATENT, Decoder, Frame
from gguf_tools.architectures.families.kimi_tower import KIMI_VISION
from gguf_tools.architectures.parts.dense_layers import dense_as_listed
from gguf_tools.architectures.parts.feed_forward import INNER_WIDTH, FeedForward
from gguf_tools.architectures.parts.general import PRE_NORMS, Fixed, Keys
from gguf_tools.architectures.parts.latent_attention import FIRST_LATENT_ROTARY, LatentAttention, LatentHeads
from gguf_tools.architectures.parts.mtp import one_more_layer, without_mtp
from gguf_tools.architectures.parts.part import Group, Network, Rule, integer
from gguf_tools.architectures.parts.routing import SIGMOID_MIXTURE, SOFTMAX_GATING, mixture_routed_by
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
V2_DEFAULTS = {
    "first_k_dense_replace": 0,
    "max_position_embeddings": 2048,
    "n_group": None,
    "n_shared_experts": 2,
    "norm_topk_prob": False,
    "num_experts_per_tok": None,
    "routed_scaling_factor": 1.0,
    "topk_group": None,
}
GLM_DEFAULTS = {
    "first_k_dense_replace": 1,
    "max_position_embeddings": 202752,
    "n_group": 1,
    "num_experts_per_tok": 4,
    "q_lora_rank": 768,
    "qk_nope_head_dim": 192,
    "rms_norm_eps": 1e-5,
    "routed_scaling_factor": 1.8,
    "topk_group": 1,
    "v_head_dim": 256,
}


@Rule
def not_taken_for_lite(net: Network) -> None:
    is_taken = net.layers in (26, 27) or (net.layers, net.vocabulary) == (48, 128256)
    if is_taken and LatentHeads.read(net.config).query_rank:
        raise net.config.unsupported("q_lora_rank", f"llama.cpp takes a model of {net.layers} layers to have none")


@Rule
def no_expert_groups(net: Network) -> None:
    config, groups = net.config, net.config.integer("n_group", 1)
    config.expect("topk_method", "greedy", "group_limited_greedy")
    if config.text("topk_method", "greedy") != "greedy" and config.integer("topk_group", groups) < groups:
        why = "llama.cpp ranks groups of experts by their two best scores, and this model by the best one"
        way_out = f"To pick among all experts, which changes its output, pass --set {config.path}topk_method=greedy."
        raise config.unsupported("topk_method", why, way_out)


ATTENTION = Group([Fixed(index_topk=None), not_taken_for_lite, PRE_NORMS, LatentAttention(), FIRST_LATENT_ROTARY])
# llama.cpp wants to hear of experts even where no layer has any.
NO_EXPERTS = Keys(
    {
        "leading_dense_block_count": integer("num_hidden_layers"),
        "expert_feed_forward_length": INNER_WIDTH,
        "expert_shared_count": 0,
    }
)

DEEPSEEK_V3 = Decoder(
    "DeepSeek V3 and Kimi K2",
    "deepseek2",
    ["DeepseekV3ForCausalLM"],
    ["deepseek_v3", "kimi_k2"],
    defaults=DEFAULTS,
    parts=[ATTENTION, SIGMOID_MIXTURE],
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
    towers=[Tower("vision", ["vision_tower", "mm_projector"], KIMI_VISION)],
    tiny={"text_config": TINY_LATENT | {"q_lora_rank": None}},
)
KIMI_VL = KIMI_K25.variant(
    "Kimi-VL",
    ["KimiVLForConditionalGeneration"],
    ["kimi_vl"],
    towers=[Tower("vision", ["vision_tower", "multi_modal_projector"])],
)
DEEPSEEK_V2 = DEEPSEEK_V3.variant(
    "DeepSeek V2",
    ["DeepseekV2ForCausalLM"],
    ["deepseek_v2"],
    defaults=DEFAULTS | V2_DEFAULTS,
    parts=[
        # Runtimes disagree on whether normalized weights are scaled too.
        Fixed(mlp_bias=False, rope_interleave=True, scoring_func="softmax", norm_topk_prob=False),
        ATTENTION,
        mixture_routed_by(SOFTMAX_GATING, no_expert_groups),
    ],
    mtp=None,
    tiny=TINY_LATENT | {"q_lora_rank": None},
)
GLM4_MOE_LITE = DEEPSEEK_V3.variant(
    "GLM-4.7-Flash",
    ["Glm4MoeLiteForCausalLM"],
    ["glm4_moe_lite"],
    defaults=DEFAULTS | GLM_DEFAULTS,
    parts=[ATTENTION, dense_as_listed, SIGMOID_MIXTURE],
)
YOUTU = DEEPSEEK_V3.variant(
    "Youtu",
    ["YoutuForCausalLM"],
    ["youtu"],
    defaults=DEFAULTS | {"max_position_embeddings": 131072, "tie_word_embeddings": True},
    parts=[ATTENTION, FeedForward(), NO_EXPERTS],
    mtp=None,
    tiny=TINY_LATENT | {"q_lora_rank": 256, "num_hidden_layers": 1},
)

FAMILIES = [DEEPSEEK_V2, DEEPSEEK_V3, KIMI_K25, KIMI_VL, GLM4_MOE_LITE, YOUTU]
