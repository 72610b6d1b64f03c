"""What the user says about a model, in place of what its source says: --metadata, --model-name, --chat-template."""

import os
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import gguf

from gguf_tools.errors import SourceError, some_of
from gguf_tools.gguf_file import stated
from gguf_tools.metadata.card import Card
from gguf_tools.model import Model
from gguf_tools.options import PathLike, Reading, is_template
from gguf_tools.storage import Folder, Settings
from gguf_tools.tokenizer.stripping import PHI3, fit_name

TEMPLATE = "tokenizer.chat_template"
# The keys of llama.cpp's override file, and the facts of a card that they set.
FACTS = {getattr(gguf.Keys.General, fact.name.upper(), f"general.{fact.name}"): fact for fact in fields(gguf.Metadata)}
NUMBERED_KEYS = {"base_models": "general.base_model.", "datasets": "general.dataset."}


def apply_overrides(model: Model, card: Card, reading: Reading) -> Card:
    """Changes the model's metadata, and returns the card from which its file is now named."""
    if template := reading.chat_template:
        kept = {key: value for key, value in model.metadata.items() if not key.startswith(TEMPLATE)}
        model.metadata = kept | {TEMPLATE: read_template(template)}

    overrides = _read_overrides(reading.metadata or {})
    if unknown := [key for key in overrides if key not in FACTS]:
        model.warnings.append(f"{overrides.file}: sets only a model card's general.* keys, not {some_of(unknown)}.")
    facts = {FACTS[key].name: _fact(overrides, key) for key in overrides if key in FACTS}
    if name := reading.model_name:
        facts["name"] = name
    if not facts:
        return card

    keys = Card(replace(gguf.Metadata(name=card.name), **facts)).metadata
    name_before = str(stated(model.metadata, "general.name", card.name))
    keys["general.name"] = fit_name(facts.get("name") or name_before, bool(PHI3.search(name_before)))
    outdated = tuple(start for fact, start in NUMBERED_KEYS.items() if fact in facts)
    model.metadata = {key: value for key, value in model.metadata.items() if not key.startswith(outdated)} | keys
    return Card(replace(card.facts, **facts))


def _fact(overrides: Settings, key: str) -> Any:
    kind = str(FACTS[key].type)
    if "list[dict" in kind:
        return [{name: entry.text(name) for name in entry} for entry in overrides.sections(key)]
    if "list[str" in kind:
        return overrides.list_of(key, str)
    if "int" in kind:
        return overrides.integer(key, least=-1, most=(1 << 31) - 1)
    if "float" in kind:
        return overrides.number(key, positive=False)
    if key == "general.license" and isinstance(overrides.values[key], list):
        return ",".join(overrides.list_of(key, str))
    return overrides.text(key)


def _read_overrides(given: PathLike | Mapping[str, Any]) -> Settings:
    if isinstance(given, Mapping):
        return Settings(given, "metadata")
    return Folder.of_file(given).read_settings(os.fspath(given))


def read_template(given: PathLike) -> str:
    if isinstance(given, str) and is_template(given):
        return given
    name = os.fspath(given)
    folder = Folder.of_file(given)
    text = folder.read_settings(name).text("chat_template") if name.endswith(".json") else folder.read_text(name)
    if not text.strip():
        raise SourceError(f"{name}: is empty. Give a file that holds a Jinja template.")
    return text
