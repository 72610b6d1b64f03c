"""The types that ggml's own quantizer makes, held against llama-quantize and run on real builds."""

import subprocess
import sys

import numpy as np
import pytest

import gguf_tools
from gguf_tools import ConversionError, OptionError, UnsupportedError
from gguf_tools.output_types import FROM_GGML
from tests.support.corpus import LLAMA, MIXTRAL, ROOT, download, writable_copy
from tests.support.files import edit_tensors, gguf_data, gguf_tensors, gguf_values
from tests.support.imatrix import write_imatrix
from tests.support.runtimes import error_against_fixture, need, nmse
from tests.support.spread import WHOLE_MATRIX

# ggml takes 5 to 20 seconds to set up each of the other codebooks.
QUICK = ["IQ3_S", "IQ3_XXS", "TQ2_0", "TQ1_0", "Q2_0", "Q1_0"]
GUIDED = ["iq3_xs", *(["iq3_xxs", "iq2_m", "iq2_s", "iq2_xxs", "iq1_m", "iq1_s"] if WHOLE_MATRIX else [])]


def plain_file(folder, tmp_path):
    gguf_tools.convert(folder, tmp_path / "plain.gguf", outtype="f32", dequantize=True, sync=False)
    return tmp_path / "plain.gguf"


def llama_quantize(plain, outtype, *flags):
    path, tool = plain.with_name("theirs.gguf"), need("b9222").home / "bin/llama-quantize"
    subprocess.run([tool, *flags, plain, path, outtype, "1"], check=True, capture_output=True)
    return path


def from_ggml(path):
    return {name: data for name, (kind, data) in gguf_data(path).items() if kind.name in FROM_GGML}


def importance_for(plain):
    rng, tensors = np.random.default_rng(0), gguf_tensors(plain)
    shapes = {name: each.data.shape for name, each in tensors.items() if each.data.ndim > 1 and "blk" in name}
    return {name: rng.lognormal(0, 2, (np.prod(shape[:-2], dtype=int), shape[-1])) for name, shape in shapes.items()}


@pytest.mark.parametrize("outtype", ["iq3_s", "tq1_0"])
def test_the_bytes_are_llama_quantizes(outtype, tmp_path, out):
    plain = plain_file(LLAMA, tmp_path)
    gguf_tools.convert(plain, out, outtype=outtype, runtime=need("b9222").home / "bin", sync=False)
    assert len(from_ggml(out)) >= 10
    assert from_ggml(out) == from_ggml(llama_quantize(plain, outtype))
    assert np.isfinite(need("b9222").logits(out, [1, 2, 3])).all()


@pytest.mark.parametrize("outtype", GUIDED)
def test_each_expert_is_guided_as_by_llama_quantize(outtype, tmp_path, out):
    plain, build = plain_file(MIXTRAL, tmp_path), need("b9222")
    importance = importance_for(plain)
    imatrix = write_imatrix(tmp_path / "imatrix", importance)
    theirs = llama_quantize(plain, outtype, "--imatrix", imatrix)
    gguf_tools.convert(MIXTRAL, out, outtype=outtype, dequantize=True, imatrix=imatrix, runtime=build.home, sync=False)
    exact, *rounded = map(gguf_values, (plain, out, theirs))
    assert any("exps" in name for name in from_ggml(out))
    for name in from_ggml(out).keys() & importance.keys():
        weights = np.sqrt(importance[name])[:, None]
        ours, bar = (nmse(each[name] * weights, exact[name] * weights) for each in rounded)
        assert ours == pytest.approx(bar, rel=0.01), name
    assert error_against_fixture(build, out, MIXTRAL) <= 1.5 * error_against_fixture(build, theirs, MIXTRAL)


