"""A side scale comes after the product, so the unscaled weights must be small enough for sums in fp16."""

import gguf
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gguf_tools
from gguf_tools import kernels
from gguf_tools.weights.headroom import HALVED, SIZES, STAYS_NORMAL, halvings
from tests.support.corpus import LLAMA, MIXTRAL, SMOL, download, fixture, writable_copy
from tests.support.files import as_nvfp4, edit_tensors, gguf_data, gguf_values, read_tensors, stored_nvfp4
from tests.support.runtimes import logit_nmse, need, nmse, vulkan_logits
from tests.support.weights import E4M3, recognized, written

GPU_NMSE, WEIGHT_NMSE = 1e-2, 1e-6


def heavy_tailed(seed, outlier=1, dead_rows=0):
    rng = np.random.default_rng(seed)
    values = rng.standard_t(5, (256, 512)) * rng.lognormal(-4, 0.7, (256, 1))
    values[7, 9] = outlier * np.abs(values[7]).mean()
    values[len(values) - dead_rows :] *= 1e-6
    return values.astype(np.float32)


def exposure(path):
    return [note for note in gguf_tools.inspect(path).notes if "exposed to overflow" in note]


@pytest.mark.parametrize("outlier", [1, 1000, 100_000])
@pytest.mark.parametrize("dead_rows", [0, 200])
def test_a_matrix_moves_as_far_as_its_values_allow(outlier, dead_rows):
    tensors = as_nvfp4("weight", heavy_tailed(0, outlier, dead_rows))
    found, expected = written(recognized(tensors), headroom=True), stored_nvfp4(tensors, "weight")
    assert nmse(found.values, expected) <= WEIGHT_NMSE
    assert nmse(found.values[8:], expected[8:]) <= 10 * WEIGHT_NMSE  # nor does the outlier hide a loss
    assert np.median(np.abs(found.values[:56] / found.sides["scale"])) < 4


def test_fp8_moves_too_because_cuda_may_widen_it_to_fp16():
    values = heavy_tailed(0)
    scale = np.abs(values).max() / np.float32(448)
    codes = (values / scale).astype(E4M3)
    found = written(recognized({"weight": codes, "weight_scale": scale}), target="latest", headroom=True)
    assert found.tensor.type.name == "F8_E4M3"
    assert found.sides["scale"] / scale >= 4
    assert nmse(found.values, codes.astype(np.float32) * scale) <= WEIGHT_NMSE


@given(st.lists(st.sampled_from([0, 0, 0, 1, 7, 1000, 10**6]), min_size=127, max_size=127).filter(any))
def test_moving_again_moves_nothing(counts):
    counts = np.array([*counts, 0], float)
    times = halvings(counts, 6)
    assert halvings(np.bincount(HALVED[times, :128], counts, 128), 6) == 0
    assert (SIZES[HALVED[times, :128]] * 2**times - SIZES) ** 2 @ counts <= WEIGHT_NMSE * (SIZES**2 @ counts)


def with_outliers(source, parent, part):
    """One weight 1,000 times its neighbours, in each matrix whose name has `part`."""
    folder = writable_copy(source, parent, "outliers")
    with edit_tensors(folder) as tensors:
        for name in [name for name in tensors if part in name and name.endswith(".weight")]:
            values = stored_nvfp4(tensors, name)
            values[5, 3] = 1000 * np.abs(values[5, :16]).mean()
            tensors |= as_nvfp4(name, values)
    return folder


def test_each_expert_moves_by_its_own_power(tmp_path, out):
    folder = with_outliers(MIXTRAL, tmp_path, "experts.2.w2")
    values, tensors = gguf_values(gguf_tools.convert(folder, out, sync=False).output), read_tensors(folder)
    powers = []
    for expert, scale in enumerate(values["blk.0.ffn_down_exps.scale"]):
        name = f"model.layers.0.block_sparse_moe.experts.{expert}.w2.weight"
        assert nmse(values["blk.0.ffn_down_exps.weight"][expert] * scale, stored_nvfp4(tensors, name)) <= WEIGHT_NMSE
        powers.append(scale / tensors[f"{name}_scale_2"])
    assert powers[:2] == powers[3:] * 2 == [256, 256]
    assert 1 < powers[2] < 256
    assert gguf_tools.verify(folder, out).faults == ()


@pytest.mark.parametrize("options", [{}, {"outtype": "nvfp4", "dequantize": True}], ids=["kept", "rounded"])
@pytest.mark.parametrize("name", ["outliers", "gemma4_moe-modelopt-nvfp4", "qwen3_moe-ct-nvfp4"])
def test_an_exposed_file_is_named_and_repaired_once(name, options, tmp_path, out):
    source = with_outliers(MIXTRAL, tmp_path, "experts.2") if name == "outliers" else fixture(name)
    exposed = gguf_tools.convert(source, tmp_path / "exposed.gguf", target="latest", sync=False, **options).output
    direct = gguf_tools.convert(source, tmp_path / "direct.gguf", sync=False, **options).output
    gguf_tools.convert(exposed, out, sync=False)
    assert [len(exposure(path)) for path in (exposed, direct, out)] == [1, 0, 0]
    assert options or gguf_data(out) == gguf_data(direct)
    for path in direct, out:
        assert gguf_tools.convert(path, tmp_path / "again.gguf", sync=False).output.read_bytes() == path.read_bytes()
    for reference, path in (source, exposed), (source, direct), (source, out), (exposed, out), (out, exposed):
        assert [fault for fault in gguf_tools.verify(reference, path).faults if fault.kind != "wrong metadata"] == []


