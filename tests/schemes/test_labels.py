"""What a config, or a header, says that the tensors cannot."""

import json

import numpy as np
import pytest

import gguf_tools
from gguf_tools import SourceError, UnsupportedError
from tests.support.corpus import LLAMA, QWEN3_FP8, fixture, writable_copy
from tests.support.files import edit_json, edit_tensors, gguf_data, read_tensors, write_tensors
from tests.support.runtimes import PASSING_NMSE, error_against_fixture
from tests.support.weights import decoded, inventory, random_e4m3, recognized


def relabelled(base, tmp_path, **settings):
    folder = writable_copy(base, tmp_path)
    with edit_json(folder) as config:
        config["quantization_config"] = settings
    return folder


def assert_same_tensors(folder, base, out):
    report = gguf_tools.convert(folder, out, sync=False)
    assert gguf_data(out) == gguf_data(gguf_tools.convert(base, out.with_name("base.gguf"), sync=False).output)
    assert gguf_tools.verify(folder, out).faults == ()
    return report


@pytest.mark.parametrize(
    ("base", "packing", "settings"),
    [
        ("llama-gptq", None, {"group_size": 128, "sym": True}),
        ("llama-gptq-actorder", "auto_round:auto_gptq", {"group_size": 64, "sym": False}),
        ("qwen2-awq", "auto_round:auto_awq", {"group_size": 32, "extra_config": {"model": {"group_size": 128}}}),
        ("llama-ct-nvfp4", "auto_round:llm_compressor", {"data_type": "nv_fp", "group_size": 16}),
    ],
)
def test_auto_round_names_its_layout(base, packing, settings, tmp_path, out):
    folder = relabelled(fixture(base), tmp_path, quant_method="auto-round", packing_format=packing, bits=4, **settings)
    assert_same_tensors(folder, fixture(base), out)


def test_auto_rounds_own_packing_stores_zero_points_as_they_are(tmp_path, out):
    base = fixture("llama-gptq-actorder")
    folder = relabelled(base, tmp_path, quant_method="auto-round", packing_format="auto_round", bits=4, group_size=64)
    with edit_tensors(folder) as tensors:
        for name in [name for name in tensors if name.endswith("qzeros")]:
            tensors[name] = (tensors[name].view(np.uint32) + 0x11111111).view(np.int32)
    assert_same_tensors(folder, base, out)


@pytest.mark.parametrize("packing", [None, "auto_round:llm_compressor_nvfp4_e5m3"])
def test_a_packing_that_is_unknown_or_ambiguous_is_refused(packing):
    with pytest.raises(UnsupportedError, match="packing_format"):
        inventory({}, quant_method="auto-round", packing_format=packing)


