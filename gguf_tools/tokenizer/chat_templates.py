"""Chat templates. They are copied as text, parsed to check them, and never run."""

import re
from collections.abc import Iterator

from gguf_tools.gguf_file import Metadata, pack, unpack
from gguf_tools.storage import Folder, Settings

NAMED_FILE = re.compile(r"additional_chat_templates/(.+)\.jinja")
GENERATION_TAG = re.compile(r"({%[-+]?\s*(?:end)?)generation\b")  # transformers' own, which llama.cpp knows too
LONGEST_CHECKED = 1 << 18  # of all templates together, which then parse within a second


def read_chat_templates(folder: Folder, settings: Settings) -> Metadata:
    templates = _from_files(folder)
    if "default" not in templates:
        templates = (_from_key(folder.read_settings("chat_template.json")) or _from_key(settings)) | templates
    metadata: Metadata = {}
    if "default" in templates:
        metadata["tokenizer.chat_template"] = templates.pop("default")
    named = {re.sub(r"[^A-Za-z0-9]", "_", name): text for name, text in templates.items() if name}
    if named:
        metadata["tokenizer.chat_templates"] = list(named)
    return metadata | {f"tokenizer.chat_template.{name}": text for name, text in named.items()}


def template_faults(metadata: Metadata) -> Iterator[str]:
    texts = {key: unpack(pack(value)) for key, value in metadata.items() if key.startswith("tokenizer.chat_template")}
    room = LONGEST_CHECKED
    for key, text in texts.items():
        if isinstance(text, str) and (room := room - len(text)) < 0:
            yield f"{key} and any later templates are too long to be checked."
            return
        if isinstance(text, str) and (fault := _syntax_fault(text)):
            yield f"{key} is not valid Jinja ({fault}), so chat will fail. Give another with --chat-template FILE."


def _syntax_fault(template: str) -> str | None:
    import jinja2

    try:
        jinja2.Environment(extensions=["jinja2.ext.loopcontrols"]).parse(GENERATION_TAG.sub(r"\1with", template))
    except jinja2.TemplateSyntaxError as error:
        return f"line {error.lineno}: {error.message}"
    except (RecursionError, ValueError):
        return "it is nested too deeply, or has an endless number"
    return None


def _from_files(folder: Folder) -> dict[str, str]:
    files = {match[1]: match[0] for match in map(NAMED_FILE.fullmatch, sorted(folder.files)) if match}
    if "chat_template.jinja" in folder:
        files["default"] = "chat_template.jinja"
    return {name: folder.read_text(file) for name, file in files.items()}


def _from_key(settings: Settings) -> dict[str, str]:
    stored = settings.values.get("chat_template")
    if isinstance(stored, str):
        return {"default": stored} if stored else {}
    if isinstance(stored, dict):
        return {name: settings.section("chat_template").text(name) for name in stored}
    return {entry.text("name"): entry.text("template") for entry in settings.sections("chat_template")}
