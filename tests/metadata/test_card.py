"""What the model card, the config and the folder's name put under `general.`."""

import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gguf_tools
from tests.support.command import run
from tests.support.corpus import LLAMA, MIXTRAL, writable_copy
from tests.support.files import edit_json, gguf_metadata

CARD = """\ufeff---\r
license: other\r
license_name: Tiny License\r
language: [en, no]\r
tags:\r
- nvfp4\r
- {not: text}\r
pipeline_tag: text-generation\r
base_model: meta-llama/Llama-3.2-1B\r
datasets: [HuggingFaceH4/ultrachat_200k]\r
---\r
# Tiny\r
"""
CARD_KEYS = ["name", "model_name", "license", "license_link", "base_model", "datasets", "tags", "language", "version"]


@pytest.fixture
def folder(tmp_path):
    return writable_copy(LLAMA, tmp_path, "Tiny-Llama-1M-Instruct-v0.2")


def general(folder, out):
    gguf_tools.convert(folder, out, sync=False)
    return {key.removeprefix("general."): value for key, value in gguf_metadata(out).items()}


def test_the_card_carries_over(folder, out):
    (folder / "README.md").write_bytes(CARD.encode())
    expected = {
        "license": "other",
        "license.name": "Tiny License",
        "languages": ["en", "no"],
        "tags": ["nvfp4", "text-generation"],
        "base_model.0.repo_url": "https://huggingface.co/meta-llama/Llama-3.2-1B",
        "dataset.0.organization": "HuggingFaceH4",
    }
    keys = general(folder, out)
    assert {key: keys[key] for key in expected} == expected


@pytest.mark.parametrize(
    "text", [b'---\nlicense: "mit\n---', b"---\n- a\n---", b"\xff\xfe\xfd", b"---\nx: " + b"[" * 2000 + b"\n---", b""]
)
def test_a_card_that_cannot_be_read_is_passed_over(folder, text, out):
    (folder / "README.md").write_bytes(text)
    assert "license" not in general(folder, out)


def test_no_card_gets_past_the_plan_or_out_of_the_folder(folder, tmp_path):
    words = st.text("aB1/.- _\\é", max_size=12) | st.sampled_from(
        ["https://huggingface.co/a/b", "1.5B", "../../x", "/"]
    )

    @settings(max_examples=60)
    @given(st.dictionaries(st.sampled_from(CARD_KEYS), words | st.lists(words, max_size=2)))
    def check(card):
        lines = (f"{key}: {value!r}" for key, value in card.items())
        (folder / "README.md").write_text("\n".join(["---", *lines, "---"]), "utf-8")
        assert gguf_tools.plan(folder, tmp_path).output.parent == tmp_path

    check()


def test_the_name_comes_from_the_folder(folder, out, tmp_path):
    keys = general(folder, out)
    assert (keys["basename"], keys["finetune"], keys["version"]) == ("Tiny-Llama", "Instruct", "v0.2")
    assert gguf_tools.plan(folder, tmp_path).output.name == "Tiny-Llama-1M-Instruct-v0.2-NVFP4.gguf"


@pytest.mark.parametrize(("origin", "name"), [("acme/Parrot-7B", "Parrot 7B"), ("/home/me/secret", None)])
def test_a_hub_id_in_the_config_names_the_model_but_a_path_does_not(folder, origin, name, out):
    with edit_json(folder) as config:
        config["_name_or_path"] = origin
    assert general(folder, out)["name"] == (name or "Tiny Llama 1M Instruct v0.2")


def test_experts_are_counted_in_the_size_label(out):
    assert general(MIXTRAL, out)["size_label"].startswith("4x")


def test_sampling_defaults_carry_over(folder, out):
    with edit_json(folder, "generation_config.json") as generation:
        generation |= {"temperature": 0.5, "top_k": 20, "top_p": "high", "min_p": -1}
    sampling = {key: value for key, value in general(folder, out).items() if key.startswith("sampling.")}
    assert sampling == {"sampling.temp": 0.5, "sampling.top_k": 20}


def test_a_name_is_never_a_windows_device(folder, tmp_path):
    assert gguf_tools.plan(folder.rename(tmp_path / "nul.x"), tmp_path).output.name.lower().startswith("nul-x")


def test_a_name_is_utf8_under_any_locale(folder, tmp_path):
    folder = folder.rename(tmp_path / os.fsdecode("Modèle".encode()))
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = run(folder, tmp_path, "--no-sync", env=os.environ | locale)
    assert done.returncode == 0, done.stderr
    assert any(name.startswith("Modèle-".encode()) for name in os.listdir(bytes(tmp_path)))


@pytest.mark.parametrize("path", ["/home/ann/base", "../ann", "~/ann", "C:\\Users\\ann", "models/ann/base"])
def test_the_path_that_peft_leaves_in_a_card_is_not_published(path, folder, out):
    (folder / "README.md").write_text(f"---\nbase_model: {path}\ntags:\n- base_model:adapter:{path}\n- lora\n---\n")
    keys = general(folder, out)
    assert (keys["tags"], "base_model.count" in keys) == (["lora"], False)