@pytest.mark.parametrize(("grid", "cell"), [((), (8, 64)), ((8,), (1, 64)), ((2, 2), (4, 32))])
@pytest.mark.parametrize(("meaning", "power"), [("inverse", -1), ("multiplier", 1)])
def test_fp8_scales_divide_if_the_config_says_so(meaning, power, grid, cell):
    rng = np.random.default_rng(0)
    codes, scales = random_e4m3(rng, 8, 64), np.array(rng.uniform(2, 9, grid), np.float32)
    settings = {"quant_method": "fp8", "weight_scale_semantics": meaning, "weight_block_size": [4, 32]}
    weight = recognized({"weight": codes, "weight_scale_inv": scales}, **settings)
    factors = np.kron(scales.reshape(8 // cell[0], -1), np.ones(cell)) ** power
    np.testing.assert_allclose(decoded(weight), codes.astype(np.float32) * factors, rtol=1e-6)


def test_scales_that_divide_may_be_declared_in_the_producers_own_file(runtime, tmp_path, out):
    folder = writable_copy(QWEN3_FP8, tmp_path)
    with edit_tensors(folder) as tensors:
        tensors |= {name: 1 / values for name, values in tensors.items() if name.endswith("scale_inv")}
    with edit_json(folder, "quantize_config.json") as own:
        own.update(quant_method="fp8", bits=8, weight_scale_method="block", weight_scale_semantics="inverse")
    gguf_tools.convert(folder, out, sync=False)
    assert error_against_fixture(runtime, out, QWEN3_FP8) <= PASSING_NMSE
    assert gguf_tools.verify(folder, out).faults == ()


@pytest.mark.parametrize("settings", [{"weight_scale_method": "row"}, {"weight_scale_semantics": "log"}])
def test_scales_of_unknown_meaning_are_refused(settings):
    with pytest.raises(SourceError, match="weight_scale_semantics"):
        inventory({}, quant_method="fp8", **settings)


@pytest.mark.parametrize("divisor", [0, np.inf])
def test_a_divisor_that_cannot_be_is_refused(divisor):
    tensors = {"weight": random_e4m3(np.random.default_rng(0), 2, 8), "weight_scale_inv": np.float32([1, divisor])}
    with pytest.raises(SourceError, match="infinite"):
        decoded(recognized(tensors, quant_method="fp8", weight_scale_semantics="inverse"))


@pytest.mark.parametrize(
    "settings",
    [
        {"rotation": "random"},
        {"meta": {"rotation": "hadamard"}},
        {"rotation_config": {"block_size": 32}},
        {
            "transform_config": {
                "config_groups": {"R4": {"apply": [{"location": "weight_input"}, {"location": "input"}]}}
            }
        },
        {"transform_config": {"config_groups": {"R3": {"apply": [{"location": "k_cache"}]}}}},
    ],
)
def test_rotations_at_run_time_are_refused_even_of_plain_floats(settings):
    with pytest.raises(UnsupportedError, match="rotations"):
        inventory({"weight": np.ones((4, 4), np.float32)}, quant_method="gptq", **settings)


@pytest.mark.parametrize("settings", [{"quant_method": "mlx"}, {"quant_method": "awq", "version": "gemv"}])
def test_an_outdated_label_is_noted(settings, tmp_path, out):
    base = fixture("llama-bf16")
    report = assert_same_tensors(relabelled(base, tmp_path, **settings), base, out)
    assert "plain floats" in report.warnings[0]


def test_an_unknown_method_may_quantize_floats_as_it_loads_them():
    with pytest.raises(UnsupportedError, match="bitnet"):
        inventory({"weight": np.ones((4, 4), np.float32)}, quant_method="bitnet")


def test_unknown_keys_are_named_wherever_they_stand(tmp_path):
    folder = relabelled(LLAMA, tmp_path, config_groups={"all": {"weights": {"swizzle": True}}})
    with edit_json(folder, "hf_quant_config.json") as config:
        config["quantization"]["nibbles"] = "high"
    assert any("weights.swizzle, quantization.nibbles" in note for note in gguf_tools.plan(folder).warnings)
    assert not any("No known" in note for note in gguf_tools.plan(LLAMA).warnings)


def marked_by_comfy(base, tmp_path, place, mark):
    folder = writable_copy(base, tmp_path)
    layers = [name.removesuffix(".weight_scale") for name in read_tensors(folder) if name.endswith(".weight_scale")]
    with edit_tensors(folder) as tensors:
        if place == "tensor":
            tensors |= {f"{name}.comfy_quant": np.frombuffer(json.dumps(mark).encode(), np.uint8) for name in layers}
    if place == "header":
        notes = {"_quantization_metadata": json.dumps({"layers": dict.fromkeys(layers, mark)})}
        write_tensors(folder / "model.safetensors", tensors, notes)
    return folder


@pytest.mark.parametrize("place", ["header", "tensor"])
class TestComfy:
    def test_its_fp8_is_everyones(self, place, tmp_path, out):
        base = fixture("llama-modelopt-fp8")
        assert_same_tensors(marked_by_comfy(base, tmp_path, place, {"format": "float8_e4m3fn"}), base, out)

    @pytest.mark.parametrize(
        "mark", [{"format": "nvfp4"}, {"format": "mxfp8"}, {"format": "int8_tensorwise", "convrot": True}], ids=str
    )
    def test_its_own_layouts_are_refused(self, mark, place, tmp_path):
        with pytest.raises(UnsupportedError, match=f"ComfyUI's {mark['format']}"):
            gguf_tools.plan(marked_by_comfy(LLAMA, tmp_path, place, mark))
