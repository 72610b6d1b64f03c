"""A model's page as a source. Whatever its host, only HF_ENDPOINT is asked."""

import json
import subprocess
import sys

import pytest

import gguf_tools
from gguf_tools.sources.checkpoint import without_url
from tests.support.command import run
from tests.support.corpus import LLAMA, QWEN2, ROOT, writable_copy
from tests.support.files import gguf_metadata
from tests.support.hub import assert_converted


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("https://huggingface.co/acme/tiny", "acme/tiny"),
        ("https://huggingface.co/acme/tiny/", "acme/tiny"),
        ("https://huggingface.co/acme/tiny?library=transformers#usage", "acme/tiny"),
        ("https://hf.co/acme/tiny/tree/v2/", "acme/tiny@v2"),
        ("huggingface.co/acme/tiny/tree/refs%2Fpr%2F3", "acme/tiny@refs/pr/3"),
        ("hf.co/acme/tiny/tree/refs/pr/3?not-for-all-audiences=true", "acme/tiny@refs/pr/3"),
        ("hf://acme/tiny@v2", "acme/tiny@v2"),
        ("https://hf.co/acme/tiny/tree/feature%2Fx/int4", "hf://acme/tiny@feature%2Fx/int4"),
    ],
)
def test_a_page_is_its_id(url, name):
    assert without_url(url) == name


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("https://hub.invalid/acme/tiny", "for another hub, set HF_ENDPOINT"),
        ("https://huggingface.co/acme", "is not a model's page"),
        ("https://huggingface.co/datasets/acme/tiny", "is not a model's page"),
        ("https://[", "is not a model's page"),
        ("https://huggingface.co/acme/tiny/tree/main/../other", "is not a model's page"),
    ],
)
def test_any_other_address_is_refused(url, cause):
    with pytest.raises(gguf_tools.SourceError, match=cause):
        without_url(url)


def test_a_folder_with_a_pages_name_wins(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "gguf_tools.sources.hub.repository", None)
    monkeypatch.chdir(tmp_path)
    (owner := tmp_path / "hf.co/acme").mkdir(parents=True)
    writable_copy(LLAMA, owner, "tiny")
    assert gguf_tools.plan("hf.co/acme/tiny").architecture == "llama"


def test_a_page_gives_the_same_file_as_its_id(hub, convert, out):
    hub.add("acme/tiny", QWEN2, "v2")
    hub.add("acme/words", QWEN2, "v3")
    assert_converted(convert("acme/tiny@v2", "--tokenizer", "acme/words@v3"), out, QWEN2)
    content = out.read_bytes()
    for host in hub.url, "https://huggingface.co":
        out.unlink()
        assert convert(f"{host}/acme/tiny/tree/v2", "--tokenizer", f"{host}/acme/words/tree/v3?a=b").returncode == 0
        assert out.read_bytes() == content


def test_the_library_and_a_manifest_take_a_page(hub, out, tmp_path):
    page = f"{hub.url}/acme/tiny/"
    (tmp_path / "acme").mkdir()  # beside which the bare id would be a mistyped path
    script = "import sys, gguf_tools; gguf_tools.convert(*sys.argv[1:]); assert gguf_tools.verify(*sys.argv[1:]).ok"
    place = {"env": hub.environment(), "cwd": tmp_path}
    done = subprocess.run([sys.executable, "-c", script, page, out], capture_output=True, text=True, **place)
    assert_converted(done, out)

    (manifest := tmp_path / "jobs.toml").write_text(f'[[job]]\nsource = "{page}"\ntokenizer = "{page}"\n')
    assert json.loads(run("batch", manifest, "--json", **place).stdout)["counts"]["converted"] == 1


def test_the_drop_in_names_a_page_as_its_id(hub, tmp_path):
    command = [sys.executable, ROOT / "convert.py", f"{hub.url}/acme/tiny?a=b", "--remote"]
    done = subprocess.run(command, env=hub.environment(), cwd=tmp_path, capture_output=True, text=True)
    assert_converted(done, tmp_path / "acme-tiny-nvfp4.gguf")
    assert gguf_metadata(tmp_path / "acme-tiny-nvfp4.gguf")["general.name"] == "acme/tiny"
