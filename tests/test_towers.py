"""Every model that sees or hears: its projector and its text file, judged together by the real libmtmd."""

import numpy as np
import pytest

import gguf_tools
from tests.support import media
from tests.support.files import gguf_tensors
from tests.support.made import tower_model
from tests.support.measurements import RUNTIME_OF
from tests.support.runtimes import PASSING_NMSE, RUNTIMES, logit_nmse
from tests.support.spread import SEED, WHOLE_MATRIX
from tests.towers.newer import CASES

# Right files give 3e-6, and 3e-5 for sound. Quick GELU in GELU's place gives 1.4e-4, which the common bar would pass.
F16_NMSE = 5e-5
# By default, only these are written in every type. They have each kind of patch kernel and position table, and sound.
SPREAD = {"qwen3_vl", "glm4v", "gemma3", "gemma4_e", "llama4", "kimi_k25", "mistral3-modelopt-nvfp4"}
# No one file is right on both builds, which put the class token in different places.
ONE_FILE_A_BUILD = ["internvl", "internvl_hf"]
# b9222 has the tower, but not the language model.
NEWER_DECODER = ["qwen4_exp"]


def runs(cases):
    """Each attainable case with a target's options, and the builds on which that file must be right, newest first."""
    for case in cases:
        if case in ONE_FILE_A_BUILD:
            yield pytest.param(case, {"target": "b9222-only"}, ("b9222",), id=f"{case}-b9222")
            yield pytest.param(case, {"target": "latest"}, ("0.3.38",), id=f"{case}-latest")
        elif CASES[case].right_on:
            yield pytest.param(case, {}, CASES[case].right_on, id=case)


def judges(builds):
    installed = [RUNTIMES[build] for build in builds if build in RUNTIMES]
    if not installed:
        pytest.skip(f"none of {builds} is in GGUF_TOOLS_BUILDS")
    return installed


def convert(case, out, **options):
    source = tower_model(case, SEED)
    return source, gguf_tools.convert(source, out, mmproj=out.with_name("mmproj.gguf"), sync=False, **options)


def embedding_errors(runtime, report, reference):
    files = report.output, report.projector.output
    rows = {"embeddings": media.image_embeddings(runtime, *files, reference["image"])}
    if "audio" in reference:
        rows["audio_embeddings"] = media.audio_embeddings(runtime, *files, reference["audio"])
    return {key: media.embedding_nmse(rows[key], reference[key]) for key in rows}


def logit_errors(runtime, report, reference):
    files, tokens = (report.output, report.projector.output), reference["tokens"]
    logits = {"logits": runtime.logits(report.output, tokens)}
    if "logits_after_image" in reference:
        logits["logits_after_image"] = media.logits_after_image(runtime, *files, reference["image"], tokens)
    return {key: logit_nmse(logits[key], reference[key]) for key in logits}


def assert_within(bar, measure, source, report, runtimes):
    reference = np.load(source / "reference.npz")
    errors = {runtime.name: measure(runtime, report, reference) for runtime in runtimes}
    assert all(error <= bar for by_key in errors.values() for error in by_key.values()), errors


@pytest.mark.parametrize(("case", "options", "builds"), list(runs(CASES)))
def test_in_the_default_types(case, options, builds, out):
    runtimes = judges(builds)
    source, report = convert(case, out, **options)
    assert_within(F16_NMSE, embedding_errors, source, report, runtimes)
    assert_within(PASSING_NMSE, logit_errors, source, report, runtimes)
    limiting = report if case in NEWER_DECODER else report.projector
    assert RUNTIME_OF[limiting.oldest_build.removesuffix("-only")] == builds[-1]
    assert gguf_tools.verify(source, report.projector.output).faults == ()
    assert gguf_tools.verify(source, report.output).faults == ()


@pytest.mark.parametrize("kind", ["f32", "bf16", "q8_0"])
@pytest.mark.parametrize(("case", "options", "builds"), list(runs(CASES if WHOLE_MATRIX else sorted(SPREAD))))
def test_in_another_type(case, options, builds, kind, out):
    runtimes = judges(builds)
    source, report = convert(case, out, mmproj_type=kind, **options)
    assert kind.upper() in {tensor.tensor_type.name for tensor in gguf_tensors(report.projector.output).values()}
    assert_within(media.PASSING_EMBEDDING_NMSE[kind], embedding_errors, source, report, runtimes)
    assert gguf_tools.verify(source, report.projector.output).faults == ()


@pytest.mark.parametrize("case", ONE_FILE_A_BUILD)
def test_a_target_that_spans_builds_which_need_different_files_is_refused_with_both_ways_out(case, out):
    with pytest.raises(gguf_tools.ConversionError, match=r"(?s)(?=.*--target b9222-only)(?=.*--target latest)"):
        convert(case, out)
    assert list(out.parent.iterdir()) == []


@pytest.mark.parametrize("case", [case for case, tower in CASES.items() if not tower.right_on])
def test_a_tower_that_no_build_runs_rightly_is_refused(case, out):
    with pytest.raises(gguf_tools.UnsupportedError, match=r"llama\.cpp"):
        convert(case, out)
    assert list(out.parent.iterdir()) == []
