"""The searched types, beside ggml's own quantizers, and decoded by the gguf package."""

import ctypes
import zlib

import gguf
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors import safe_open

from gguf_tools import ggml
from gguf_tools.encoders.layouts import LAYOUTS
from gguf_tools.encoders.searches import search
from gguf_tools.encoders.trials import SEARCHES
from gguf_tools.storage import Reader
from gguf_tools.weights import OutOfRangeError
from tests.support.corpus import download
from tests.support.runtimes import RUNTIMES, nmse
from tests.support.weights import recognized, written

LINEAR = [name for name in SEARCHES if name != "NVFP4"]
# The largest relative error of rounding to the nearest of a type's levels, on values that fill the range.
COARSEST = {"Q2": 0.35, "Q3": 0.2, "Q4": 0.1, "Q5": 0.05, "Q6": 0.025, "NV": 0.12, "IQ": 0.1, "MX": 0.2}


def dequantized(name, blocks, like):
    return gguf.dequantize(blocks, gguf.GGMLQuantizationType[name]).reshape(like.shape)


def ours(name, values, importance=None):
    blocks = np.full(ggml.TYPES[name].bytes_for(values.size), 0xAA, np.uint8)
    loss = search(ggml.TYPES[name], values, importance, blocks, Reader())
    return dequantized(name, blocks, values), loss


def ggmls(name, values, importance):
    library = ctypes.CDLL(next(next(iter(RUNTIMES.values())).home.rglob("libggml-base.*")))
    blocks = np.empty(ggml.TYPES[name].bytes_for(values.size), np.uint8)
    sizes = map(ctypes.c_int64, (0, *values.shape))
    guide = None if importance is None else importance.ctypes
    library.ggml_quantize_chunk(ggml.TYPES[name].id, values.ctypes, blocks.ctypes, *sizes, guide)
    return dequantized(name, blocks, values)


@pytest.fixture(scope="module", params=["random", "GPT-2"])
def matrix(request):
    if request.param == "random":
        return (np.random.default_rng(0).standard_t(6, (96, 768)) * 0.02).astype(np.float32)
    with safe_open(download("openai-community/gpt2") / "model.safetensors", "np") as file:
        parts = [file.get_tensor(f"h.{layer}.mlp.c_fc.weight").T[:48] for layer in (0, 5, 11)]
    return np.ascontiguousarray(np.concatenate(parts))


@pytest.mark.parametrize("guided", [False, True])
@pytest.mark.parametrize("name", LINEAR)
def test_the_error_is_at_most_that_of_ggml(name, guided, matrix):
    importance = np.random.default_rng(1).lognormal(0, 1, matrix.shape[1]).astype(np.float32) if guided else None
    mine, theirs = ours(name, matrix, importance)[0], ggmls(name, matrix, importance)
    for weights in (1, np.sqrt(importance)) if guided else (1,):
        assert nmse(mine * weights, matrix * weights) <= 1.02**2 * nmse(theirs * weights, matrix * weights)


@pytest.mark.parametrize("name", LINEAR)
def test_a_few_columns_that_outweigh_the_rest_are_served_as_well_as_by_ggml(name, matrix):
    importance = np.random.default_rng(1).lognormal(0, 3, matrix.shape[1]).astype(np.float32)
    weights = np.sqrt(importance)
    mine, theirs = ours(name, matrix, importance)[0], ggmls(name, matrix, importance)
    assert nmse(mine * weights, matrix * weights) <= 1.02**2 * nmse(theirs * weights, matrix * weights)


@pytest.mark.parametrize("name", ["Q2_K", "Q4_K", "Q5_K", "Q6_K"])
def test_so_is_a_column_of_small_weights_that_has_nearly_all_importance(name, matrix):
    """As real models have in some `ffn_down`."""
    values, importance = matrix.copy(), np.ones(matrix.shape[1], np.float32)
    values[:, 100], importance[100] = values[:, 100] / 8, 1e6
    mine, theirs, weights = ours(name, values, importance)[0], ggmls(name, values, importance), np.sqrt(importance)
    assert nmse(mine * weights, values * weights) <= 1.02**2 * nmse(theirs * weights, values * weights)


