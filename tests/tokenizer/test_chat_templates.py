import json

import pytest

import gguf_tools
from tests.support.files import edit_json, gguf_metadata

KEY = "tokenizer.chat_template"


def templates(folder, out):
    gguf_tools.convert(folder, out, sync=False)
    return {key.removeprefix(KEY): value for key, value in gguf_metadata(out).items() if key.startswith(KEY)}


def test_each_place_overrules_the_older_ones(bpe, out):
    with edit_json(bpe, "tokenizer_config.json") as settings:
        settings["chat_template"] = "{{ 1 / 0 }}"  # it is text, and never run
    assert templates(bpe, out) == {"": "{{ 1 / 0 }}"}
    (bpe / "chat_template.json").write_text(json.dumps({"chat_template": "processor"}))
    assert templates(bpe, out) == {"": "processor"}
    (bpe / "chat_template.jinja").write_bytes("\ufeff«a»\r\n\tb\r\n".encode())
    assert templates(bpe, out) == {"": "«a»\n\tb\n"}


@pytest.mark.parametrize(
    "stored",
    [
        [{"name": "tool-use", "template": "tools"}, {"name": "default", "template": "plain"}],
        {"tool-use": "tools", "default": "plain"},
    ],
)
def test_named_templates_in_the_config(bpe, stored, out):
    with edit_json(bpe, "tokenizer_config.json") as settings:
        settings["chat_template"] = stored
    assert templates(bpe, out) == {"": "plain", "s": ["tool_use"], ".tool_use": "tools"}


def test_named_templates_in_files_leave_the_default_alone(bpe, out):
    default = templates(bpe, out)[""]
    (bpe / "additional_chat_templates").mkdir()
    (bpe / "additional_chat_templates/rag.jinja").write_text("documents")
    assert templates(bpe, out) == {"": default, "s": ["rag"], ".rag": "documents"}


def test_a_base_model_has_none(bpe, out):
    with edit_json(bpe, "tokenizer_config.json") as settings:
        settings["chat_template"] = None
    assert templates(bpe, out) == {}
