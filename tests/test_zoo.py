"""Every type of the zoo whose class the command lists, judged by the real builds that its row names."""

import json
import math
import unicodedata

import pytest

import gguf_tools
from tests.support.command import run
from tests.support.files import read_tensors
from tests.support.made import zoo_model
from tests.support.measurements import RUNTIME_OF
from tests.support.runtimes import PASSING_NMSE, RUNTIMES, error_against_fixture
from tests.support.spread import SEED, is_in_spread
from tests.support.texts import AWKWARD
from tests.support.vocabularies import disagreements, library_encoder
from tests.zoo.quantize import ENCODINGS
from tests.zoo.table import MODELS

# Families whose class has no row. Their own tests build their models, most of them from a twin's.
WITHOUT_A_ROW = {
    *("Baichuan", "ChatGLM", "Command A Vision and A+", "EXAONE 3", "InternLM 2", "InternLM 3", "InternVL"),
    *("InternVL Chat", "Kimi-VL", "LFM3-VL", "MiMo-V2.5", "MiniCPM", "MiniMax-01", "MiniMax-Text-01 and M1"),
    *("Mistral 4", "Mistral's own format", "Mllama", "Phi-4-multimodal", "Qwen", "Whisper"),
    *("BERT", "RoBERTa", "XLM-RoBERTa", "CamemBERT", "DistilBERT", "NomicBERT", "Jina Embeddings v3", "EuroBERT"),
    *("ModernBERT", "ModernBERT classifier", "EmbeddingGemma", "EmbeddingGemma 2"),
}

FAMILIES = json.loads(run("architectures", "--json", check=True).stdout)["families"]
CLASSES = {name for family in FAMILIES for name in family["classes"]}
TYPES = [name for name, model in MODELS.items() if model.published_class in CLASSES and model.right_on]
UNATTAINABLE = [name for name, model in MODELS.items() if not model.right_on]
TEXTS = [unicodedata.normalize("NFC", text) for text in AWKWARD]  # llama.cpp has no normalizer


def judges(name, every_build=True):
    """The installed builds that its row names, newest first."""
    builds = [RUNTIMES[build] for build in MODELS[name].right_on if build in RUNTIMES]
    if not builds:
        pytest.skip(f"none of {MODELS[name].right_on} is in GGUF_TOOLS_BUILDS")
    return builds if every_build else builds[:1]


def assert_right(source, out, builds, bar=PASSING_NMSE):
    errors = {runtime.name: error_against_fixture(runtime, out, source) for runtime in builds}
    assert max(errors.values()) <= bar, errors
    assert gguf_tools.verify(source, out).faults == ()


@pytest.mark.parametrize("name", TYPES)
def test_with_no_flags(name, out):
    builds, source = judges(name, is_in_spread(name, "builds")), zoo_model(name, seed=SEED)
    gguf_tools.convert(source, out, sync=False)
    assert_right(source, out, builds)
    for runtime in builds:
        assert disagreements(runtime, out, library_encoder(source), TEXTS) == [], runtime.name


@pytest.mark.parametrize("name", TYPES)
def test_in_f32(name, out):
    builds, source = judges(name, is_in_spread(name, "builds")), zoo_model(name, seed=SEED)
    report = gguf_tools.convert(source, out, outtype="f32", sync=False)
    if is_in_spread(name, "builds"):  # whatever the summary promises must hold too
        promised = list(RUNTIME_OF.values())[list(RUNTIME_OF).index(report.oldest_build) :]
        builds = {*builds, *(RUNTIMES[build] for build in promised if build in RUNTIMES)}
    assert_right(source, out, builds, MODELS[name].f32_nmse)


@pytest.mark.parametrize(
    ("name", "encoding"),
    [(name, each) for name in TYPES for each in ENCODINGS if MODELS[name].tier <= 2 and is_in_spread(name, each)],
)
def test_quantized(name, encoding, tmp_path, out):
    builds, source = judges(name), zoo_model(name, encoding, SEED)
    report = gguf_tools.convert(source, out, sync=False)
    assert any(encoding in tensor.scheme.lower() for tensor in report.tensors)
    assert_right(source, out, builds)

    latest = gguf_tools.convert(source, tmp_path / "latest.gguf", target="latest", sync=False).output
    if builds[0].name == "0.3.38":
        assert_right(source, latest, builds[:1])
    assert_right(source, gguf_tools.convert(latest, tmp_path / "repaired.gguf", sync=False).output, builds)


@pytest.mark.parametrize("name", UNATTAINABLE)
def test_what_no_build_runs_rightly_is_refused_with_the_reason(name):
    with pytest.raises(gguf_tools.UnsupportedError, match=r"but llama\.cpp "):
        gguf_tools.plan(zoo_model(name, seed=SEED))


def test_every_attainable_type_has_a_family():
    assert set(MODELS) == {*TYPES, *UNATTAINABLE}


def test_every_family_has_a_row():
    judged = {MODELS[name].published_class for name in TYPES}
    assert {family["family"] for family in FAMILIES if judged.isdisjoint(family["classes"])} == WITHOUT_A_ROW


@pytest.mark.parametrize("name", ["qwen3_moe", "gpt_oss", "gemma4.moe"], ids=["apart", "input-major", "output-major"])
def test_no_two_matrices_or_experts_share_a_global_scale(name):
    """Or the judgements above would not see one take another's."""
    tensors = read_tensors(zoo_model(name, "nvfp4", SEED))
    scales = [scale for key, stored in tensors.items() if key.endswith("weight_scale_2") for scale in stored.flat]
    matrices = sum(math.prod(codes.shape[:-2]) for codes in tensors.values() if codes.dtype == "uint8")
    assert len(set(scales)) == matrices > 32
