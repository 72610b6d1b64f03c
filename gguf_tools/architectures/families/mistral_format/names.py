"""From the tensor names of Mistral's own format to those of transformers."""

ENDS = {
    "tok_embeddings": "model.embed_tokens",
    "layers": "model.layers",
    "lerope": "model.rotary_emb",
    "norm": "model.norm",
    "output": "lm_head",
}
MODULES = {
    "attention": "self_attn",
    "attention_norm": "input_layernorm",
    "ffn_norm": "post_attention_layernorm",
    "feed_forward": "mlp",
    **{name: f"mlp.{name}" for name in ("gate", "experts", "shared_experts")},
}
SOFTMAX_SCALING = {"ssmax_scaling": "softmax_scaling", "s": "scale", "b": "bias"}
LEAVES = {
    **{f"w{letter}": f"{letter}_proj" for letter in "qkvo"},
    **{"w1": "gate_proj", "w2": "down_proj", "w3": "up_proj"},
    **{"wq_a": "q_a_proj", "wq_b": "q_b_proj", "wkv_a_with_mqa": "kv_a_proj_with_mqa", "wkv_b": "kv_b_proj"},
    **{"q_a_norm": "q_a_layernorm", "kv_a_norm": "kv_a_layernorm"},
    **SOFTMAX_SCALING,
}
VISION_MODULES = "vision_encoder", "vision_language_adapter", "patch_merger", "pre_mm_projector_norm"


def usual_name(name: str) -> str:
    first, *steps = name.removeprefix("mm_whisper_embeddings.").split(".")
    if first not in ENDS:
        return name
    if first == "layers" and len(steps) > 1:
        leaves = SOFTMAX_SCALING if "indexer" in steps else LEAVES  # an indexer's projections keep their names
        steps = [steps[0], MODULES.get(steps[1], steps[1]), *(leaves.get(step, step) for step in steps[2:])]
    return ".".join([ENDS[first], *steps])