@pytest.mark.parametrize("name", SEARCHES)
def test_no_value_is_nearer_to_another_level_of_its_sub_block(name, matrix):
    values = matrix * np.float32(64)  # NVFP4's come divided by a global scale
    result, sub_blocks = (each.reshape(-1, LAYOUTS[name].sub_block) for each in (ours(name, values)[0], values))
    nearest = np.abs(sub_blocks[:, :, None] - result[:, None, :]).min(axis=2)
    assert (np.abs(sub_blocks - result) <= nearest + 1e-5 * np.abs(sub_blocks).max(axis=1, keepdims=True)).all()


@pytest.mark.parametrize("name", SEARCHES)
def test_rows_stay_as_they_were_and_come_out_as_each_would_alone(name):
    rng, width = np.random.default_rng(0), 3 * ggml.TYPES[name].block_values
    values, importance = rng.normal(size=(13, width)).astype(np.float32), rng.lognormal(0, 2, width).astype(np.float32)
    before = values.copy()
    together = ours(name, values, importance)[0]
    assert np.array_equal(values, before)
    assert np.array_equal(together, np.vstack([ours(name, row[None], importance)[0] for row in values]))


def test_every_processor_gives_the_same_bytes():
    """Parts of one model may come from different machines. Only a change to a search may change this checksum."""
    numbers = np.arange(8 * 768, dtype=np.int64).reshape(8, 768) ** 3
    values = (numbers % 251 + numbers % 241 + numbers % 239 - 364).astype(np.float32) / 4096
    values[0], values[1] = 0, values[1] / 4096
    checksum = 0
    for kind in map(ggml.TYPES.get, sorted(SEARCHES)):
        for importance in (None, (numbers[2] % 31 + 1).astype(np.float32) ** 2):
            blocks = np.empty(kind.bytes_for(values.size), np.uint8)
            search(kind, values, importance, blocks, Reader())
            checksum = zlib.crc32(blocks, checksum)
    assert checksum == 4261987800


def test_nvfp4_errs_under_the_bar_on_real_weights():
    import torch

    with safe_open(download("HuggingFaceTB/SmolLM2-135M-Instruct") / "model.safetensors", "pt") as file:
        for name in ("0.self_attn.q_proj", "15.mlp.up_proj", "29.mlp.down_proj"):
            values = file.get_tensor(f"model.layers.{name}.weight").to(torch.float32).numpy()
            assert nmse(written(recognized({"weight": values}), outtype="nvfp4").values, values) <= 0.085**2, name


@settings(max_examples=60)
@given(st.sampled_from(list(SEARCHES)), st.integers(1, 19), st.integers(-2, 4), st.sampled_from([0, 1, -1]))
def test_any_number_of_blocks_comes_back_with_the_loss_that_is_reported(name, blocks, exponent, mean):
    shape = blocks, ggml.TYPES[name].block_values
    values = ((np.random.default_rng(blocks).uniform(-1, 1, shape) + mean) * 4.0**exponent).astype(np.float32)
    result, loss = ours(name, values)
    assert nmse(result, values) <= COARSEST[name[:2]] ** 2
    assert loss.error / loss.energy == pytest.approx(nmse(result, values), rel=1e-2)


@pytest.mark.parametrize("name", SEARCHES)
def test_degenerate_blocks(name):
    values = np.zeros((6, 256), np.float32)
    values[1], values[2], values[3, 77], values[4, :32], values[5] = 3, -3, 24, -1.5, 1e-30
    importance = np.where(np.arange(256) % 32, 1e-6, 1).astype(np.float32)
    if name.startswith("IQ4"):  # which have no level at zero: the nearest is 1, where the lowest is -127
        values[3, 64:96] = np.where(values[3, 64:96], 24, 24 / -127)
    for guide in (None, importance):
        np.testing.assert_allclose(ours(name, values, guide)[0], values, rtol=2e-3, atol=1e-5)


@pytest.mark.parametrize("name", LINEAR)
def test_small_values_survive_a_subnormal_fp16(name):
    values = np.random.default_rng(0).normal(0, 2e-5, (4, 256)).astype(np.float32)
    assert nmse(ours(name, values)[0], values) <= 1.02**2 * nmse(ggmls(name, values, None), values)


@pytest.mark.parametrize("value", [1e9, -1e9, 1e30, np.inf, np.nan])
@pytest.mark.parametrize("name", LINEAR)
def test_a_value_beyond_the_type_is_an_error(name, value):
    values = np.ones((3, 256), np.float32)
    values[2, 100] = value * (1e11 if name == "MXFP4" and abs(value) == 1e9 else 1)  # its scales are no fp16
    with pytest.raises(OutOfRangeError):
        ours(name, values)
