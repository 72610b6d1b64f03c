"""A GGUF source obeys the options, and the rules, that its checkpoint would."""

import gguf
import numpy as np
import pytest

import gguf_tools
from tests.support.corpus import LLAMA, QWEN2, download, fixture
from tests.support.files import gguf_data, gguf_metadata, rewrite_gguf
from tests.support.runtimes import need

WITH_MTP = "glm4_moe-modelopt-nvfp4", "qwen3_5-modelopt-nvfp4"
MARKER = "general.tensor_extra.name", "general.tensor_extra.prec_a4"


def convert(source, out, **options):
    return gguf_tools.convert(source, out, sync=False, **options).output


@pytest.mark.parametrize("options", [{"outtype": "nvfp4"}, {"mtp": False}], ids=str)
@pytest.mark.parametrize("name", WITH_MTP)
def test_mtp_layers(name, options, runtime, tmp_path, out):
    convert(convert(fixture(name), tmp_path / "old.gguf", target="latest"), out, **options)
    direct = convert(fixture(name), tmp_path / "direct.gguf", **options)
    assert gguf_data(out) == gguf_data(direct)
    assert np.isfinite(runtime.logits(out, [5, 6])).all()
    assert gguf_tools.verify(tmp_path / "old.gguf", out).faults == ()


def test_a_scale_in_an_mtp_layer_is_mended(runtime, tmp_path, out):
    def add_scale(_, tensors):
        tensors["blk.2.attn_output.scale"] = np.float32([0.5]), gguf.GGMLQuantizationType.F32

    rewrite_gguf(old := convert(fixture(WITH_MTP[0]), tmp_path / "old.gguf"), add_scale)
    assert "blk.2.attn_output.scale" not in gguf_data(convert(old, out))
    assert np.isfinite(runtime.logits(out, [5, 6])).all()


@pytest.mark.parametrize("outtype", ["q8_0", "nvfp4"])
def test_whisper_keeps_the_types_that_its_runtime_needs(outtype, tmp_path, out):
    import transcribe_cpp

    source = download("openai/whisper-tiny")
    convert(convert(source, tmp_path / "old.gguf"), out, outtype=outtype)
    assert gguf_data(out) == gguf_data(convert(source, tmp_path / "direct.gguf", outtype=outtype))
    transcribe_cpp.Model(str(out))


@pytest.fixture
def mix(tmp_path):
    return convert(LLAMA, tmp_path / "Tiny-Q4_K_M.gguf", outtype="q4_k_m", dequantize=True)


def test_a_mix_takes_the_type_that_is_asked_for_and_its_name(mix, tmp_path):
    report = gguf_tools.convert(mix, tmp_path, outtype="f16", sync=False)
    assert (report.output.name, set(report.types)) == ("Tiny-F16.gguf", {"F16", "F32"})


def test_a_mix_that_stays_keeps_its_name(mix, tmp_path):
    (tmp_path / "other").mkdir()
    assert gguf_tools.plan(mix, tmp_path / "other").output.name == mix.name
    assert gguf_tools.plan(mix, tmp_path).output.name == "Tiny-Q4_K_M-repaired.gguf"


def test_the_weight_only_marker_is_added_to(tmp_path, out):
    old = convert(fixture("qwen3-ct-nvfp4a16"), tmp_path / "old.gguf", target="latest")
    before = gguf_metadata(old)[MARKER[0]]
    convert(old, out, target="latest", dequantize=False, tensor_types={r"blk\.0\.attn_q\.": "bf16"})
    convert(out, old, target="latest", outtype="nvfp4")
    assert len(gguf_metadata(out)[MARKER[0]]) == len(before) - 1
    assert sorted(gguf_metadata(old)[MARKER[0]]) == sorted(before)
    assert np.isfinite(need("0.3.38").logits(old, [5, 6])).all()
    assert not gguf_metadata(convert(old, out, target="portable")).keys() & set(MARKER)


@pytest.mark.parametrize(
    ("options", "note"),
    [
        ({"mtp": False}, "--no-mtp changes nothing"),
        ({"stream": True}, "--stream changes nothing"),
        ({"fp8_as_q8": True}, "--fp8-as-q8 changes nothing"),
        ({"outtype": "f16"}, "--dequantize would send them to F16"),
        ({"outtype": "f16", "vocab_only": True}, "--outtype changes nothing"),
    ],
)
def test_an_option_that_cannot_apply_is_noted(options, note, out):
    for source in QWEN2, convert(QWEN2, out):
        assert any(note in warning for warning in gguf_tools.plan(source, **options).warnings)


def test_a_side_past_the_limit_is_refused(out):
    def widen(_, tensors):
        tensors["wide"] = np.zeros((1 << 22) + 1, np.float16), gguf.GGMLQuantizationType.F16

    rewrite_gguf(convert(LLAMA, out), widen)
    with pytest.raises(gguf_tools.SourceError, match=r"wide the shape .* past the limit"):
        gguf_tools.plan(out)


def test_side_tensors_come_with_a_word_on_adapters():
    notes = {
        target: " ".join(gguf_tools.plan(LLAMA, target=target).warnings) for target in ("b9222", "latest", "portable")
    }
    assert [target for target in notes if "LoRA" in notes[target]] == ["b9222"]
