"""The promise: every global scale reaches the logits exactly once."""

import re

import gguf
import ml_dtypes
import numpy as np
import pytest

import gguf_tools
from tests.support.corpus import FIXTURES, LLAMA, MIXTRAL, QWEN2, QWEN3_FP8, fixture, writable_copy
from tests.support.files import (
    edit_tensors,
    gguf_data,
    gguf_metadata,
    gguf_tensors,
    gguf_values,
    nvfp4_values,
    rewrite_gguf,
)
from tests.support.runtimes import PASSING_NMSE, error_against_fixture, nmse

TYPES = gguf.GGMLQuantizationType
SLOTS = {
    **{f"{letter}_proj": f"attn_{letter}" for letter in "qkv"},
    **{f"{role}_proj": f"ffn_{role}" for role in ("gate", "up", "down")},
    **{"o_proj": "attn_output", "w1": "ffn_gate_exps", "w3": "ffn_up_exps", "w2": "ffn_down_exps"},
}
MODULE = re.compile(r"model\.layers\.(\d+)\.\w+\.(?:experts\.(\d+)\.)?(\w+)\.weight_scale_2")
WO_S = "blk.1.attn_output.scale"


@pytest.mark.parametrize("fault", ["none", "doubled", "left out"])
def test_the_logits_show_a_wrong_wo_s(fault, runtime, out):
    def spoil(_, tensors):
        if fault == "doubled":
            tensors[WO_S] = tensors[WO_S][0] ** 2, TYPES.F32
        elif fault == "left out":
            del tensors[WO_S]

    gguf_tools.convert(LLAMA, out)
    rewrite_gguf(out, spoil)
    assert (error_against_fixture(runtime, out, LLAMA) <= PASSING_NMSE) == (fault == "none")


