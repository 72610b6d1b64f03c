"""The `general.*` keys: what the model card, the config and the folder's name say about a model."""

import os
import re
import unicodedata
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import yaml

from gguf_tools.errors import dispensable
from gguf_tools.gguf_file import Metadata
from gguf_tools.model import Model
from gguf_tools.storage import Folder, Settings

FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)\n---", re.DOTALL)
LOCAL_PATH = re.compile(r"[~.]*[/\\]|\w:[/\\]|[^:/]+/[^/]+/")
LONGEST_FRONT_MATTER = 64 << 10
LONGEST_TEXT = 2000
LISTS = {"tags", "language", "languages", "datasets", "dataset", "base_model", "base_models"}
SAMPLING = {
    "top_k": "top_k",
    "top_p": "top_p",
    "min_p": "min_p",
    "temperature": "temp",
    "repetition_penalty": "penalty_repeat",
}
SCALARS = {gguf.GGUFValueType.INT32: np.int32, gguf.GGUFValueType.FLOAT32: np.float32}
DEVICES = re.compile(r"(?i)^(con|prn|aux|nul|com\d|lpt\d)\.")  # to Windows, whatever follows the dot


@dataclass(frozen=True)
class Card:
    facts: gguf.Metadata

    @property
    def name(self) -> str:
        return self.facts.name or "model"

    @property
    def metadata(self) -> Metadata:
        writer = gguf.GGUFWriter(None, "")
        self.facts.set_gguf_meta_model(writer)
        return {
            key: SCALARS[item.type](item.value) if item.type in SCALARS else item.value
            for key, item in writer.kv_data[0].items()
            if key != "general.architecture"
        }

    def file_name(self, file_type: str) -> str:
        """By GGUF's convention. The checkpoint wrote these words, so they must not be able to form a path."""
        facts = self.facts
        name = gguf.naming_convention(facts.name, facts.basename, facts.finetune, facts.version, facts.size_label, None)
        words = "".join(char if char in "_.+-" or unicodedata.category(char)[0] in "LMN" else " " for char in name)
        stem = "-".join(words.split()).strip(".-").encode()[:150].decode(errors="ignore")
        stem = DEVICES.sub(r"\1-", stem) or "model"
        return os.fsdecode(f"{stem}-{file_type}.gguf".encode())  # UTF-8, whatever the locale


def read_card(folder: Folder, config: Settings, model: Model) -> Card:
    total, label = _size(model)
    origin = config.values.get("_name_or_path")
    # A hub id says what the model is. A path only says where it once lay.
    is_id = isinstance(origin, str) and re.fullmatch(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}", origin)
    facts = gguf.Metadata.apply_metadata_heuristic(
        gguf.Metadata(), _front_matter(folder), {"_name_or_path": origin} if is_id else None, Path(folder.name), total
    )
    facts.name = facts.name or folder.name or "model"
    facts.size_label = facts.size_label or label

    generation = folder.read_settings("generation_config.json").values
    for key, field in SAMPLING.items():
        value = generation.get(key)
        if isinstance(value, int | float) and 0 <= value < 1 << 31:
            setattr(facts, f"sampling_{field}", int(value) if key == "top_k" else float(value))
    return Card(facts)


def _size(model: Model) -> tuple[int, str]:
    total = sum(weight.size for weight in model.slots.values())
    stacks = [weight for name, weight in model.slots.items() if name.endswith("_exps.weight")]
    shared = total - sum(weight.size for weight in stacks)
    one_expert = sum(weight.size // weight.shape[0] for weight in stacks)
    return total, gguf.size_label(total, shared, one_expert, stacks[0].shape[0] if stacks else 0)


def _front_matter(folder: Folder) -> dict[str, Any]:
    """Its texts and lists of texts. A card that cannot be read is no reason to stop."""
    content = None
    with dispensable(), suppress(yaml.YAMLError, RecursionError, ValueError):
        text = folder.read_text("README.md") if "README.md" in folder else ""
        if found := FRONT_MATTER.match(text[:LONGEST_FRONT_MATTER]):
            # This loader builds only texts, lists and mappings, so the language `no` stays a word.
            content = yaml.load(found[1], yaml.BaseLoader)
    card: dict[str, Any] = {}
    for key, value in content.items() if isinstance(content, dict) else ():
        texts = [
            item[:LONGEST_TEXT] for item in (value[:1000] if isinstance(value, list) else [value]) if _is_text(item)
        ]
        if key in ("base_model", "base_models", "tags"):  # where PEFT writes the folder that the base lay in
            texts = [text for text in texts if not LOCAL_PATH.match(text.removeprefix("base_model:adapter:"))]
        if texts and key not in ("base_model_sources", "dataset_sources"):
            card[key] = texts if key in LISTS else ",".join(texts)[:LONGEST_TEXT]
    return card


def _is_text(item: object) -> bool:
    return isinstance(item, str) and item not in ("", "null", "~") and not re.search("[\ud800-\udfff]", item)