def test_fp8_that_has_moved_verifies_and_stays(tmp_path, out):
    source = fixture("qwen3_moe-modelopt-fp8")
    gguf_tools.convert(source, out, target="latest", sync=False)
    assert (gguf_tools.verify(source, out).faults, exposure(out)) == ((), [])
    assert gguf_tools.convert(out, tmp_path / "again.gguf", target="latest").output.read_bytes() == out.read_bytes()


def test_the_newest_build_needs_no_headroom_for_nvfp4(out):
    scale = read_tensors(LLAMA)["model.layers.0.mlp.up_proj.weight_scale_2"]
    assert gguf_values(gguf_tools.convert(LLAMA, out, target="latest").output)["blk.0.ffn_up.scale"] == scale


def against_the_cpu(model, ids):
    return logit_nmse(vulkan_logits(model, ids), need("b9222").logits(model, ids))


def test_smollm2_on_vulkan(smol_in_nvfp4, tmp_path, out):
    # From 32 tokens on, this build's CPU does not round the activations, which a huge weight would magnify.
    text = (
        "The capital of France is Paris, and the river that runs through it is the Seine. Many people visit the city "
        "each year to see its museums and to walk along the water."
    )
    gguf_tools.convert(smol_in_nvfp4, out, target="latest", sync=False)
    (ids,) = need("b9222").tokenize(out, [text])
    assert len(ids) >= 32
    assert against_the_cpu(out, ids) > 0.5

    spiked = with_outliers(smol_in_nvfp4, tmp_path, "layers.11.mlp.down_proj")  # which has the largest product
    plain = download(SMOL)
    for source, options in (smol_in_nvfp4, {}), (spiked, {}), (plain, {"outtype": "nvfp4"}):
        assert against_the_cpu(gguf_tools.convert(source, out, sync=False, **options).output, ids) <= GPU_NMSE, source


def test_smollm2s_weights_hardly_change(smol_in_nvfp4, tmp_path, out):
    for source, most in (smol_in_nvfp4, 0), (with_outliers(smol_in_nvfp4, tmp_path, "down_proj"), WEIGHT_NMSE):
        data, tensors = gguf_data(gguf_tools.convert(source, out, sync=False).output), read_tensors(source)
        for layer in range(30):
            blocks, scale = (data[f"blk.{layer}.ffn_down.{part}"][1] for part in ("weight", "scale"))
            values = gguf.dequantize(np.frombuffer(blocks, np.uint8), gguf.GGMLQuantizationType.NVFP4)
            expected = stored_nvfp4(tensors, f"model.layers.{layer}.mlp.down_proj.weight")
            assert nmse(values * np.frombuffer(scale, np.float32), expected.ravel()) <= most


def test_experts_on_vulkan(tmp_path, out):
    """The tiny model is given a real one's large activations, which its next projection undoes."""
    folder, ids = with_outliers(MIXTRAL, tmp_path, "experts.2.w2"), np.load(MIXTRAL / "reference.npz")["tokens"]
    with edit_tensors(folder) as tensors:
        tensors |= {name: tensors[name] * np.float32(64) for name in tensors if name.endswith("w3.weight_scale_2")}
        tensors |= {name: tensors[name] / np.float32(64) for name in tensors if name.endswith("w2.weight_scale_2")}
    assert against_the_cpu(gguf_tools.convert(folder, out, target="latest").output, ids) > 10 * GPU_NMSE
    assert against_the_cpu(gguf_tools.convert(folder, out).output, ids) <= GPU_NMSE


@pytest.mark.parametrize("lowest", [0, 70, 90])
@pytest.mark.parametrize("size", [31, 4099])
def test_the_kernels_agree_with_the_table(lowest, size):
    rng, tally = np.random.default_rng(0), np.zeros(130)
    data = (rng.integers(lowest, 127, size) + 128 * rng.integers(2, size=size)).astype(np.uint8)
    kernels.e4m3_bytes.count(data, 4, STAYS_NORMAL, tally)
    counts = np.bincount(data & 127, minlength=128)
    assert list(tally[:STAYS_NORMAL]) == list(counts[:STAYS_NORMAL])
    assert (tally[:129].sum(), tally[:128].nonzero()[0][-1]) == (size, (data & 127).max())
    assert tally[:128] @ SIZES + tally[129] == counts @ SIZES
    for times, table in enumerate(HALVED):
        kernels.e4m3_bytes.halve(halved := data.copy(), 4, times, table)
        assert list(halved) == list(table[data])