def with_distinct_scales(source, tmp_path):
    """Returns the folder and, for each slot and expert, the true values and the input scale."""
    folder, rng, truth = writable_copy(source, tmp_path), np.random.default_rng(0), {}
    with edit_tensors(folder) as tensors:
        for match in filter(None, map(MODULE.fullmatch, tensors)):
            module = match[0].removesuffix("weight_scale_2")
            for name in match[0], f"{module}input_scale":
                tensors[name] = tensors[name] * np.float32(rng.uniform(1, 8))
            values = nvfp4_values(tensors[f"{module}weight"], tensors[f"{module}weight_scale"]) * tensors[match[0]]
            if match[3] in ("q_proj", "k_proj") and source != QWEN2:
                values = values.reshape(-1, 2, 32, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
            truth[f"blk.{match[1]}.{SLOTS[match[3]]}", int(match[2] or 0)] = values, tensors[f"{module}input_scale"]
    return folder, truth


@pytest.mark.parametrize(
    "options",
    [{}, {"target": "latest"}, {"target": "portable"}, {"target": "b8900"}, {"dequantize": True, "outtype": "f32"}],
    ids=str,
)
@pytest.mark.parametrize("source", [LLAMA, QWEN2, MIXTRAL], ids=lambda path: path.name)
def test_each_weight_gets_its_own_scale_once(source, options, tmp_path, out):
    folder, truth = with_distinct_scales(source, tmp_path)
    gguf_tools.convert(folder, out, **options)
    written, tensors = gguf_values(out), gguf_tensors(out)
    assert len(truth) >= 14
    for (slot, expert), (expected, input_scale) in truth.items():
        values, kind = (
            written[f"{slot}.weight"].reshape(-1, *expected.shape)[expert],
            tensors[f"{slot}.weight"].tensor_type,
        )
        assert (f"{slot}.scale" in written) == (f"{slot}.input_scale" in written) == (kind == TYPES.NVFP4), slot
        if kind == TYPES.NVFP4:
            np.testing.assert_array_equal(values * written[f"{slot}.scale"][expert], expected)
            assert written[f"{slot}.input_scale"][expert] == input_scale
        else:
            assert nmse(values, expected) <= {TYPES.Q6_K: 4e-5, TYPES.Q8_0: 1e-4, TYPES.F32: 1e-13}[kind], slot


def fates(report):
    return {tensor.name.removesuffix(".weight"): (tensor.type, tensor.scale) for tensor in report.tensors}


def test_only_the_slots_that_a_build_gets_wrong_are_folded():
    default = fates(gguf_tools.plan(QWEN2))
    assert default["blk.0.attn_output"] == ("NVFP4", "side tensor")
    assert default["blk.0.ffn_up"] == ("Q6_K", "folded")
    assert default["blk.0.ffn_down"] == ("Q8_0", "folded")  # 448 wide
    assert fates(gguf_tools.plan(QWEN2, target="latest"))["blk.0.ffn_up"] == ("NVFP4", "side tensor")
    doubling = fates(gguf_tools.plan(LLAMA, target="b8900"))
    assert (doubling["blk.0.attn_output"], doubling["blk.0.attn_q"]) == (("Q6_K", "folded"), ("NVFP4", "side tensor"))


def test_a_trivial_scale_is_not_written_and_needs_no_folding(tmp_path, out):
    folder = writable_copy(QWEN2, tmp_path)
    with edit_tensors(folder) as tensors:
        for name in "mlp.up_proj.weight_scale_2", "self_attn.o_proj.weight_scale_2", "self_attn.q_proj.input_scale":
            tensors[f"model.layers.0.{name}"] = np.array(1, np.float32)
    planned = fates(gguf_tools.convert(folder, out))
    assert planned["blk.0.ffn_up"] == planned["blk.0.attn_output"] == ("NVFP4", "trivial")
    assert not {"blk.0.ffn_up.scale", "blk.0.attn_output.scale", "blk.0.attn_q.input_scale"} & set(gguf_tensors(out))


def test_one_expert_with_a_trivial_scale_keeps_its_place(tmp_path, out):
    folder = writable_copy(MIXTRAL, tmp_path)
    with edit_tensors(folder) as tensors:
        tensors["model.layers.0.block_sparse_moe.experts.2.w2.weight_scale_2"] = np.array(1, np.float32)
    gguf_tools.convert(folder, out, target="latest")
    assert list(gguf_values(out)["blk.0.ffn_down_exps.scale"] == 1) == [False, False, True, False]


@pytest.mark.parametrize("name", [name for name in FIXTURES if "nvfp4" in name])
def test_portable_files_are_ordinary_and_lose_little(name, out):
    report = gguf_tools.convert(FIXTURES[name], out, target="portable", sync=False)
    assert not {"NVFP4", "F8_E4M3"} & set(report.types)
    assert report.scales["side tensor"] == 0
    assert not [tensor.name for tensor in report.tensors if tensor.name.endswith(("input_scale", "k_scale", "v_scale"))]
    assert max((tensor.error for tensor in report.tensors if tensor.type == "Q6_K"), default=0) <= 4e-5


def test_the_reported_error_is_the_real_one(tmp_path, out):
    folder, truth = with_distinct_scales(QWEN2, tmp_path)
    errors = {tensor.name: tensor.error for tensor in gguf_tools.convert(folder, out).tensors}
    written = gguf_values(out)
    for slot in "blk.1.ffn_up", "blk.1.ffn_down":
        assert errors[f"{slot}.weight"] == pytest.approx(nmse(written[f"{slot}.weight"], truth[slot, 0][0]), rel=0.02)


def test_growth_is_announced_with_the_target_that_avoids_it():
    assert any("grows" in warning and "--target latest" in warning for warning in gguf_tools.plan(QWEN2).warnings)
    assert any("--target b9222" in warning for warning in gguf_tools.plan(LLAMA, target="portable").warnings)
    assert not any("grows" in warning for warning in gguf_tools.plan(LLAMA).warnings)


@pytest.mark.parametrize(("outtype", "kind"), [("auto", "BF16"), ("f16", "F16"), ("f32", "F32"), ("q8_0", "Q8_0")])
def test_fp8_is_dequantized_to_the_outtype(outtype, kind, tmp_path, out):
    with edit_tensors(writable_copy(QWEN3_FP8, tmp_path)) as tensors:
        codes, scales = (tensors[f"model.layers.1.mlp.down_proj.{part}"] for part in ("weight", "weight_scale_inv"))
    exact = codes.astype(np.float32) * np.kron(scales, np.ones((128, 128), np.float32))
    gguf_tools.convert(QWEN3_FP8, out, outtype=outtype)
    written = gguf_data(out)
    assert written["blk.1.ffn_down.weight"] == (TYPES[kind], gguf.quantize(exact, TYPES[kind]).tobytes())
    assert written["token_embd.weight"][0] == TYPES[kind]
    assert written["blk.1.ffn_norm.weight"][0] == TYPES.F32


@pytest.mark.parametrize(("dtype", "kind"), [(np.float16, "F16"), (ml_dtypes.bfloat16, "BF16"), (np.float32, "F32")])
def test_auto_keeps_plain_types(dtype, kind, tmp_path, out):
    folder = writable_copy(LLAMA, tmp_path)
    with edit_tensors(folder) as tensors:
        head = tensors["lm_head.weight"] = tensors["lm_head.weight"].astype(dtype)
    gguf_tools.convert(folder, out)
    assert gguf_data(out)["output.weight"] == (TYPES[kind], head.tobytes())


def test_scales_of_activations_and_the_cache_are_dropped_with_a_reason():
    assert any("input scales" in reason for reason in gguf_tools.plan(fixture("llama-modelopt-fp8")).dropped)
    assert any("KV-cache" in reason for reason in gguf_tools.plan(fixture("llama-modelopt-nvfp4-kvfp8")).dropped)


def test_latest_keeps_what_only_it_can_use(out):
    report = gguf_tools.plan(fixture("qwen3_moe-modelopt-fp8"), target="latest")
    assert fates(report)["blk.0.ffn_up_exps"] == ("F8_E4M3", "side tensor")
    assert report.oldest_build == "latest"
    assert "blk.1.attn_v.v_scale" in fates(gguf_tools.plan(fixture("llama-modelopt-nvfp4-kvfp8"), target="latest"))

    for name, marked in ("qwen3-ct-nvfp4a16", 14), ("qwen3-modelopt-nvfp4", 0):
        gguf_tools.convert(fixture(name), out, target="latest")
        assert gguf_metadata(out).get("general.tensor_extra.prec_a4", []) == [False] * marked
