"""Folders as people have them: each converts as its clean base does, or is refused for the right reason."""

import importlib.util
import json
import os
import subprocess
import sys

import pytest

import gguf_tools
from tests.support.command import assert_refused, run
from tests.support.corpus import CORPUS, LLAMA, corpus, fixture, writable_copy
from tests.support.files import edit_json, edit_tensors, gguf_data, gguf_metadata, read_tensors, write_tensors

NOT_UTF8 = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


def case_names():
    if CORPUS is None:
        return []
    spec = importlib.util.spec_from_file_location("folders", CORPUS / "folders/make.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return list(module.cases)


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    root = tmp_path_factory.mktemp("folders")
    subprocess.run([sys.executable, "-B", corpus() / "folders/make.py", corpus() / "checkpoints", root], check=True)
    return {
        case["name"]: case | {"source": root / case["source"]}
        for case in json.loads((root / "cases.json").read_bytes())
    }


def what_runs(path):
    """All but the labels."""
    keys = {
        key: value
        for key, value in gguf_metadata(path).items()
        if key.startswith(("llama.", "qwen", "tokenizer.ggml."))
    }
    return gguf_data(path), {
        key: value for key, value in keys.items() if not key.endswith(("eot_token_id", "eom_token_id"))
    }


def assert_same_as(base, out):
    clean = out.with_name("clean.gguf")
    gguf_tools.convert(base, clean, sync=False)
    assert what_runs(out) == what_runs(clean)


@pytest.mark.parametrize("name", case_names())
def test_case(name, cases, out):
    case = cases[name]
    if case["expect"] == "same":
        gguf_tools.convert(case["source"], out, sync=False)
        assert_same_as(fixture(case["base"]), out)
        assert case.get("metadata", {}).items() <= gguf_metadata(out).items()
    else:
        with pytest.raises(gguf_tools.ConversionError) as refusal:
            gguf_tools.convert(case["source"], out)
        assert any(word.lower() in str(refusal.value).lower() for word in case["mentions"])
        assert not isinstance(refusal.value, gguf_tools.OptionError)
        assert not list(out.parent.iterdir())


def test_under_a_locale_that_is_not_utf8(tmp_path):
    folder = writable_copy(LLAMA, tmp_path, "modèle 模型")
    (folder / "chat_template.jinja").write_bytes("«{{ x }}»".encode())
    (folder / "model-00002-of-00004.safetensors").rename(folder / "деталь.safetensors")
    index = folder / "model.safetensors.index.json"
    index.write_bytes(index.read_bytes().replace(b"model-00002-of-00004", "деталь".encode()))
    (tmp_path / "out").mkdir()

    done = run(folder, tmp_path / "out", env=os.environ | NOT_UTF8)
    assert done.returncode == 0, done.stderr
    (written,) = (tmp_path / "out").iterdir()
    assert gguf_metadata(written)["tokenizer.chat_template"] == "«{{ x }}»"
    assert "模型" in gguf_metadata(written)["general.name"]

    with edit_tensors(folder) as tensors:
        tensors["模型.weight"] = tensors["model.norm.weight"]
    assert_refused(run(folder, tmp_path / "out", env=os.environ | NOT_UTF8), "\\u6a21\\u578b.weight")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_text_files_read_the_same_in_any_unicode_encoding(encoding, tmp_path, out):
    folder = writable_copy(LLAMA, tmp_path)
    (folder / "chat_template.jinja").write_bytes("{{ a }}\n«b»".encode())
    for path in *folder.glob("*.json"), folder / "chat_template.jinja":
        path.write_bytes(path.read_bytes().decode().replace("\n", "\r\n").encode(encoding))
    gguf_tools.convert(folder, out)
    assert_same_as(LLAMA, out)
    assert gguf_metadata(out)["tokenizer.chat_template"] == "{{ a }}\n«b»"


def test_whole_numbers_may_have_a_point(tmp_path, out):
    folder = writable_copy(LLAMA, tmp_path)
    for path in folder.glob("*config.json"):
        path.write_text(json.dumps(json.loads(path.read_bytes(), parse_int=float)))
    gguf_tools.convert(folder, out)
    assert_same_as(LLAMA, out)


def test_an_index_says_which_of_two_copies_is_meant(tmp_path, out):
    folder = writable_copy(LLAMA, tmp_path)
    tensors = read_tensors(folder)
    write_tensors(folder / "a.safetensors", tensors)
    write_tensors(
        folder / "b.safetensors",
        {"model.norm.weight": tensors["model.norm.weight"] * 2, "lm_head.weight": tensors["lm_head.weight"]},
    )
    with edit_json(folder, "model.safetensors.index.json") as index:
        index["weight_map"] = dict.fromkeys(tensors, "a.safetensors") | {"lm_head.weight": "b.safetensors"}
    gguf_tools.convert(folder, out)
    assert_same_as(LLAMA, out)


def test_a_missing_shard_is_known_by_its_siblings_names(tmp_path):
    folder = writable_copy(LLAMA, tmp_path)
    for name in "model.safetensors.index.json", "model-00004-of-00004.safetensors", "model-00001-of-00004.safetensors":
        (folder / name).unlink()
    with pytest.raises(gguf_tools.SourceError, match=r"(?s)model-00001-of-00004.*is missing.*model-00004-of-00004"):
        gguf_tools.plan(folder)


def test_a_link_to_nowhere_is_not_an_absent_file(tmp_path):
    folder = writable_copy(LLAMA, tmp_path)
    (folder / "chat_template.jinja").symlink_to("../../blobs/0123")
    with pytest.raises(gguf_tools.SourceError, match=r"chat_template\.jinja: cannot be read"):
        gguf_tools.plan(folder)


def test_problems_come_together_grouped_and_capped(tmp_path):
    folder = writable_copy(LLAMA, tmp_path)
    with edit_tensors(folder) as tensors:
        del tensors["model.layers.0.mlp.up_proj.weight_scale_2"]
        tensors["model.norm.weight"] = tensors["model.norm.weight"][:5]
        tensors |= {f"model.extra.{number}.weight": tensors["model.norm.weight"] for number in range(18_000)}
    (folder / "tokenizer.json").unlink()
    with pytest.raises(gguf_tools.SourceError) as refusal:
        gguf_tools.plan(folder, set={"num_hidden_layers": 90})
    message = str(refusal.value)
    for mention in (
        "weight_scale_2",
        "model.norm.weight: has the shape",
        "layers.2.",
        "model.extra.0",
        "17,996 more",
        "tokenizer",
    ):
        assert mention in message
    assert len(message.splitlines()) <= 8


def test_each_way_past_a_refusal_is_named_and_recorded(tmp_path, out):
    folder = writable_copy(LLAMA, tmp_path)
    with edit_tensors(folder) as tensors:
        tensors["value_head.weight"] = tensors["model.norm.weight"]
    with edit_json(folder) as config:
        config.update(hidden_act="gelu", architectures=["MyLlama"])
    other = writable_copy(LLAMA, tmp_path, "other")
    with edit_json(other, "tokenizer.json") as tokenizer:
        tokenizer["pre_tokenizer"]["pretokenizers"][0]["pattern"] = {"Regex": r"\w+"}
    (folder / "tokenizer.json").unlink()

    flags = []
    for flag, value in [
        ("--architecture", "LlamaForCausalLM"),
        ("--set", 'hidden_act="silu"'),
        ("--drop", "^value_head"),
        ("--tokenizer", other),
        ("--pre-tokenizer", "llama-bpe"),
    ]:
        assert_refused(run(folder, out, *flags), flag)
        flags += flag, value
    assert run(folder, out, *flags).returncode == 0
    assert_same_as(LLAMA, out)
    recorded = gguf_metadata(out)["gguf_tools.overrides"]
    assert sorted(recorded) == [
        "--architecture LlamaForCausalLM",
        "--drop ^value_head",
        "--pre-tokenizer llama-bpe",
        '--set hidden_act="silu"',
        "--tokenizer other",
    ]


def test_drop_cannot_remove_a_scale_or_a_needed_weight(out):
    gguf_tools.convert(LLAMA, out, drop=["scale", "lm_head"])
    assert_same_as(LLAMA, out)
