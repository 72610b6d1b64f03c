import numpy as np
import pytest

import gguf_tools
from tests.support.files import DTYPES, edit_tensors, gguf_tensors, nvfp4_values
from tests.support.models import build_model, reference_logits
from tests.support.runtimes import PASSING_NMSE, logit_nmse, promised
from tests.support.variants import (
    assert_exact,
    assert_refused,
    cases,
    yarn,
)

SHAPE = {
    "num_hidden_layers": 4,
    "head_dim": 16,
    "intermediate_size": 32,
    "intermediate_size_mlp": 96,
    "num_local_experts": 4,
}
SCOUT_ROPE = yarn(rope_type="llama3", low_freq_factor=1.0, high_freq_factor=1.0, original_max_position_embeddings=32)


@cases(
    scout={"rope_parameters": SCOUT_ROPE},
    maverick={"num_local_experts": 128, "use_qk_norm": False, "interleave_moe_layer_step": 2},
    two_experts_each={"num_experts_per_tok": 2, "tie_word_embeddings": True},
    yarn={"rope_parameters": yarn()},
)
def test_llama4(settings, tmp_path, out):
    assert_exact(build_model(tmp_path, "llama4_text", **SHAPE | settings), tmp_path, out)


def test_experts_stored_one_by_one(tmp_path, out):
    model = build_model(tmp_path, "llama4_text", **SHAPE)
    with edit_tensors(tmp_path) as tensors:
        for scope in [name.removesuffix("gate_up_proj") for name in tensors if name.endswith("gate_up_proj")]:
            gate, up = np.split(tensors.pop(f"{scope}gate_up_proj"), 2, axis=-1)
            for role, stack in {"gate": gate, "up": up, "down": tensors.pop(f"{scope}down_proj")}.items():
                tensors |= {f"{scope}{index}.{role}_proj.weight": expert.T for index, expert in enumerate(stack)}
    assert_exact(model, tmp_path, out)


@pytest.mark.parametrize(("target", "kind"), [("latest", "NVFP4"), ("b9222", "Q8_0")])
def test_fused_nvfp4_experts_as_modelopt_stores_them(target, kind, tmp_path, out):
    model = build_model(tmp_path, "llama4_text", **SHAPE | {"intermediate_size": 128})
    random = np.random.default_rng(0)
    with edit_tensors(tmp_path) as tensors:
        for name, parameter in model.named_parameters():
            if ".experts." in name:
                count, inputs, outputs = parameter.shape
                codes = random.integers(256, size=(count, outputs, inputs // 2), dtype=np.uint8)
                scales = random.uniform(1, 8, (count, outputs, inputs // 16)).astype(DTYPES["F8_E4M3"])
                tensors[name], tensors[f"{name}_weight_scale"] = codes.mT, scales.mT
                tensors[f"{name}_weight_scale_2"] = np.array(0.005, np.float32)
                parameter.detach().numpy()[:] = nvfp4_values(codes, scales).mT * 0.005
    gguf_tools.convert(tmp_path, out, target=target, sync=False)
    assert gguf_tensors(out)["blk.0.ffn_up_exps.weight"].tensor_type.name == kind
    ids, reference = reference_logits(model, 8)
    for runtime in promised(target):
        assert logit_nmse(runtime.logits(out, ids), reference) <= PASSING_NMSE


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("attention_bias", True),
        ("attention_chunk_size", 16),
        ("attention_chunk_size", None),
        ("attn_scale", 0.2),
        ("attn_temperature_tuning", False),
        ("floor_scale", 16),
        ("layer_types", ["full_attention"] * 4),
        ("moe_layers", [0, 2]),
        ("no_rope_layer_interval", 2),
        ("no_rope_layers", [1, 1, 1, 1]),
        ("num_hidden_layers", 2),
        ("num_local_experts", 0),
        ("use_qk_norm", False),
    ],
)
def test_what_llama_cpp_cannot_run_is_refused(key, value):
    assert_refused("llama4", key, {key: value})
