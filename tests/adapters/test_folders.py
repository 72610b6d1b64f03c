"""Adapters as trainers leave them, their bases as configs name them, and the ways to ask for a conversion."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import gguf_tools
from tests.support.command import assert_refused, run
from tests.support.files import edit_json, gguf_data, gguf_metadata, read_tensors, write_tensors
from tests.support.hub import Hub
from tests.support.made import adapter_and_base, zoo_model
from tests.support.runtimes import need

WEIGHTS, CONFIG = "adapter_model.safetensors", "adapter_config.json"
Q = "base_model.model.model.layers.0.self_attn.q_proj"


@pytest.fixture
def base():
    return adapter_and_base("plain")[1]


@pytest.fixture
def adapter(base, tmp_path):
    """It names its base."""
    folder = shutil.copytree(adapter_and_base("plain")[0], tmp_path / "run/tuned")
    configure(folder, base_model_name_or_path=str(base))
    return folder


@pytest.fixture
def expected(base, tmp_path):
    return gguf_data(gguf_tools.convert(adapter_and_base("plain")[0], tmp_path / "expected.gguf", base=base).output)


def configure(folder, **settings):
    with edit_json(folder, CONFIG) as config:
        config |= settings


def test_the_base_is_by_default_the_one_that_it_names(adapter, expected, tmp_path):
    assert "Wrote" in run(adapter, tmp_path, check=True).stdout
    out = tmp_path / "Tuned-F32-LoRA.gguf"
    assert gguf_data(out) == expected
    keys = gguf_metadata(out)
    assert (keys["general.type"], keys["adapter.type"], keys["general.architecture"]) == ("adapter", "lora", "llama")
    assert not any(key.startswith(("tokenizer.", "llama.")) for key in keys)


def test_alora_lists_its_invocation(out):
    adapter, base = adapter_and_base("alora")
    gguf_tools.convert(adapter, out, base=base)
    assert gguf_metadata(out)["adapter.alora.invocation_tokens"] == [20, 21, 22]


def test_a_base_of_which_there_is_only_the_config(adapter, base, expected, tmp_path, out):
    (tmp_path / "bare").mkdir()
    shutil.copy(base / "config.json", tmp_path / "bare")
    assert gguf_data(gguf_tools.convert(adapter, out, base=tmp_path / "bare").output) == expected
    shutil.copy(zoo_model("llama", "nvfp4") / "config.json", tmp_path / "bare")
    with pytest.raises(gguf_tools.SourceError, match="only its config is there"):
        gguf_tools.plan(adapter, base=tmp_path / "bare", target="b9222-only")


def test_of_a_base_on_the_hub_only_headers_are_read_unless_it_is_merged(adapter, base, expected, tmp_path, out):
    configure(adapter, base_model_name_or_path="acme/base")
    hub = Hub(tmp_path / "home")
    try:
        hub.add("acme/base", base)
        hub.add("acme/tuned", adapter)
        run("acme/tuned", out, env=hub.environment(), cwd=tmp_path, check=True)
        assert gguf_data(out) == expected
        assert hub.sent("model.safetensors") - hub.sent(WEIGHTS) < 500_000
        assert "model.safetensors" not in hub.cached()
        run(adapter, out, "--merge", env=hub.environment(), cwd=tmp_path, check=True)
        assert "model.safetensors" in hub.cached()
    finally:
        hub.close()
    assert gguf_tools.verify(adapter, out, base=base).faults == ()


@pytest.mark.parametrize(
    ("named", "mention"),
    [
        ("/home/ann/models/base", "no model on this machine"),
        (r"C:\models\base", "no model on this machine"),
        (None, "does not name"),
        ("unsloth/Qwen3-8B-unsloth-bnb-4bit", "probably unsloth/Qwen3-8B."),
    ],
)
def test_a_base_that_cannot_serve(named, mention, adapter, out):
    configure(adapter, base_model_name_or_path=named)
    assert_refused(run(adapter, out), mention, "--base")


def test_the_wrong_base(adapter, tmp_path):
    with pytest.raises(gguf_tools.SourceError, match="the adapter was trained on"):
        gguf_tools.plan(adapter, base=zoo_model("phi3"))
    other = gguf_tools.convert(zoo_model("phi3"), tmp_path / "other.gguf").output
    file = gguf_tools.convert(adapter, tmp_path / "adapter.gguf").output
    assert f"The adapter does not fit {other}: it is for llama" in run("inspect", file, "--base", other).stdout


def test_of_an_unfinished_run_the_last_save_is_taken(adapter, expected, out):
    for step in 90, 1000:
        shutil.copytree(adapter, adapter.with_name(f"checkpoint-{step}"))
        (adapter.with_name(f"checkpoint-{step}") / "optimizer.pt").write_bytes(b"not read")
    (adapter.with_name("checkpoint-90") / WEIGHTS).write_bytes(b"not read")
    report = gguf_tools.convert(adapter.parent, out)
    assert (gguf_data(out), report.warnings[0].partition(" ")[0]) == (expected, "checkpoint-1000")


def test_a_pickled_adapter_with_the_names_of_a_live_model(adapter, expected, out):
    tensors = {name.replace(".weight", ".default.weight"): each for name, each in load_file(adapter / WEIGHTS).items()}
    torch.save(tensors, adapter / "adapter_model.bin")
    (adapter / WEIGHTS).unlink()
    assert gguf_data(gguf_tools.convert(adapter, out).output) == expected


def test_an_adapter_beside_a_whole_model_is_merged_only_if_asked(adapter, base, tmp_path, out):
    merged = gguf_data(gguf_tools.convert(adapter, tmp_path / "merged.gguf", merge=True).output)
    shutil.copytree(base, adapter, dirs_exist_ok=True)
    assert "pass --merge" in gguf_tools.convert(adapter, out).warnings[0]
    assert gguf_data(out) != merged == gguf_data(gguf_tools.convert(adapter, out, merge=True).output)
    assert gguf_tools.verify(adapter, out).ok


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("peft_type", "LOHA"),
        ("init_lora_weights", "olora"),
        ("layer_replication", [[0, 2], [1, 2]]),
        ("use_qalora", True),
        ("use_something_newer", True),
        ("use_dora", True),
        ("lora_alpha", "16"),
        ("alpha_pattern", {"(a+)+b": 2}),
        ("alpha_pattern", {"[": 2}),
    ],
)
def test_a_config_that_changes_the_maths_is_refused(key, value, adapter):
    configure(adapter, **{key: value})
    with pytest.raises(gguf_tools.ConversionError, match=f"{CONFIG}: {key} is "):
        gguf_tools.plan(adapter, merge=True)


@pytest.mark.parametrize(
    ("change", "mention"),
    [
        (lambda tensors: tensors.pop(f"{Q}.lora_B.weight"), "A and B"),
        (lambda tensors: tensors.update({f"{Q}.lora_E": np.ones((8, 1), np.float32)}), "does not have"),
        (lambda tensors: tensors[f"{Q}.lora_A.weight"].fill(np.nan), "NaN"),
        (dict.clear, "no tensors"),
    ],
    ids=["half", "unknown", "nan", "empty"],
)
@pytest.mark.parametrize("merge", [False, True])
def test_a_damaged_adapter(change, mention, merge, adapter, out):
    change(tensors := read_tensors(adapter))
    write_tensors(adapter / WEIGHTS, tensors)
    with pytest.raises(gguf_tools.ConversionError, match=f"{mention}|trained whole"):
        gguf_tools.convert(adapter, out, merge=merge)
    assert not out.exists()


def test_options_that_cannot_apply(adapter, base, tmp_path):
    file = gguf_tools.convert(base, tmp_path / "base.gguf").output
    for source, options in [
        (base, {"merge": True}),
        (base, {"base": base}),
        (file, {"adapters": [adapter]}),
        (adapter, {"base": file, "merge": True}),
        (adapter, {"outtype": "q4_k_m"}),
        (adapter, {"chat_template": "{{ messages }}"}),
        (base, {"adapters": {adapter: float("nan")}}),
    ]:
        with pytest.raises(gguf_tools.OptionError):
            gguf_tools.plan(source, **options)
    with pytest.raises(gguf_tools.OutputError, match="one of the inputs"):
        gguf_tools.plan(adapter, file, base=file)


def test_a_batch_merges_again_when_the_adapter_changes(adapter, base, tmp_path):
    manifest = tmp_path / "jobs.toml"
    jobs = "source = 'run/tuned'", f"source = '{base}'\nadapters = ['run/tuned:0.5']\nout = 'half.gguf'"
    manifest.write_text("".join(f"[[job]]\n{job}\n" for job in jobs))

    def statuses():
        return {job["status"] for job in json.loads(run("batch", manifest, "--json", check=True).stdout)["jobs"]}

    assert [statuses(), statuses()] == [{"converted"}, {"up to date"}]
    configure(adapter, lora_alpha=3)
    assert statuses() == {"converted"}


def test_the_drop_in_names_its_file_as_that_script_does_and_verify_takes_both(adapter, base):
    script = need("0.3.38").home / "vendor/llama.cpp/convert_lora_to_gguf.py"
    names = []
    for program in [script], ["-c", "from gguf_tools.cli.lora_drop_in import main; main()"]:
        subprocess.run([sys.executable, *program, adapter, "--base", base, "--outtype", "f16"], check=True)
        (file,) = adapter.glob("*.gguf")
        assert gguf_tools.verify(adapter, file).faults == ()
        names.append(file.name)
        file.unlink()
    assert names[0] == names[1]
