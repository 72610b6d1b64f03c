"""--outtype nvfp4, --tensor-type, and what the outtypes do to weights that are already quantized."""

import numpy as np
import pytest

import gguf_tools
from gguf_tools.errors import OptionError
from gguf_tools.weights import new_scales
from tests.support.corpus import LLAMA, MIXTRAL, QWEN2, QWEN3_FP8, fixture
from tests.support.files import gguf_data, gguf_metadata, gguf_values, rewrite_gguf
from tests.support.runtimes import PASSING_NMSE, PROMISES, logit_nmse, nmse, promised
from tests.support.weights import random_e4m3, recognized, written

NVFP4_NMSE = 0.085**2
F32 = {"outtype": "f32", "dequantize": True, "sync": False}


def types(report):
    return {tensor.name: tensor.type for tensor in report.tensors}


def fold_side_tensors(path):
    """Rewrites the file in F32 with every scale of a quantized weight multiplied in, and returns the weights."""
    values = {name: np.array(each) for name, each in gguf_values(path).items()}  # not views of the file

    def change(_, tensors):
        for name in [name for name, (_, kind) in tensors.items() if kind.name != "F32"]:
            side = name.removesuffix("weight") + "scale"
            if tensors.pop(side, None):
                values[name] = (values[name].T * values[side]).T.copy()
            tensors[name] = values[name], None

    rewrite_gguf(path, change)
    return values


@pytest.mark.parametrize("target", PROMISES)
@pytest.mark.parametrize("folder", [LLAMA, QWEN2, MIXTRAL, QWEN3_FP8], ids=lambda folder: folder.name)
def test_a_new_global_scale_is_applied_exactly_once(folder, target, tmp_path, out):
    plain, ids = tmp_path / "plain.gguf", np.load(folder / "reference.npz")["tokens"]
    gguf_tools.convert(folder, plain, **F32)
    report = gguf_tools.convert(folder, out, outtype="nvfp4", dequantize=True, target=target, sync=False)
    assert ("NVFP4" in report.types) == (target != "portable")
    for tensor in report.tensors:
        if tensor.name.endswith(".weight"):
            assert (tensor.type == "NVFP4") == (tensor.name.replace(".weight", ".scale") in types(report))
            assert tensor.type == "F32" or 8 * tensor.size == 4.5 * np.prod(tensor.shape)

    logits = [runtime.logits(out, ids) for runtime in promised(target)]
    original, rounded = gguf_values(plain), fold_side_tensors(out)
    assert max(nmse(rounded[name], values) for name, values in original.items()) < 0.1**2
    for runtime, scaled in zip(promised(target), logits, strict=True):
        assert logit_nmse(scaled, runtime.logits(out, ids)) <= PASSING_NMSE, runtime.name


def test_each_expert_gets_its_own_scale_with_the_old_one_inside():
    codes, scales = random_e4m3(np.random.default_rng(0), 3, 32, 128), np.float32([1e-6, 0, 3])
    tensors = {"up_proj": codes, "up_proj_weight_scale": scales, "up_proj_input_scale": np.float32(0.1)}
    result = written(recognized(tensors, "up_proj"), "ffn_up_exps", "latest", outtype="nvfp4")
    expected = codes.astype(np.float32) * scales[:, None, None]
    assert (result.tensor.type.name, list(result.sides)) == ("NVFP4", ["scale"])
    np.testing.assert_allclose(result.sides["scale"], abs(expected).max(axis=(1, 2)) / 2688, rtol=1e-6, atol=1e-29)
    assert max(nmse(result.values[index], expected[index]) for index in (0, 2)) < NVFP4_NMSE
    assert not result.values[1].any()


@pytest.mark.parametrize("place", [(0, 0), (127, 63), (50, 20)])
def test_the_largest_value_is_found_in_any_band_of_an_input_major_weight(place, monkeypatch):
    monkeypatch.setattr(new_scales.NewScales, "_band_values", 1000)
    values = np.ones((128, 64), np.float32)
    values[place] = -2688
    assert written(recognized({"weight": values}).transpose(), outtype="nvfp4").sides["scale"] == [1]


def test_gemma_4s_own_scale_is_multiplied_by_the_new_one(tmp_path, out):
    folder, plain = fixture("gemma4_moe-modelopt-nvfp4"), tmp_path / "plain.gguf"
    gguf_tools.convert(folder, plain, **F32)
    report = gguf_tools.convert(folder, out, outtype="nvfp4", dequantize=True, sync=False)
    stem = "blk.0.ffn_down_exps"
    original, rounded = (
        values[f"{stem}.weight"] * values[f"{stem}.scale"][:, None, None] for values in map(gguf_values, (plain, out))
    )
    assert types(report)[f"{stem}.weight"] == "NVFP4"
    assert nmse(rounded, original) < NVFP4_NMSE