def test_a_type_needs_a_target_and_a_runtime_that_have_it(out):
    old, new = need("b9222"), need("0.3.38")
    with pytest.raises(OptionError, match=r"Q2_0: .* b9222 cannot load.* --target latest"):
        gguf_tools.plan(LLAMA, out, outtype="q2_0", dequantize=True, runtime=new.home)
    with pytest.raises(OptionError, match="has no Q2_0"):
        gguf_tools.plan(LLAMA, out, outtype="q2_0", dequantize=True, runtime=old.home, target="latest")
    report = gguf_tools.convert(LLAMA, out, outtype="q2_0", dequantize=True, runtime=new.home, target="latest")
    assert (report.file_type, report.oldest_build) == ("Q2_0", "latest")
    assert np.isfinite(new.logits(out, [1, 2, 3])).all()


def test_another_runtime_has_fewer_types(out):
    with pytest.raises(OptionError, match=r"transcribe\.cpp cannot load"):
        gguf_tools.plan(download("openai/whisper-tiny"), out, outtype="iq4_nl")


def test_the_extra_is_found_without_being_imported(monkeypatch, out):
    monkeypatch.syspath_prepend(need("0.3.38").home)
    assert "TQ2_0" in gguf_tools.convert(LLAMA, out, tensor_types={"ffn_up": "tq2_0"}, sync=False).types
    assert "llama_cpp" not in sys.modules


def test_what_is_lacking_is_said_before_any_work(tmp_path, out):
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken/libggml-base.so").write_text("no library")
    partial = write_imatrix(tmp_path / "imatrix", {"blk.0.ffn_up.weight": np.ones((1, 256))})
    for options, mention in [
        ({"outtype": "iq3_s"}, r"IQ3_S: .*--runtime .*pip install llama-cpp-python"),
        ({"outtype": "iq3_s", "runtime": LLAMA}, "holds no libggml-base"),
        ({"outtype": "iq3_s", "runtime": tmp_path / "broken"}, "cannot be loaded"),
        ({"outtype": "iq2_xs"}, "IQ2_XS: needs an importance matrix.*llama-imatrix"),
        ({"outtype": "iq2_xs", "imatrix": partial}, r"has no entry for blk\.0\.attn_q.*--tensor-type"),
    ]:
        with pytest.raises(ConversionError, match=mention):
            gguf_tools.convert(LLAMA, out, dequantize=True, **options)
    assert not list(tmp_path.glob("*out*"))


def test_a_huge_value_is_refused(tmp_path, out):
    folder = writable_copy(LLAMA, tmp_path)
    with edit_tensors(folder) as tensors:
        tensors["lm_head.weight"][3, 5] = 1e30
    with pytest.raises(UnsupportedError, match="too large for IQ3_S"):
        gguf_tools.convert(folder, out, tensor_types={"^output": "iq3_s"}, runtime=need("0.3.38").home)


EXTREMES = """
import sys, numpy as np
from gguf_tools import ggml
from gguf_tools.encoders.libggml import find_quantizer
from gguf_tools.planning.imatrix import relative_importance
from gguf_tools.storage import Reader
from gguf_tools.weights import OutOfRangeError

rng = np.random.default_rng(0)
rows = np.float32(rng.standard_normal((64, 256)) * 10 ** np.linspace(-30, 3, 64)[:, None] * (rng.random(256) < 0.7))
for kind in (ggml.TYPES[name] for name in sys.argv[2:]):
    quantize, out = find_quantizer(sys.argv[1], [kind]), np.empty(kind.bytes_for(rows.size), np.uint8)
    for sums in np.zeros(256), np.arange(256) // 255, 10 ** rng.uniform(-30, 30, 256):
        quantize(kind, rows, relative_importance(sums), out, Reader())
    for value in np.nan, -np.inf, 1e30:
        try:
            quantize(kind, np.where(rng.random(256) < 0.1, np.float32(value), rows), None, out, Reader())
        except OutOfRangeError:
            print("refused")
"""


def test_no_values_make_ggml_end_the_process():
    kinds = FROM_GGML if WHOLE_MATRIX else QUICK
    done = subprocess.run([sys.executable, "-c", EXTREMES, need("0.3.38").home, *kinds], capture_output=True, cwd=ROOT)
    assert (done.returncode, len(done.stdout.split())) == (0, 3 * len(kinds)), done.stderr
