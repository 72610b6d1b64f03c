"""compressed-tensors, GPTQ and AWQ, packed here by the producers' rules."""

import json
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gguf_tools
from gguf_tools.errors import SourceError, UnsupportedError
from tests.support.corpus import fixture, writable_copy
from tests.support.files import edit_tensors
from tests.support.runtimes import nmse
from tests.support.weights import decoded, recognized, written


def packed(items, bits, order=None):
    """Along the last axis, from the low bits up. A negative item borrows from the next."""
    count = 32 // bits
    items = np.pad(items, [(0, 0), (0, -items.shape[1] % count)]).reshape(len(items), -1, count)
    return (items[..., order or slice(None)] << np.arange(0, 32, bits)).sum(axis=-1).astype(np.int32)


@dataclass
class Sample:
    bits: int = 4
    symmetric: bool = True
    size: int = 64
    rows: int = 24
    width: int = 256
    order: str = "plain"

    def __post_init__(self):
        rng = np.random.default_rng(0)
        self.groups = np.arange(self.width) // self.size
        grid = self.rows, self.groups[-1] + 1
        if self.order != "plain":
            self.groups = rng.permutation(self.groups) if self.order == "shuffled" else self.groups[::-1]
        self.codes = rng.integers(1 << self.bits, size=(self.rows, self.width))
        self.zeros = np.full(grid, 1 << (self.bits - 1)) if self.symmetric else rng.integers(1 << self.bits, size=grid)
        self.scales = rng.normal(0, 0.01, grid).astype(np.float16)
        self.values = (self.codes - self.zeros[:, self.groups]) * self.scales[:, self.groups].astype(np.float32)

    def compressed_tensors(self, is_packed=True):
        middle, tensors = 1 << (self.bits - 1), {"weight_scale": self.scales}
        if is_packed:
            tensors |= {"weight_packed": packed(self.codes, self.bits), "weight_shape": np.int64(self.codes.shape)}
        else:
            tensors["weight"] = np.int8(self.codes - middle)
        if not self.symmetric:
            zeros = packed(self.zeros.T, self.bits).T if is_packed else np.int8(self.zeros - middle)
            tensors["weight_zero_point"] = zeros
        if self.order != "plain":
            tensors["weight_g_idx"] = np.int32(self.groups)
        weights = {"type": "int", "num_bits": self.bits, "symmetric": self.symmetric}
        weights |= {"strategy": "group", "group_size": self.size}
        return tensors, {"quant_method": "compressed-tensors", "config_groups": {"all": {"weights": weights}}}

    def unpacked(self):
        return self.compressed_tensors(is_packed=False)

    def gptq(self, less=1):
        tensors = {"qweight": packed(self.codes, self.bits).T, "qzeros": packed(self.zeros.T - less, self.bits)}
        config = {"quant_method": "gptq", "bits": self.bits, "sym": self.symmetric, "group_size": self.size}
        return tensors | {"scales": self.scales.T, "g_idx": np.int32(self.groups)}, config

    def gptq_v2(self):
        tensors, config = self.gptq(less=0)
        return tensors, config | {"checkpoint_format": "gptq_v2"}

    def awq(self):
        order = [0, 2, 4, 6, 1, 3, 5, 7]
        tensors = {"qweight": packed(self.codes.T, 4, order), "qzeros": packed(self.zeros.T, 4, order)}
        return tensors | {"scales": self.scales.T}, {"quant_method": "awq", "version": "GEMM", "group_size": self.size}

    def weight(self, layout, changes=None, **settings):
        tensors, config = getattr(self, layout)()
        tensors = {role: values for role, values in (tensors | (changes or {})).items() if values is not None}
        return recognized(tensors, **config | settings)


LAYOUTS = ["compressed_tensors", "unpacked", "gptq", "gptq_v2"]
ROUNDED_OFFSETS = 2e-7  # Q4_1 holds zero × scale in fp16


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("bits", "kind"), [(4, "Q4_0"), (8, "Q8_0")])
@pytest.mark.parametrize("shape", [{}, {"size": 32}, {"size": 256}, {"size": 128, "width": 320}, {"order": "reversed"}])
def test_symmetric_codes_are_kept_exactly(layout, bits, kind, shape):
    sample = Sample(bits, **shape)
    kept = written(sample.weight(layout), target="portable")
    assert (kept.tensor.type.name, kept.tensor.method) == (kind, "kept")
    assert_array_equal(kept.values, sample.values)


@pytest.mark.parametrize("layout", [*LAYOUTS, "awq"])
def test_asymmetric_int4_is_kept_in_any_order_of_rows_and_heads(layout):
    sample = Sample(symmetric=False, size=128)
    rows, columns = [21, 3, 4, 22, 9], np.arange(256).reshape(8, 32)[[5, 0, 7, 2]].ravel()
    weight = sample.weight(layout)
    assert_array_equal(decoded(weight), sample.values)
    kept = written(weight.rows(rows).columns(columns))
    assert (kept.tensor.type.name, kept.tensor.method) == ("Q4_1", "kept")
    assert nmse(kept.values, sample.values[rows][:, columns]) < ROUNDED_OFFSETS


