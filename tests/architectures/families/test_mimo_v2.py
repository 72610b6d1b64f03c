import numpy as np
import pytest
from ml_dtypes import float8_e4m3fn

import gguf_tools
from tests.support.corpus import writable_copy
from tests.support.files import edit_tensors, gguf_values
from tests.support.made import zoo_model
from tests.support.models import EXACT_NMSE
from tests.support.runtimes import error_against_fixture, promised
from tests.support.variants import assert_refused
from tests.support.zoo_variants import assert_gives_its_reference, planned_at_full_size, restate, varied

V2_5 = {"architectures": ["MiMoV2ForCausalLM"], "model_type": "mimo_v2", "attention_projection_layout": "fused_qkv"}
TWO_SHARDS = {"num_key_value_heads": 2, "swa_num_key_value_heads": 4}
FLASH = {
    "model_type": "mimo_v2_flash",
    "vocab_size": 152576,
    "hidden_size": 4096,
    "intermediate_size": 16384,
    "num_hidden_layers": 48,
    "num_attention_heads": 64,
    "num_key_value_heads": 4,
    "swa_num_key_value_heads": 8,
    "hybrid_layer_pattern": [0, 1, 1, 1, 1, 0] + [1, 1, 1, 1, 1, 0] * 7,
    "sliding_window": 128,
    "sliding_window_size": 128,
    "rope_theta": 5000000,
    "swa_rope_theta": 10000,
    "moe_layer_freq": [0] + [1] * 47,
    "n_routed_experts": 256,
    "n_shared_experts": None,
    "moe_intermediate_size": 2048,
    "routed_scaling_factor": None,
}


def fuse(folder, shards):
    """Into MiMo-V2.5, with Q, K and V for one device after those for another."""
    restate(folder, **V2_5)
    with edit_tensors(folder) as tensors:
        for block in [name.removesuffix("q_proj.weight") for name in tensors if "q_proj.weight" in name]:
            bands = [np.split(tensors.pop(f"{block}{letter}_proj.weight"), shards) for letter in "qkv"]
            tensors[f"{block}qkv_proj.weight"] = np.concatenate(
                [each for own in zip(*bands, strict=True) for each in own]
            )
        tensors["visual.merger.weight"] = tensors["audio_encoder.norm.weight"] = np.ones(4, np.float32)
    return folder


def test_v2_5_in_floats_has_all_queries_first(tmp_path, out):
    report = assert_gives_its_reference(fuse(varied("mimo_v2_flash", tmp_path, **TWO_SHARDS), shards=1), out)
    assert sum("--set qkv_shards=2" in warning for warning in report.warnings) == 1


def test_v2_5_that_was_dequantized_as_it_lay_is_right_with_the_flag(tmp_path, out):
    folder = fuse(varied("mimo_v2_flash", tmp_path, **TWO_SHARDS), shards=2)
    assert_gives_its_reference(folder, out, set={"qkv_shards": 2})


def in_block_fp8(name, values, shards):
    """Each shard by itself, and each row of blocks with a scale far from its neighbours'."""
    bands = [band[top : top + 128] for band in np.split(values, shards) for top in range(0, len(band), 128)]
    scales = np.float32([np.abs(band).max() / 448 * 2 ** (index % 3) for index, band in enumerate(bands)])
    codes = [(band / scale).astype(float8_e4m3fn) for band, scale in zip(bands, scales, strict=True)]
    exact = np.concatenate([band.astype(np.float32) * scale for band, scale in zip(codes, scales, strict=True)])
    return {name: np.concatenate(codes), f"{name}_scale_inv": scales[:, None].repeat(2, axis=1)}, exact


@pytest.mark.parametrize("module", ["qkv_proj", "k_proj"], ids=["V2.5", "V2-Flash"])
def test_published_fp8_has_blocks_that_begin_anew_in_each_shard(module, tmp_path, out):
    folder = varied("mimo_v2_flash", tmp_path, **TWO_SHARDS)
    floats = writable_copy(fuse(folder, shards=2) if module == "qkv_proj" else folder, tmp_path)
    with edit_tensors(folder) as tensors, edit_tensors(floats) as exact:
        for name in [name for name in tensors if f".{module}." in name]:
            stored, exact[name] = in_block_fp8(name, tensors[name].astype(np.float32), shards=2)
            tensors |= stored
    restate(folder, quantization_config={"quant_method": "fp8", "weight_block_size": [128, 128]})
    gguf_tools.convert(folder, out, outtype="f32", dequantize=True, sync=False)
    expected = gguf_tools.convert(floats, tmp_path / "floats.gguf", outtype="f32", set={"qkv_shards": 2}, sync=False)
    np.testing.assert_equal(gguf_values(out), gguf_values(expected.output))
    assert gguf_tools.verify(folder, out).faults == ()


def test_only_a_model_without_a_value_scale_runs_on_every_build(tmp_path, out):
    assert gguf_tools.plan(zoo_model("mimo_v2_flash"), target="portable").oldest_build == "b9222"
    folder = varied("mimo_v2_flash", tmp_path, attention_value_scale=None, n_group=4, topk_group=2)
    assert assert_gives_its_reference(folder, out, target="portable").oldest_build == "b8819"
    assert max(error_against_fixture(runtime, out, folder) for runtime in promised("portable")) <= EXACT_NMSE


def test_flash_at_full_size(tmp_path):
    keys, billions = planned_at_full_size(FLASH, tmp_path)
    assert billions == pytest.approx(309, rel=0.02)
    assert keys["attention.head_count_kv"] == [4 + 4 * slides for slides in FLASH["hybrid_layer_pattern"]] + [8] * 3
    assert (keys["attention.key_length"], keys["attention.value_length"], keys["rope.dimension_count"]) == (
        192,
        128,
        64,
    )
    assert (keys["attention.sliding_window"], keys["attention.value_scale"]) == (129, 0.707)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("swa_head_dim", 32),
        ("swa_v_head_dim", 32),
        ("routed_scaling_factor", 2.5),
        ("n_shared_experts", 1),
        ("norm_topk_prob", False),
        ("enable_dsa", True),
        ("hybrid_layer_pattern", [0, 2]),
    ],
)
def test_what_llama_cpp_cannot_run_is_refused(key, value):
    assert_refused("mimo_v2_flash", key, {key: value})
