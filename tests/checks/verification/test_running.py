"""verify --runtime, and the command."""

import json

import pytest

import gguf_tools
from tests.support.command import assert_refused, run
from tests.support.corpus import LLAMA, MIXTRAL, QWEN2
from tests.support.files import rewrite_gguf
from tests.support.runtimes import need


def kinds(source, out, runtime):
    return {fault.kind for fault in gguf_tools.verify(source, out, runtime=runtime).faults}


@pytest.mark.parametrize("source", [QWEN2, MIXTRAL], ids=["bpe", "sentencepiece"])
def test_a_sound_file_runs(source, runtime, out):
    gguf_tools.convert(source, out, sync=False)
    assert kinds(source, out, runtime.home) == set()


def test_by_llama_cpps_programs(out):
    gguf_tools.convert(LLAMA, out, sync=False)
    result = gguf_tools.verify(LLAMA, out, runtime=need("b9222").home / "bin")
    assert result.ok
    assert result.runtime.endswith("llama-results")


def test_a_build_that_doubles_a_scale(out):
    gguf_tools.convert(LLAMA, out, sync=False)
    faults = gguf_tools.verify(LLAMA, out, runtime=need("0.3.21").home).faults
    assert [(each.subject, each.kind) for each in faults] == [
        (f"blk.{layer}.attn_output.scale", "scale applied twice") for layer in (0, 1)
    ]


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        (lambda metadata, _: setattr(metadata["tokenizer.ggml.pre"], "value", "llama-bpe"), "wrong token ids"),
        (lambda _, tensors: tensors.pop("blk.0.attn_norm.weight"), "does not run"),
        (lambda _, tensors: tensors["output_norm.weight"][0].fill(3e38), "not finite"),
    ],
)
def test_what_the_runtime_shows(change, kind, out):
    gguf_tools.convert(QWEN2, out, sync=False)
    rewrite_gguf(out, change)
    assert kind in kinds(QWEN2, out, need("0.3.38").home)


def test_the_command(out):
    gguf_tools.convert(LLAMA, out, sync=False)
    done = run("verify", LLAMA, out)
    assert (done.returncode, "matches" in done.stdout) == (0, True)

    rewrite_gguf(out, lambda _, tensors: tensors.pop("blk.1.attn_output.scale"))
    done = run("verify", LLAMA, out)
    assert done.returncode == 1
    assert "blk.1.attn_output.weight: scale missing" in done.stdout
    result = json.loads(run("verify", LLAMA, out, "--json").stdout)
    assert (result["format"], result["ok"], len(result["faults"])) == (1, False, 1)

    out.write_bytes(out.read_bytes()[:-1000])
    assert_refused(run("verify", LLAMA, out), "cut short")
