"""Small configs of the families that mix kinds of layers, and checks that they share."""

import numpy as np

import gguf_tools
from tests.support.files import edit_json, edit_tensors, gguf_values, nvfp4_values, read_tensors
from tests.support.models import EXACT_NMSE, build_model, reference_logits
from tests.support.runtimes import logit_nmse, promised

QWEN = {
    "num_hidden_layers": 4,
    "head_dim": 32,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
}
QWEN_MOE = QWEN | {
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
    "shared_expert_intermediate_size": 48,
}
NEMOTRON = {
    "head_dim": 32,
    "mamba_num_heads": 8,
    "mamba_head_dim": 12,
    "ssm_state_size": 16,
    "n_groups": 2,
    "chunk_size": 16,
}
NEMOTRON_MOE = NEMOTRON | {
    "hybrid_override_pattern": "MEM*E",
    "n_routed_experts": 8,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
    "moe_shared_expert_intermediate_size": 48,
    "routed_scaling_factor": 2.5,
}
LEARNED_BUFFERS = "layer_scalar", "e_score_correction_bias"


def build(folder, model_type, settings, spelled=None):
    """The model that transformers loads once the saved config is `spelled` otherwise. None removes a key."""
    import transformers

    build_model(folder, model_type, **settings)
    random = np.random.default_rng(0)
    with edit_tensors(folder) as tensors:
        for name in tensors:
            if name.endswith(LEARNED_BUFFERS):
                tensors[name] += random.uniform(-0.3, 0.3, tensors[name].shape)
    with edit_json(folder) as config:
        for key, value in (spelled or {}).items():
            config.pop(key, None)
            config |= {} if value is None else {key: value}
    return transformers.AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")


def assert_right_on_every_build(model, folder, out):
    ids, reference = reference_logits(model)
    for target, runtimes in ("portable", promised("portable")[:1]), ("b9222", promised("b9222")):
        report = gguf_tools.convert(folder, out, target=target, sync=False)
        for runtime in runtimes:
            assert logit_nmse(runtime.logits(out, ids), reference) <= EXACT_NMSE, (target, runtime.name)
    return report


def stored_values(folder):
    """Each tensor of a checkpoint in F32, with its NVFP4 or block FP8 scales applied."""
    tensors = read_tensors(folder)
    values = {name: tensor.astype(np.float32) for name, tensor in tensors.items()}
    for name, scale in list(values.items()):
        module, _, role = name.rpartition(".")
        weight = f"{module}.weight"
        if role == "weight_scale_2":
            values[weight] = nvfp4_values(tensors[weight], tensors[f"{weight}_scale"]) * scale
        elif role == "weight_global_scale":
            values[weight] = nvfp4_values(tensors[f"{weight}_packed"], tensors[f"{weight}_scale"]) / scale
        elif role == "weight_scale_inv":
            values[weight] *= scale.repeat(128, 0).repeat(128, 1)
    return values


def effective_values(path):
    """Each tensor of a GGUF file, times the scale of its whole or of each expert."""
    values = gguf_values(path)
    for name, scale in list(values.items()):
        if name.endswith(".scale") and "ffn_gate_inp" not in name:
            weight = name.removesuffix("scale") + "weight"
            values[weight] = values[weight] * scale.reshape(-1, *[1] * (values[weight].ndim - 1))
    return values
