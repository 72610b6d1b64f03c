"""Chat templates. They are copied as text and never run."""

import re

from gguf_tools.gguf_file import Metadata
from gguf_tools.storage import Folder, Settings

NAMED_FILE = re.compile(r"additional_chat_templates/(.+)\.jinja")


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