def test_new_nvfp4_is_marked_as_not_calibrated_for_4_bit_activations(out):
    report = gguf_tools.convert(LLAMA, out, outtype="nvfp4", dequantize=True, target="latest", sync=False)
    assert gguf_metadata(out)["general.tensor_extra.name"] == [n for n, t in types(report).items() if t == "NVFP4"]


@pytest.mark.parametrize("outtype", ["nvfp4", "q4_k_m", "q5_k_m", "q4_0"])
def test_the_bytes_do_not_depend_on_the_threads(outtype, tmp_path, monkeypatch):
    monkeypatch.setattr(new_scales.NewScales, "_band_values", 4096)
    paths = {threads: tmp_path / f"{threads}.gguf" for threads in (1, 5)}
    for threads, path in paths.items():
        gguf_tools.convert(MIXTRAL, path, outtype=outtype, dequantize=True, threads=threads, sync=False)
    assert paths[1].read_bytes() == paths[5].read_bytes()


def test_a_mix_spares_4_bit_codes_where_the_target_runs_them(out):
    report = gguf_tools.convert(QWEN2, out, outtype="q4_k_m", sync=False)
    assert [types(report)[f"blk.0.{slot}.weight"] for slot in ("attn_q", "ffn_up")] == ["NVFP4", "Q4_K"]
    assert "--dequantize would send them to Q4_K_M" in str(report.warnings)
    assert 1e-3 < next(tensor.error for tensor in report.tensors if tensor.name == "blk.0.ffn_up.weight") < 1e-2


def test_a_mix_rounds_8_bit_codes_again():
    weight = recognized({"weight": random_e4m3(np.random.default_rng(0), 8, 256), "weight_scale": np.float32(0.01)})
    assert written(weight, target="latest").tensor.type.name == "F8_E4M3"
    assert written(weight, target="latest", fp8_as_q8=True).tensor.type.name == "Q8_0"
    result = written(weight, target="latest", outtype="q4_k_m")
    assert (result.tensor.type.name, result.tensor.fate, result.sides) == ("Q4_K", "folded", {})


def test_a_gguf_file_is_quantized_like_its_checkpoint(tmp_path, out):
    plain, direct = tmp_path / "plain.gguf", tmp_path / "direct.gguf"
    gguf_tools.convert(MIXTRAL, plain, **F32)
    gguf_tools.convert(plain, out, outtype="q5_k_m", sync=False)
    gguf_tools.convert(MIXTRAL, direct, outtype="q5_k_m", dequantize=True, sync=False)
    assert gguf_data(out) == gguf_data(direct)


def test_tensor_types_overrule_the_stored_encoding_and_the_first_match_wins(out):
    overrides = {
        r"blk\.1\.ffn_up": "f16",
        "ffn_(up|norm)": "Q5_K",
        "attn_q": "nvfp4",
        "ffn_gate": "q6_k",
        "embd": "q4_1",
    }
    report = gguf_tools.convert(LLAMA, out, tensor_types=overrides, sync=False)
    expected = {"1.ffn_up": "F16", "0.ffn_up": "Q5_K", "0.ffn_norm": "F32", "0.attn_k": "NVFP4", "0.ffn_gate": "Q6_K"}
    assert {slot: types(report)[f"blk.{slot}.weight"] for slot in expected} == expected
    assert types(report)["token_embd.weight"] == "Q4_1"
    assert not {"blk.0.ffn_up.scale", "blk.1.ffn_up.scale", "blk.0.ffn_gate.scale"} & types(report).keys()
    assert not any(tensor.reason for tensor in report.tensors if "attn_q" in tensor.name)


def test_a_tensor_type_that_cannot_be_met_is_pointed_out(out):
    report = gguf_tools.plan(QWEN2, out, tensor_types={"ffn_down": "q4_k", "embd": "nvfp4"})
    assert [types(report)[name] for name in ("blk.0.ffn_down.weight", "token_embd.weight")] == ["Q5_0", "Q4_K"]
    assert "rules out for token_embd.weight, blk.0.ffn_down.weight" in str(report.warnings)


@pytest.mark.parametrize(
    ("overrides", "mention"),
    [({"ffn_up": "q7_k"}, "Give one of"), ({"up_proj": "f16"}, "GGUF names"), ({"_norm": "f16"}, "matches no")],
)
def test_a_tensor_type_that_means_nothing_is_refused(overrides, mention, out):
    with pytest.raises(OptionError, match=mention):
        gguf_tools.plan(LLAMA, out, tensor_types=overrides)
