import json
import re

import pytest

import gguf_tools
from gguf_tools import SourceError, UnsupportedError
from gguf_tools.gguf_file import pack
from tests.support.corpus import FIXTURES, LLAMA, QWEN2, writable_copy
from tests.support.files import gguf_data, gguf_metadata, gguf_tensors
from tests.support.planning import plan_of
from tests.support.runtimes import promised

TEMPLATE = "{% for message in messages %}«{{ message.content }}»{% endfor %}"


def metadata_of(source, out, **options):
    return gguf_metadata(gguf_tools.convert(source, out, sync=False, **options).output)


def test_the_file_says_what_made_it_but_not_where(tmp_path, out):
    folder = writable_copy(LLAMA, tmp_path)
    (tmp_path / "chat.jinja").write_text(TEMPLATE, "utf-8")
    metadata = metadata_of(folder, out, target="latest", tokenizer=folder, chat_template=tmp_path / "chat.jinja")
    assert (metadata["gguf_tools.version"], metadata["gguf_tools.target"]) == (gguf_tools.__version__, "latest")
    assert tmp_path.name.encode() not in out.read_bytes()


def test_llama_cpps_override_file(tmp_path):
    (folder := writable_copy(LLAMA, tmp_path)).joinpath("README.md").write_text("---\nbase_model: [a/b, c/d]\n---\n")
    plain = {"general.author": "Ann", "general.license": "mit", "general.tags": ["x"], "general.sampling.top_k": 7}
    others = {"general.basename": "Owl", "general.base_models": [{"name": "Egg"}], "llama.block_count": 9}
    (file := tmp_path / "metadata.json").write_text(json.dumps(plain | others | {"general.name": "unused"}))
    report = gguf_tools.convert(folder, tmp_path, metadata=file, model_name="Wise Owl", sync=False)
    metadata = gguf_metadata(report.output)

    assert plain.items() <= metadata.items()
    assert (metadata["general.name"], metadata["llama.block_count"]) == ("Wise Owl", 2)
    bases = {key: value for key, value in metadata.items() if key.startswith("general.base_model.")}
    assert bases == {"general.base_model.count": 1, "general.base_model.0.name": "Egg"}
    assert report.output.name.startswith("Owl-")
    assert any("llama.block_count" in warning for warning in report.warnings)


@pytest.mark.parametrize(
    "given", [{"general.name": 3}, {"general.tags": "x"}, {"general.datasets": [{"name": 1}]}, "absent.json"], ids=str
)
def test_bad_overrides_are_refused(given):
    with pytest.raises(SourceError, match=next(iter(given)) if isinstance(given, dict) else given):
        gguf_tools.plan(LLAMA, metadata=given)


def test_a_name_does_not_change_the_tokenizer(out):
    gguf_tools.convert(LLAMA, out, model_name="better than phi-3", sync=False)
    expected = json.loads((LLAMA / "tokens.json").read_bytes())
    for runtime in promised("b9222"):
        assert runtime.tokenize(out, expected["texts"]) == expected["ids"]


def test_a_chat_template_replaces_all_of_the_sources(tmp_path, out):
    folder = writable_copy(QWEN2, tmp_path)
    (folder / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates/tool_use.jinja").write_text("{{ tools }}")
    (tmp_path / "chat.jinja").write_text(TEMPLATE, "utf-8")
    (tmp_path / "chat.json").write_text(json.dumps({"chat_template": TEMPLATE}))
    for given in TEMPLATE, tmp_path / "chat.jinja", str(tmp_path / "chat.json"):
        metadata = metadata_of(folder, out, chat_template=given)
        assert {key: metadata[key] for key in metadata if "template" in key} == {"tokenizer.chat_template": TEMPLATE}


def test_a_gguf_file_is_relabelled_and_otherwise_kept(out):
    before = metadata_of(LLAMA, first := out.with_name("first.gguf"))
    after = metadata_of(first, out, metadata={"general.author": "Ann"}, chat_template=TEMPLATE)
    changed = {key for key in after if after[key] != before.get(key)}
    assert changed == {"general.author", "tokenizer.chat_template", "GGUF.kv_count"}
    assert gguf_data(out) == gguf_data(first)


def test_a_vocabulary_needs_no_weights_and_tokenizes(tmp_path):
    folder = writable_copy(QWEN2, tmp_path, "Tiny")
    (folder / "model.safetensors").unlink()
    output = gguf_tools.convert(folder, tmp_path, vocab_only=True, sync=False).output
    assert (output.name, gguf_tensors(output)) == ("Tiny-vocab.gguf", {})
    expected = json.loads((QWEN2 / "tokens.json").read_bytes())
    for runtime in promised("b9222"):
        assert runtime.tokenize(output, expected["texts"]) == expected["ids"]


@pytest.mark.parametrize("name", {name.partition("-")[0]: name for name in FIXTURES}.values())
def test_every_family_that_converts_has_a_vocabulary_alone(name):
    def keys(**options):
        metadata = plan_of(FIXTURES[name], **options).metadata
        return {key: pack(value) for key, value in metadata.items() if key.startswith("tokenizer.")}

    try:
        expected = keys()
    except UnsupportedError as error:
        with pytest.raises(UnsupportedError, match=re.escape(str(error))):
            keys(vocab_only=True)
    else:
        assert keys(vocab_only=True) == expected
