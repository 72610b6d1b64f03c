import subprocess

import numpy as np
import pytest

import gguf_tools
from gguf_tools.errors import SourceError
from tests.support.corpus import LLAMA, ROOT
from tests.support.files import gguf_data, gguf_metadata
from tests.support.imatrix import write_imatrix, write_old_imatrix
from tests.support.runtimes import need, nmse
from tests.support.weights import recognized, written

EXPERTS = np.random.default_rng(0).normal(size=(3, 16, 256)).astype(np.float32)
UP = "blk.0.ffn_up_exps.weight"
Q4_K = {"outtype": "q4_k_m", "dequantize": True, "sync": False}


@pytest.mark.parametrize("write", [write_imatrix, write_old_imatrix])
@pytest.mark.parametrize("outtype", ["q4_k_m", "q6_k", "q4_0", "nvfp4"])
@pytest.mark.parametrize("one_piece", [False, True])
def test_each_expert_is_guided_by_its_own_row(write, outtype, one_piece, tmp_path):
    sums = np.ones((3, 256))
    sums[0, 0::8], sums[1], sums[2, 5::8] = 1e3, 0, 1e3  # the text never reached the second
    weight = recognized({"weight": EXPERTS.reshape(-1, 256) if one_piece else EXPERTS}).reshape(*EXPERTS.shape)
    plain, guided = (
        written(weight, "ffn_up_exps", outtype=outtype, imatrix=imatrix).values
        for imatrix in (None, write(tmp_path / "imatrix", {UP: sums}))
    )
    np.testing.assert_array_equal(guided[1], plain[1])
    for place in (np.s_[0, :, 0::8], np.s_[2, :, 5::8]):
        assert nmse(guided[place], EXPERTS[place]) < 0.6 * nmse(plain[place], EXPERTS[place])


def test_both_formats_of_llama_imatrix_are_read(tmp_path):
    model = tmp_path / "model.gguf"
    gguf_tools.convert(LLAMA, model, outtype="f32", dequantize=True, sync=False)
    results = {}
    for form in ("gguf", "dat"):
        imatrix, out = tmp_path / f"imatrix.{form}", tmp_path / f"{form}.gguf"
        flags = "-m", model, "-f", ROOT / "pyproject.toml", "-o", imatrix, "--output-format", form
        tool = need("b9222").home / "bin/llama-imatrix"
        subprocess.run([tool, *flags, "-c", "64", "--chunks", "1", "-t", "1"], check=True, capture_output=True)
        assert not gguf_tools.convert(LLAMA, out, imatrix=imatrix, **Q4_K).warnings
        assert gguf_metadata(out)["quantize.imatrix.file"] == imatrix.name
        results[form] = gguf_data(out)
    gguf_tools.convert(LLAMA, tmp_path / "plain.gguf", **Q4_K)
    name = "blk.1.ffn_up.weight"
    assert results["gguf"][name] == results["dat"][name] != gguf_data(tmp_path / "plain.gguf")[name]


@pytest.mark.parametrize(
    ("entries", "mention"),
    [
        ({"blk.0.attn_q.weight": np.ones((1, 100))}, "100 values for blk.0.attn_q.weight, which needs 256"),
        ({"blk.9.attn_q.weight": np.ones((1, 256))}, "no entry for any tensor"),
        ({"blk.0.attn_q.weight": np.full((1, 256), np.nan)}, "NaN"),
        ({}, "is no importance matrix"),
    ],
)
@pytest.mark.parametrize("write", [write_imatrix, write_old_imatrix])
def test_another_models_or_a_damaged_one_is_refused(write, entries, mention, tmp_path, out):
    with pytest.raises(SourceError, match=mention):
        gguf_tools.convert(LLAMA, out, imatrix=write(tmp_path / "imatrix", entries), **Q4_K)
    assert not out.exists()


@pytest.mark.parametrize("write", [write_imatrix, write_old_imatrix])
def test_one_that_is_cut_short_is_refused(write, tmp_path, out):
    path = write(tmp_path / "imatrix", {"blk.0.attn_q.weight": np.ones((1, 256))})
    whole = path.read_bytes()
    for length in (0, 3, 10, 40, 900):
        path.write_bytes(whole[:length])
        with pytest.raises(SourceError, match="imatrix"):
            gguf_tools.plan(LLAMA, out, imatrix=path)


def test_the_user_hears_where_it_has_no_effect(tmp_path, out):
    path = write_imatrix(tmp_path / "imatrix", {"blk.0.attn_q.weight": np.ones((1, 256))})
    assert "changes nothing" in str(gguf_tools.plan(LLAMA, out, imatrix=path).warnings)
    assert "no entry for blk.0.attn_k.weight" in str(gguf_tools.convert(LLAMA, out, imatrix=path, **Q4_K).warnings)
