"""The cases. Each has a rank of 8 and an alpha of 20 on every projection, unless its options say otherwise."""

from dataclasses import dataclass, field

ATTENTION = ["q_proj", "k_proj", "v_proj", "o_proj"]
PROJECTIONS = [*ATTENTION, "gate_proj", "up_proj", "down_proj"]
EXPERTS = {"target_modules": ["q_proj"], "target_parameters": ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]}
DELTA_NET = ["in_proj_qkv", "in_proj_z", "in_proj_a", "in_proj_b", "out_proj"]
GPT2 = {"target_modules": ["c_attn", "c_proj", "c_fc"], "fan_in_fan_out": True}


@dataclass(frozen=True)
class Case:
    base: str
    options: dict = field(default_factory=dict)
    why_no_file: str = ""  # words of the refusal, where only a merge can hold it
    why_no_merge: str = ""
    encoding: str | None = None
    added_tokens: int = 0
    experts_apart: bool = False  # as PEFT saved them while each expert was a module


def on(*modules, **options):
    return {"target_modules": list(modules), **options}


CASES = {
    "plain": Case("llama"),
    "rslora and patterns": Case(
        "llama",
        {"use_rslora": True, "rank_pattern": {"v_proj": 2}, "alpha_pattern": {r"layers\.1\.mlp\.down_proj": 64}},
    ),
    "embeddings": Case("mistral", on("embed_tokens", "lm_head")),
    "alora": Case(
        "llama", on(*ATTENTION, alora_invocation_tokens=[20, 21, 22]), why_no_merge="only after those tokens"
    ),
    "nvfp4": Case("llama", encoding="nvfp4"),
    "fp8": Case("qwen3", encoding="fp8"),
    "fused": Case("phi3", on("qkv_proj", "o_proj", "gate_up_proj", "down_proj"), encoding="nvfp4"),
    "linear attention": Case("qwen3_5", on(*PROJECTIONS, *DELTA_NET)),
    "wrapped": Case("gemma3", {"target_modules": rf".*language_model.*\.({'|'.join(PROJECTIONS)})"}),
    "experts stacked": Case("qwen3_moe", EXPERTS),
    "experts apart": Case("qwen3_moe", EXPERTS, experts_apart=True),
    "experts in nvfp4": Case("qwen3_moe", EXPERTS, encoding="nvfp4"),
    "experts renamed": Case("mixtral", EXPERTS),
    "transposed": Case("gpt2", GPT2),
    "tied head": Case("gpt2", on("c_attn", "lm_head", fan_in_fan_out=True), "tied in the base"),
    "tied embedding": Case("gpt2", on("wte"), "tied in the base"),
    "tied tokens": Case("gpt2", GPT2 | {"trainable_token_indices": list(range(16, 300))}, "trained tokens"),
    "latent attention": Case("deepseek_v3", on("q_a_proj", "q_b_proj", "kv_b_proj", "o_proj"), "ignores an adapter"),
    "dora": Case("llama", {"use_dora": True}, "DoRA"),
    "dora transposed": Case("gpt2", GPT2 | {"use_dora": True}, "DoRA"),
    "pissa": Case("llama", {"init_lora_weights": "pissa"}, "changes the base's weights", "changes the base's weights"),
    "added bias": Case("qwen2", on("q_proj", "k_proj", "v_proj", lora_bias=True), "a trained bias"),
    "trained bias": Case("qwen2", {"bias": "all"}, "a trained bias"),
    "saved modules": Case("mistral", {"modules_to_save": ["input_layernorm", "lm_head"]}, "trained whole"),
    "trained tokens": Case("mistral", {"trainable_token_indices": list(range(16, 256))}, "trained tokens"),
    "added tokens": Case("llama", {"modules_to_save": ["embed_tokens", "lm_head"]}, "trained whole", added_tokens=4),
}
