import json
import pickle

import gguf
import numpy as np
import pytest

import gguf_tools
from tests.support.command import assert_refused, run
from tests.support.corpus import LLAMA, MIXTRAL, QWEN2, QWEN3_FP8, fixture
from tests.support.files import read_tensors, rewrite_gguf
from tests.support.peer import convert_with_peer
from tests.support.runtimes import PASSING_NMSE, RUNTIMES, RuntimeRefusedError, error_against_fixture

BUILDS = {"b8819": "0.3.21", "b9222": "b9222", "latest": "0.3.38"}
F32 = gguf.GGMLQuantizationType.F32


def verdicts(path):
    return {verdict.build: verdict for verdict in gguf_tools.inspect(path).builds}


def outcome(runtime, path, source):
    try:
        return "right" if error_against_fixture(runtime, path, source) <= PASSING_NMSE else "wrong"
    except RuntimeRefusedError:
        return "refused"


def assert_verdicts(path, source, expected):
    """They are as expected, and the real builds bear them out."""
    said = {build: verdict.status for build, verdict in verdicts(path).items()}
    assert " ".join(said.values()) == expected
    for build, name in BUILDS.items():
        if name in RUNTIMES:
            assert outcome(RUNTIMES[name], path, source) == said[build], name


def test_a_file_of_llama_cpps_converter_is_flagged_and_is_right_after_repair(tmp_path, out):
    theirs = convert_with_peer(QWEN2, tmp_path / "theirs.gguf", "qwen2")
    assert_verdicts(theirs, QWEN2, "wrong wrong right")
    assert set(verdicts(theirs)["b9222"].problems["scale ignored"]) == {
        f"blk.{layer}.ffn_{role}.scale" for layer in (0, 1) for role in ("gate", "up", "down")
    }
    assert "wrong on b9222" in " ".join(gguf_tools.verify(QWEN2, theirs).notes)

    gguf_tools.convert(theirs, out, sync=False)
    assert_verdicts(out, QWEN2, "right right right")
    assert gguf_tools.verify(QWEN2, out).faults == ()


@pytest.mark.parametrize(
    ("name", "target", "expected"),
    [
        ("llama-modelopt-nvfp4", "b9222", "wrong right right"),
        ("llama-modelopt-nvfp4", "b8900", "right right right"),
        ("llama-modelopt-nvfp4-lmhead", "b9222", "refused right right"),
        ("llama-modelopt-nvfp4-kvfp8", "latest", "refused refused right"),
        ("llama-modelopt-fp8", "latest", "refused refused right"),
        ("llama_bias-modelopt-nvfp4", "latest", "wrong wrong right"),
        ("gemma4_moe-modelopt-nvfp4", "b9222", "refused right right"),
        ("qwen3_5-modelopt-nvfp4", "b9222", "refused right right"),
    ],
)
def test_verdicts_are_what_the_builds_do(name, target, expected, out):
    gguf_tools.convert(fixture(name), out, target=target, sync=False)
    assert_verdicts(out, fixture(name), expected)
    assert gguf_tools.inspect(fixture(name), target=target).builds == gguf_tools.inspect(out).builds


@pytest.mark.parametrize(
    ("side", "value", "expected"),
    [
        ("blk.0.ffn_up.scale", 1, "right right right"),
        ("blk.0.ffn_up.weight.scale", 1, "refused refused refused"),
        ("token_embd.scale", 1, "refused refused refused"),
        ("output.scale", 2, "refused refused refused"),  # of a tied head
    ],
)
def test_side_tensors_that_we_never_write(side, value, expected, out):
    source = QWEN2 if "ffn" in side else QWEN3_FP8
    gguf_tools.convert(source, out, target="portable", sync=False)
    rewrite_gguf(out, lambda _, tensors: tensors.update({side: (np.float32([value]), F32)}))
    assert_verdicts(out, source, expected)


def test_an_architecture_that_was_not_measured_is_not_vouched_for(out):
    gguf_tools.convert(LLAMA, out, sync=False)
    rewrite_gguf(out, lambda metadata, _: setattr(metadata["general.architecture"], "value", "rwkv7"))
    assert {verdict.status for verdict in verdicts(out).values()} == {"unknown"}


def test_a_checkpoint_and_its_file_show_the_same_scales(out):
    gguf_tools.convert(MIXTRAL, out, target="latest", sync=False)  # which moves no power of two into them
    stored = read_tensors(MIXTRAL)
    scales = [stored[f"model.layers.1.block_sparse_moe.experts.{i}.w2.weight_scale_2"].item() for i in range(4)]
    for path in MIXTRAL, out:
        found = gguf_tools.inspect(path)
        tensor = next(tensor for tensor in found.tensors if tensor.name == "blk.1.ffn_down_exps.weight")
        assert (tensor.scales, tensor.fate) == (pytest.approx(scales), "side tensor")
        assert found.schemes["NVFP4"]["bits_per_weight"] == 4.5
        assert pickle.loads(pickle.dumps(found)) == found


@pytest.mark.parametrize(
    ("name", "bits"),
    [("qwen3-hf-fp8-block", 8), ("llama-ct-w4a16", 4.125), ("qwen2-awq", 4.2), ("gpt_oss-mxfp4", 4.25)],
)
def test_bits_per_weight_are_those_that_are_stored(name, bits):
    schemes = gguf_tools.inspect(fixture(name)).schemes.values()
    assert min(scheme["bits_per_weight"] for scheme in schemes) == pytest.approx(bits, abs=0.05)


def test_the_command(tmp_path, out):
    gguf_tools.convert(QWEN2, out, target="latest", sync=False)
    text = run("inspect", out, "--tensors", r"blk\.1\.ffn_up").stdout
    assert "scale ignored: ffn_gate, ffn_up, ffn_down" in text
    assert ("blk.1.ffn_up.weight" in text, "blk.0.ffn_up.weight" in text) == (True, False)
    assert "Apple GPUs" in text

    found = json.loads(run("inspect", QWEN2, "--json", "--tensors", "ffn_up").stdout)
    assert (found["format"], found["kind"], found["architecture"]) == (1, "checkpoint", "qwen2")
    assert [tensor["fate"] for tensor in found["tensors"]] == ["folded", "folded"]
    assert_refused(run("inspect", tmp_path / "absent.gguf"), "absent.gguf")
    assert run("inspect", out, "--tensors", "(").returncode == 2
