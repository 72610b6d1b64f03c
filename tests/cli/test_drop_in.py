"""convert.py against the script that it stands in for."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest
import torch

from gguf_tools.cli import drop_in
from tests.support.corpus import LLAMA, QWEN3_FP8, ROOT, writable_copy
from tests.support.files import gguf_data, gguf_metadata, gguf_tensors
from tests.support.models import build_model, reference_logits
from tests.support.runtimes import PASSING_NMSE, error_against_fixture, logit_nmse, need, promised

# One process for all command lines, because importing that script takes seconds. It knows tokenizers by their hashes.
PEER = """
import json
import re, os, sys
sys.path.insert(0, sys.argv[1])
import convert_hf_to_gguf, conversion.base
conversion.base.TextModel.get_vocab_base_pre = lambda *_: "llama-bpe"
for folder, arguments in json.load(sys.stdin):
    os.chdir(folder)
    sys.argv[1:] = arguments
    convert_hf_to_gguf.main()
"""
ROPE = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "rope_theta": 500.0}
WIDE = {"hidden_size": 256, "intermediate_size": 256, "head_dim": 64}

LINES = [
    *(f"{model} --outtype {kind}" for model in ("Tiny-Llama", "qwen3-ft-v2") for kind in ("bf16", "f16", "q8_0")),
    "Tiny-Llama --outfile m.{ftype}.{FTYPE}.gguf --use-temp-file --no-lazy --verbose",
    "--outfile m.gguf --outtype f16 --split-max-size 50G Tiny-Llama",
    "Tiny-Llama --outfile m-{ftype}.gguf --split-max-tensors 8 --no-tensor-first-split",
    "Tiny-Llama --vocab-only",
    "qwen3-ft-v2 --outfile . --model-name Owl --metadata metadata.json",
    "f32 --outfile {ftype}.gguf",
    "nvfp4 --outfile {ftype}.gguf --outtype f16",
    "nvfp4 --outfile {ftype}.gguf --outtype q8_0",
    "fp8 --outfile {ftype}.gguf --fp8-as-q8",
]


@pytest.fixture
def ours(monkeypatch, capsys):
    def ours(*arguments):
        monkeypatch.setattr(sys, "argv", ["convert.py", *map(str, arguments)])
        try:
            drop_in.main()
        except SystemExit as error:
            return subprocess.CompletedProcess(arguments, error.code, *capsys.readouterr())
        return subprocess.CompletedProcess(arguments, 0, *capsys.readouterr())

    return ours


def save_bf16(folder, model_type, **settings):
    model = build_model(folder, model_type, **WIDE | settings).to(torch.bfloat16)
    model.save_pretrained(folder)
    return model.float()


def test_the_same_command_lines_give_the_same_names_and_tensors(ours, tmp_path, monkeypatch):
    (models := tmp_path / "models").mkdir()
    save_bf16(models / "Tiny-Llama", "llama", rope_parameters=ROPE | {"original_max_position_embeddings": 64})
    save_bf16(models / "qwen3-ft-v2", "qwen3", tie_word_embeddings=True)
    build_model(models / "f32", "llama")
    writable_copy(LLAMA, models, "nvfp4")
    writable_copy(QWEN3_FP8, models, "fp8")

    def workplace(name, line):
        (folder := tmp_path / name).mkdir()
        (folder / "metadata.json").write_text('{"general.basename": "Owl", "general.version": "v3"}')
        for model in set(line.split()) & {path.name for path in models.iterdir()}:
            writable_copy(models / model, folder, model)
        return folder

    def files(folder):
        return {path.relative_to(folder): path for path in sorted(folder.rglob("*.gguf"))}

    theirs = [workplace(f"theirs-{number}", line) for number, line in enumerate(LINES)]
    calls = json.dumps([(str(folder), line.split()) for folder, line in zip(theirs, LINES, strict=True)])
    peer = [sys.executable, "-c", PEER, need("0.3.38").home / "vendor/llama.cpp"]
    done = subprocess.run(peer, input=calls, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]

    for number, line in enumerate(LINES):
        monkeypatch.chdir(folder := workplace(f"ours-{number}", line))
        assert ours(*line.split()).returncode == 0
        mine, expected = files(folder), files(theirs[number])
        assert list(mine) == list(expected) != [], line
        assert len({gguf_metadata(next(iter(each.values())))["general.name"] for each in (mine, expected)}) == 1
        if not line.startswith("nvfp4"):  # where the scales go depends on our target
            assert_same_tensors(mine.values(), expected.values(), line)


def assert_same_tensors(ours, theirs, line):
    mine, expected = (
        {name: data for path in paths for name, data in gguf_data(path).items()} for paths in (ours, theirs)
    )
    assert mine.keys() == expected.keys(), line
    for name, (kind, data) in expected.items():
        assert mine[name][0] == kind, (line, name)
        if name == "rope_freqs.weight":
            np.testing.assert_allclose(np.frombuffer(mine[name][1], "f4"), np.frombuffer(data, "f4"), rtol=1e-6)
        else:
            assert mine[name][1] == data, (line, name)


def test_llama_cpps_tools_take_our_file_from_there(ours, tmp_path, out):
    tools, model = need("b9222").home / "bin", save_bf16(tmp_path / "model", "llama")
    assert ours(tmp_path / "model", "--outfile", out, "--outtype", "f16").returncode == 0
    subprocess.run([tools / "llama-quantize", out, tmp_path / "q8.gguf", "Q8_0", "1"], check=True)
    split = "--split", "--split-max-tensors", "15", tmp_path / "q8.gguf", tmp_path / "part"
    subprocess.run([tools / "llama-gguf-split", *split], check=True)
    ids, reference = reference_logits(model)
    assert logit_nmse(need("b9222").logits(tmp_path / "part-00001-of-00002.gguf", ids), reference) <= PASSING_NMSE


def test_the_script_itself_with_our_own_target(out):
    subprocess.run(
        [sys.executable, ROOT / "convert.py", LLAMA, "--outfile", out, "--target", "portable", "--no-mtp"], check=True
    )
    assert "NVFP4" not in {tensor.tensor_type.name for tensor in gguf_tensors(out).values()}
    for runtime in promised("portable"):
        assert error_against_fixture(runtime, out, LLAMA) <= PASSING_NMSE


def test_a_dry_run_prints_only_the_names(ours, out):
    done = ours(LLAMA, "--outfile", out, "--dry-run", "--split-max-tensors", 30)
    assert done.stdout.splitlines() == [str(out.with_name(f"out-0000{n}-of-00002.gguf")) for n in (1, 2)]
    assert list(out.parent.iterdir()) == []


def test_the_supported_models(ours):
    done = ours("--print-supported-models")
    assert (done.returncode, done.stdout) == (0, "")
    assert {"TEXT models:", "  - LlamaForCausalLM", "  - Qwen3ForCausalLM"} <= set(done.stderr.splitlines())


@pytest.mark.parametrize("flags", [*drop_in.LACKING, "--target-model-dir x", "--unheard-of"])
def test_a_flag_that_we_lack_is_refused_by_name(flags, ours, out):
    for arguments in [LLAMA, *flags.split()], [*flags.split(), LLAMA]:
        done = ours("--outfile", out, *arguments)
        assert (done.returncode, out.exists()) == (2, False)
        assert flags.split()[0] in done.stderr.partition("error: ")[2]


def test_ternary_weights_come_from_the_extra_and_leave_the_tables_in_f16(ours, out, monkeypatch):
    monkeypatch.setenv("LLAMA_CPP_LIB_PATH", str(need("0.3.38").home / "lib"))
    assert ours(QWEN3_FP8, "--outfile", out, "--outtype", "tq2_0").returncode == 0
    kinds = {name: tensor.tensor_type.name for name, tensor in gguf_tensors(out).items()}
    assert (kinds["token_embd.weight"], kinds["blk.0.ffn_up.weight"]) == ("F16", "TQ2_0")


def test_every_flag_of_that_script_is_known():
    script = (need("0.3.38").home / "vendor/llama.cpp/convert_hf_to_gguf.py").read_text("utf-8")
    flags = set(re.findall(r'"(--[\w-]+)",', script))
    assert len(flags) > 20
    assert flags <= drop_in._parser()._option_string_actions.keys()


def test_a_hub_id_needs_remote(ours):
    assert "--remote" in ours("acme/tiny").stderr
