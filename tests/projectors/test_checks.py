"""Inspecting, verifying and repairing projectors, whoever wrote them."""

import gguf
import numpy as np
import pytest

import gguf_tools
from tests.support import media
from tests.support.command import run
from tests.support.files import gguf_data, rewrite_gguf
from tests.support.made import tower_model
from tests.support.peer import convert_with_peer
from tests.support.runtimes import need

F32 = gguf.GGMLQuantizationType.F32
UP = "v.blk.1.ffn_up"


def both(case, out, mmproj, **options):
    gguf_tools.convert(source := tower_model(case), out, mmproj=mmproj, sync=False, **options)
    return source


def error(runtime, source, out, mmproj):
    reference = np.load(source / "reference.npz")
    return media.embedding_nmse(
        media.image_embeddings(runtime, out, mmproj, reference["image"]), reference["embeddings"]
    )


def test_inspect_describes_it_and_says_that_it_fits(out, mmproj):
    both("qwen3_vl", out, mmproj)
    shown = run("inspect", out, "--mmproj", mmproj, check=True).stdout
    assert "vision: qwen3vl_merger, 4 blocks of width 64, for a language model of width 256" in shown
    assert f"The projector fits {out}." in shown
    assert [each.status for each in gguf_tools.inspect(mmproj).builds] == ["unknown", "right", "right"]
    assert gguf_tools.inspect(tower_model("qwen3_vl"), only_mmproj=True).towers == gguf_tools.inspect(mmproj).towers


def test_inspect_says_why_it_does_not_fit(out, mmproj, tmp_path):
    both("qwen3_vl", tmp_path / "own.gguf", mmproj)
    gguf_tools.convert(tower_model("idefics3"), out)
    rewrite_gguf(out, lambda keys, _: keys.update({"llama.embedding_length": gguf.GGUFValue(512, 4)}))
    width, sections, deepstack = gguf_tools.inspect(out, mmproj=mmproj).misfits
    assert "width 256, and the language model takes 512" in width
    assert "rope.dimension_sections" in sections
    assert "2 deepstack features, and the language model takes 0" in deepstack
    with pytest.raises(gguf_tools.OptionError, match="must name a projector"):
        gguf_tools.inspect(mmproj, mmproj=out)


@pytest.mark.parametrize(
    ("change", "subject"),
    [
        (lambda _, tensors: tensors.update({f"{UP}.weight": (tensors[f"{UP}.weight"][0] * 2, F32)}), f"{UP}.weight"),
        (lambda _, tensors: tensors.pop("v.post_ln.bias"), "v.post_ln.bias"),
        (lambda keys, _: keys.pop("clip.use_gelu"), "clip.use_gelu"),
    ],
    ids=["doubled", "missing", "activation"],
)
def test_verify_finds_a_fault(change, subject, out, mmproj):
    source = both("idefics3", out, mmproj, mmproj_type="f32")
    assert gguf_tools.verify(source, out, mmproj=mmproj, mmproj_type="f32").ok
    rewrite_gguf(mmproj, lambda keys, tensors: (change(keys, tensors), keys.pop("gguf_tools.version")))
    assert [fault.subject for fault in gguf_tools.verify(source, mmproj).faults] == [subject]
    assert run("verify", source, out, "--mmproj", mmproj).returncode == 1


def test_side_tensors_are_wrong_and_can_be_repaired(out, mmproj, tmp_path):
    source, runtime = both("idefics3", out, mmproj, mmproj_type="f32"), need("0.3.38")

    def take_out_a_scale(keys, tensors):
        tensors[f"{UP}.weight"] = tensors[f"{UP}.weight"][0] * 8, F32
        tensors[f"{UP}.scale"] = np.array([1 / 8], np.float32), F32
        del keys["gguf_tools.version"], keys["gguf_tools.target"]

    rewrite_gguf(mmproj, take_out_a_scale)
    assert error(runtime, source, out, mmproj) > 0.1
    found = gguf_tools.inspect(mmproj)
    assert {(each.status, *each.problems) for each in found.builds} == {("wrong", "scale ignored")}
    assert "gguf-convert OLD.gguf NEW.gguf" in found.notes[0]
    assert [(each.subject, each.kind) for each in gguf_tools.verify(source, mmproj).faults] == [
        (f"{UP}.scale", "scale ignored")
    ]

    repaired = gguf_tools.convert(mmproj, tmp_path / "repaired.gguf").output
    assert error(runtime, source, out, repaired) <= media.PASSING_EMBEDDING_NMSE["auto"]
    assert gguf_tools.verify(source, repaired).ok
    assert gguf_tools.verify(mmproj, repaired).ok
    before, after = gguf_data(mmproj), gguf_data(repaired)
    assert [name for name in before if before[name] != after.get(name)] == [f"{UP}.weight", f"{UP}.scale"]


@pytest.mark.parametrize(("made_for", "wanted"), [("latest", "b9222-only"), ("b9222-only", "latest")])
def test_internvl_is_repaired_for_the_other_build(made_for, wanted, out, mmproj, tmp_path):
    source = both("internvl", out, mmproj, target=made_for)
    assert [each.status for each in gguf_tools.inspect(mmproj).builds[1:]].count("wrong") == 1
    assert not gguf_tools.verify(source, mmproj, target=wanted).ok
    repaired = gguf_tools.convert(mmproj, tmp_path / "repaired.gguf", target=wanted).output
    assert gguf_data(repaired) == gguf_data(gguf_tools.convert(source, out, only_mmproj=True, target=wanted).output)


@pytest.mark.parametrize(("case", "is_right"), [("gemma4_e", True), ("llama4", False)])
def test_verify_judges_the_projector_of_llama_cpps_converter(case, is_right, mmproj):
    source = tower_model(case)
    faults = gguf_tools.verify(source, convert_with_peer(source, mmproj, "", "--mmproj")).faults
    assert (faults == ()) == is_right, faults