@pytest.mark.parametrize("layout", LAYOUTS)
def test_asymmetric_int8_is_rounded_again_only_where_it_passes_a_signed_byte(layout):
    sample = Sample(8, symmetric=False)
    sample.codes[::2] = (sample.codes // 2 - 64 + sample.zeros[:, sample.groups]).clip(0, 255)[::2]
    weight = sample.weight(layout)
    exact, carried = decoded(weight), written(weight)
    assert_array_equal(exact[1::2], sample.values[1::2])
    assert carried.tensor.type.name == "Q8_0"
    assert_array_equal(carried.values[::2], exact[::2])
    assert 0 < nmse(carried.values[1::2], exact[1::2]) < 5e-5


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize(("shape", "reason"), [({"order": "shuffled"}, "activation order"), ({"size": 16}, "split")])
def test_groups_that_split_blocks_are_decoded_and_the_plan_says_so(layout, bits, shape, reason):
    sample = Sample(bits, symmetric=False, **shape)
    weight = sample.weight(layout)
    assert_array_equal(decoded(weight.rows([7, 2]).columns(range(32, 96))), sample.values[[7, 2], 32:96])
    result = written(weight)
    assert reason in result.tensor.reason
    assert nmse(result.values, sample.values) < 1e-4


def test_padding_in_the_last_word_is_cut_off():
    sample = Sample(symmetric=False, rows=13, width=101)
    assert_array_equal(decoded(sample.weight("compressed_tensors")), sample.values)


@pytest.mark.parametrize("shape", [(), (1,), (24,), (24, 1)])
def test_int8_may_have_one_scale_or_one_for_each_row(shape):
    codes, scales = np.int8(Sample(8).codes - 128), np.random.default_rng(0).uniform(0.001, 0.01, shape)
    kept = written(recognized({"weight": codes, "weight_scale": scales.astype(np.float32)}))
    assert kept.tensor.type.name == "Q8_0"
    assert_allclose(kept.values, codes * scales.reshape(-1, 1), rtol=2**-11)


def test_a_constant_of_the_architecture_goes_into_the_scales():
    sample = Sample()
    carried = written(sample.weight("gptq").times(4))
    assert carried.tensor.type.name == "Q4_0"
    assert_array_equal(carried.values, 4 * sample.values)


def test_gptq_settings_may_be_in_a_file_of_their_own():
    sample = Sample(symmetric=False)
    tensors, config = sample.gptq_v2()
    files = {"quantize_config.json": json.dumps(config).encode()}
    for stated in ({}, {"quant_method": "gptq", "bits": 4}):
        assert_array_equal(decoded(recognized(tensors, files=files, **stated)), sample.values)


def test_a_gptq_module_may_differ_from_the_rest():
    sample = Sample(8, symmetric=False, size=32)
    dynamic = {"+:.*down_proj": {"bits": 8, "sym": False, "group_size": 32}}
    weight = sample.weight("gptq", {"g_idx": None}, bits=4, sym=True, group_size=128, dynamic=dynamic)
    assert_array_equal(written(weight, dequantize=True, outtype="f32").values, sample.values)


@pytest.mark.parametrize(
    ("sample", "layout", "changes", "settings", "mention"),
    [
        (Sample(), "gptq_v2", {}, {"checkpoint_format": "gptq"}, "zero points off the middle"),
        (Sample(), "gptq", {}, {"quant_method": None}, "only it tells how the zero points"),
        (Sample(), "gptq", {}, {"quant_method": "awq"}, "not the layout of AWQ"),
        (Sample(), "gptq", {"g_idx": np.arange(256, dtype=np.int32)}, {}, "g_idx from 0 to 255, for 4 groups"),
        (Sample(), "gptq", {"g_idx": np.zeros(8, np.int32)}, {}, "for 256 columns"),
        (Sample(), "gptq", {"g_idx": None}, {"desc_act": True}, "has no g_idx"),
        (Sample(), "gptq", {"scales": np.full((4, 24), np.nan, np.float16)}, {}, "NaN"),
        (Sample(), "gptq", {"scales": np.full((4, 24), 1e6, np.float32)}, {}, "too large for Q4_0"),
        (Sample(2, rows=32), "gptq", {}, {}, "GPTQ of 2 bits"),
        (Sample(), "awq", {"qzeros": None}, {}, "no qzeros"),
        (Sample(2), "compressed_tensors", {}, {}, "is int2"),
        (Sample(symmetric=False), "compressed_tensors", {"weight_zero_point": None}, {}, "no weight_zero_point"),
        (Sample(), "compressed_tensors", {"weight_shape": np.int64([24, 128])}, {}, "for 24 × 128 values"),
        (Sample(), "unpacked", {"weight": np.full((24, 256), 8, np.int8)}, {}, "beyond the 4 bits"),
    ],
)
def test_what_cannot_be_read_faithfully_is_refused(sample, layout, changes, settings, mention):
    with pytest.raises((SourceError, UnsupportedError), match=mention):
        written(sample.weight(layout, changes, **settings))


@pytest.mark.parametrize("name", ["llama-gptq", "qwen2-awq", "llama-ct-w4a16", "llama-ct-w4a16-asym", "llama-ct-mxfp4"])
def test_four_bit_fixtures_stay_at_five_bits_or_less(name, out):
    report = gguf_tools.convert(fixture(name), out, target="portable", sync=False)
    matrices = [tensor for tensor in report.tensors if tensor.name.startswith("blk.") and len(tensor.shape) > 1]
    assert max(8 * tensor.size / np.prod(tensor.shape) for tensor in matrices) <= 5


def test_a_bias_that_the_model_lacks_is_dropped_only_if_it_is_zero(tmp_path, out):
    folder, name = writable_copy(fixture("llama-gptq"), tmp_path), "model.layers.0.mlp.down_proj.bias"
    with edit_tensors(folder) as tensors:
        tensors[name] = np.zeros(256, np.float16)
    assert (name,) in gguf_tools.plan(folder, out).dropped.values()
    with edit_tensors(folder) as tensors:
        tensors[name][200] = 1e-3
    with pytest.raises(SourceError, match="has no place"):
        gguf_tools.plan(folder, out)
