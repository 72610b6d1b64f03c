"""A GGUF file on the hub as a source."""

import json

import pytest

import gguf_tools
from gguf_tools import SourceError
from tests.support.corpus import LLAMA
from tests.support.files import gguf_data, gguf_metadata
from tests.support.hub import TOKEN
from tests.support.in_process import run_here
from tests.support.made import adapter_and_base
from tests.support.runtimes import PASSING_NMSE, error_against_fixture, promised

WHOLE, PART = "tiny.gguf", "in parts/tiny-00002-of-00003.gguf"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    (folder / "in parts").mkdir()
    count = len(gguf_tools.convert(LLAMA, folder / WHOLE, target="latest", sync=False).tensors)
    gguf_tools.convert(LLAMA, folder / "in parts" / WHOLE, target="latest", split_max_tensors=count // 3 + 1)
    return folder


@pytest.fixture
def commit(served, files):
    return served.add("acme/files", files)


@pytest.mark.parametrize(
    ("name", "local"),
    [
        (f"acme/files/{WHOLE}", WHOLE),
        (f"hf://acme/files@main/{PART}", PART),
        (f"https://huggingface.co/acme/files/blob/main/{WHOLE}", WHOLE),
        (f"https://hf.co/acme/files/resolve/main/{PART.replace(' ', '%20')}?download=true", PART),
    ],
)
def test_inspect_fetches_little_and_stores_nothing(served, commit, files, name, local):
    found, expected = gguf_tools.inspect(name).to_dict(), gguf_tools.inspect(files / local).to_dict()
    assert found | {"path": ""} == expected | {"path": ""}
    assert served.sent(".gguf") < (files / WHOLE).stat().st_size / 4
    assert not served.home.exists()


@pytest.mark.parametrize(("name", "stream"), [(WHOLE, False), (PART, False), (PART, True)])
def test_a_repair_is_that_of_the_downloaded_file(served, commit, files, tmp_path, out, name, stream):
    served.gated.add("acme/files")
    source, options = f"acme/files/{name}", {"token": TOKEN, "stream": stream}
    report = gguf_tools.convert(source, out, sync=False, **options)
    local = gguf_tools.convert(files / name, tmp_path / "local.gguf", sync=False).output
    assert gguf_data(out) == gguf_data(local)
    assert gguf_metadata(out)["gguf_tools.source.file"] == f"acme/files@{commit}/{name}"
    assert any("cannot check the weights" in note for note in report.warnings) == stream
    assert served.home.exists() != stream
    assert gguf_tools.verify(source, out, **options).ok
    for runtime in promised("b9222"):
        assert error_against_fixture(runtime, out, LLAMA) <= PASSING_NMSE
    if not stream:
        with served.in_this_process(HF_HUB_OFFLINE="1"):
            assert gguf_tools.convert(source, local, sync=False).output.read_bytes() == out.read_bytes()


def test_of_an_adapters_base_only_the_header_is_fetched(served, tmp_path, out):
    adapter, base = adapter_and_base("plain")
    (folder := tmp_path / "base").mkdir()
    file = gguf_tools.convert(base, folder / WHOLE, sync=False).output
    served.add("acme/base", folder)
    gguf_tools.convert(adapter, out, base=f"acme/base/{WHOLE}", sync=False)
    assert gguf_data(out) == gguf_data(gguf_tools.convert(adapter, tmp_path / "local.gguf", base=file).output)
    assert gguf_tools.inspect(out, base=f"acme/base/{WHOLE}").misfits == ()
    assert served.sent(".gguf") < file.stat().st_size / 4
    assert not served.home.exists()


def test_a_file_that_arrives_damaged_is_neither_repaired_nor_given_new_keys(served, commit, out):
    served.alter = lambda name, start, data: data if start is not None else data[:-1] + bytes([data[-1] ^ 1])
    with pytest.raises(SourceError, match="arrived without the checksum"):
        gguf_tools.convert(f"acme/files/{WHOLE}", out)
    assert "arrived without the checksum" in run_here("metadata", f"acme/files/{WHOLE}", "--output", out).stderr
    assert not out.exists()


@pytest.mark.parametrize("flags", [(), ("--stream",)])
def test_its_keys_are_printed_and_changed_into_a_copy(served, commit, files, tmp_path, out, flags):
    name, change = f"acme/files/{WHOLE}", ("--set", "general.name=New")
    assert json.loads(run_here("metadata", name, "--json").stdout)["general.architecture"]["value"] == "llama"
    assert not served.home.exists()
    assert "Give --output" in run_here("metadata", name, *change).stderr
    assert run_here("metadata", name, *change, "--output", out, *flags).returncode == 0
    run_here("metadata", files / WHOLE, *change, "--output", tmp_path / "local.gguf")
    assert out.read_bytes() == (tmp_path / "local.gguf").read_bytes()
    cached = list(served.home.glob("hub/*/snapshots/*/*"))
    assert ["Give --output" in run_here("metadata", path, *change).stderr for path in cached] == [True] * (not flags)


@pytest.mark.parametrize(
    ("name", "hint"), [("acme/files/tinny.gguf", "GGUF files are: in parts/"), ("acme/files", f"its name: {WHOLE}")]
)
def test_a_wrong_name_is_answered_with_the_right_ones(commit, name, hint):
    with pytest.raises(SourceError, match=hint) as caught:
        gguf_tools.inspect(name)
    assert caught.value.code == "not_found"
