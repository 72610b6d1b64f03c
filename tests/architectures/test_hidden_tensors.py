"""What logits cannot show: the scale of a projection before a norm, MTP layers, and LongRoPE's long factors."""

import json

import numpy as np
import pytest

import gguf_tools
from gguf_tools.errors import ConversionError
from tests.support.corpus import fixture, writable_copy
from tests.support.files import edit_tensors, gguf_metadata, gguf_tensors, gguf_values, nvfp4_values, read_tensors
from tests.support.runtimes import PASSING_NMSE, PROMISES, error_against_fixture, nmse, promised

ROUNDING = 1e-4  # of Q8_0, the coarsest type here; a scale that is off by 2% is four times this

QUERY_AND_KEY = {"attn_q": "self_attn.q_proj", "attn_k": "self_attn.k_proj"}
LATENT = {"attn_q_a": "self_attn.q_a_proj", "attn_kv_a_mqa": "self_attn.kv_a_proj_with_mqa"}
BEFORE_A_NORM = {
    "deepseek_v3-hf-fp8-block": LATENT,
    "deepseek_v3-modelopt-nvfp4": LATENT,
    "glm4_moe-modelopt-nvfp4": QUERY_AND_KEY,
    "llama4-modelopt-fp8": QUERY_AND_KEY,
    "minimax_m2-hf-fp8-block": QUERY_AND_KEY,
    "olmo2-ct-nvfp4": QUERY_AND_KEY
    | {"attn_v": "self_attn.v_proj", "attn_output": "self_attn.o_proj"}
    | {"ffn_up": "mlp.up_proj", "ffn_down": "mlp.down_proj"},
    "qwen3-modelopt-nvfp4": QUERY_AND_KEY,
    "qwen3_moe-ct-nvfp4": QUERY_AND_KEY,
}
PREDICTOR = {
    "attn_norm": "input_layernorm",
    "attn_output": "self_attn.o_proj",
    "ffn_gate_inp": "mlp.gate",
    "ffn_up_shexp": "mlp.shared_experts.up_proj",
    "nextn.eh_proj": "eh_proj",
    "nextn.enorm": "enorm",
    "nextn.hnorm": "hnorm",
    "nextn.shared_head_norm": "shared_head.norm",
}
OWN_ENDS = {"nextn.embed_tokens": "embed_tokens", "nextn.shared_head_head": "shared_head.head"}
GLM, DEEPSEEK = "glm4_moe-modelopt-nvfp4", "deepseek_v3-hf-fp8-block"


def stored_values(tensors, module):
    parts = {name.rpartition(".")[2]: values for name, values in tensors.items() if f"{module}." in name}
    if "weight_packed" in parts:
        return nvfp4_values(parts["weight_packed"], parts["weight_scale"]) / parts["weight_global_scale"]
    if "weight_scale_2" in parts:
        return nvfp4_values(parts["weight"], parts["weight_scale"]) * parts["weight_scale_2"]
    values = parts["weight"].astype(np.float32)
    if "weight_scale_inv" in parts:
        return values * np.kron(parts["weight_scale_inv"], np.ones((128, 128)))[: len(values), : values.shape[1]]
    return values * parts.get("weight_scale", 1)


def assert_layer_is_as_stored(folder, out, layer, modules):
    stored, written = read_tensors(folder), gguf_values(out)
    for slot, module in modules.items():
        values = written[f"blk.{layer}.{slot}.weight"] * written.get(f"blk.{layer}.{slot}.scale", 1)
        assert nmse(values, stored_values(stored, f".layers.{layer}.{module}")) <= ROUNDING, slot


@pytest.mark.parametrize("target", PROMISES)
@pytest.mark.parametrize("name", BEFORE_A_NORM)
def test_projections_before_a_norm(name, target, out):
    # The gguf package cannot decode F8.
    gguf_tools.convert(
        fixture(name), out, target=target, dequantize=(name, target) == ("llama4-modelopt-fp8", "latest"), sync=False
    )
    for layer in range(2):
        assert_layer_is_as_stored(fixture(name), out, layer, BEFORE_A_NORM[name])


@pytest.mark.parametrize(
    ("name", "target", "modules"),
    [(GLM, "b9222", PREDICTOR | QUERY_AND_KEY), (DEEPSEEK, "latest", PREDICTOR | LATENT | OWN_ENDS)],
)
def test_the_mtp_layer_is_kept_where_the_target_loads_it(name, target, modules, out):
    report = gguf_tools.convert(fixture(name), out, target=target, sync=False)
    assert_layer_is_as_stored(fixture(name), out, 2, modules)
    assert gguf_metadata(out)[f"{report.architecture}.nextn_predict_layers"] == 1


@pytest.mark.parametrize(
    ("name", "options"), [(GLM, {"mtp": False}), (DEEPSEEK, {"mtp": False, "target": "latest"}), (DEEPSEEK, {})]
)
def test_the_mtp_layer_is_left_out_with_a_reason(name, options, out):
    report = gguf_tools.convert(fixture(name), out, sync=False, **options)
    assert not any(tensor.startswith("blk.2.") for tensor in gguf_tensors(out))
    assert any("MTP" in reason and "model.layers.2.enorm.weight" in names for reason, names in report.dropped.items())
    for runtime in promised(report.target):
        assert error_against_fixture(runtime, out, fixture(name)) <= PASSING_NMSE


@pytest.mark.parametrize("target", PROMISES)
@pytest.mark.parametrize("change", ["removed", "quantized"])
def test_an_mtp_layer_that_a_quantizer_changed(change, target, tmp_path, out):
    folder = writable_copy(fixture(GLM), tmp_path)
    with edit_tensors(folder) as tensors:
        for name in list(tensors):
            if change == "removed" and ".layers.2." in name:
                del tensors[name]
            elif change == "quantized" and ".layers.1." in name:
                tensors[name.replace(".layers.1.", ".layers.2.")] = tensors[name]
    gguf_tools.convert(folder, out, target=target, sync=False)
    if change == "quantized" and target != "portable":
        assert_layer_is_as_stored(folder, out, 2, PREDICTOR)
    for runtime in promised(target):
        assert error_against_fixture(runtime, out, folder) <= PASSING_NMSE


def test_an_ordinary_layer_never_passes_for_an_mtp_layer():
    with pytest.raises(ConversionError, match=r"layers\.1\..*has no place"):
        gguf_tools.plan(fixture("deepseek_v3-modelopt-nvfp4"), mtp=False, set={"num_hidden_layers": 1})


@pytest.mark.parametrize("name", ["phi3-modelopt-nvfp4", "phi4_multimodal-bf16"])
def test_long_factors(name, out):
    config = json.loads((fixture(name) / "config.json").read_bytes())
    gguf_tools.convert(fixture(name), out, sync=False)
    factors = (config.get("rope_scaling") or config["rope_parameters"])["long_factor"]
    np.testing.assert_allclose(gguf_values(out)["rope_factors_long.weight"], factors, rtol=1e-6)
