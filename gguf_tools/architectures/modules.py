"""What sentence-transformers does with a model's output, as modules.json lists it."""

import json
import re
from dataclasses import dataclass, field

from gguf import PoolingType

from gguf_tools.errors import SourceError, UnsupportedError, some_of
from gguf_tools.sources.module_folders import MODULES
from gguf_tools.storage import Folder, Settings
from gguf_tools.storage.text import parse_object

OWN_CLASS = re.compile(r"sentence_transformers\.(?:\w+\.)*(\w+)")
# The modules that may follow each. Normalize is the runtime's business, and Dropout does nothing after training.
SUCCESSORS = {
    "": ("Transformer",),
    "Transformer": ("Pooling", "LogitScore"),
    "Pooling": ("Dense", "Normalize"),
    "Dense": ("Dense", "Normalize"),
}
POOLINGS = {"mean": PoolingType.MEAN, "cls": PoolingType.CLS, "lasttoken": PoolingType.LAST}
MOST_MODULES = 16
WAY_OUT = "Use another runtime; or, to convert the model without it and get other results, remove its entry."


@dataclass
class Modules:
    pooling: PoolingType | None = None
    dense: dict[str, Settings] = field(default_factory=dict)  # by subfolder, in order
    scored_tokens: Settings | None = None  # of a language model whose next token is a reranker's verdict
    warnings: list[str] = field(default_factory=list)


def read_modules(folder: Folder) -> Modules:
    """Accounts for every entry: one that no GGUF file can hold is a refusal."""
    modules, previous = Modules(), ""
    if MODULES not in folder:
        return modules
    for entry in _entries(folder):
        kind = own[1] if (own := OWN_CLASS.fullmatch(entry.text("type"))) else ""
        if kind == "Dropout":
            continue
        if kind not in SUCCESSORS.get(previous, ()):
            place = f"after {previous}" if previous else "as the model"
            raise entry.unsupported("type", f"llama.cpp has no such module {place}", WAY_OUT)
        if kind == "Transformer" and entry.text("path", "") not in ("", "."):
            way_out = "Move the model's files beside modules.json, and make the path empty."
            raise entry.unsupported("path", "the model must lie in the folder itself", way_out)
        if kind == "Pooling":
            _read_pooling(modules, _settings(folder, entry))
        elif kind == "Dense":
            modules.dense[entry.text("path")] = _settings(folder, entry)
        elif kind == "LogitScore":
            modules.scored_tokens = _settings(folder, entry)
        previous = kind
    modules.warnings += _left_to_the_caller(folder) if modules.pooling else []
    return modules


def _entries(folder: Folder) -> list[Settings]:
    content = parse_object(f'{{"modules":{folder.read_text(MODULES)}}}', MODULES)
    root = Settings(content, MODULES)
    if len(entries := root.sections("modules")) > MOST_MODULES:
        raise root.invalid("modules", f"a list of at most {MOST_MODULES} items")
    return entries


def _settings(folder: Folder, entry: Settings) -> Settings:
    name = f"{entry.text('path')[:200]}/config.json"
    if name not in folder:
        raise SourceError(f"{name}: is named in {MODULES}, but is missing. Download the model with its subfolders.")
    return folder.read_settings(name)


def _read_pooling(modules: Modules, settings: Settings) -> None:
    """Older releases have a flag for each mode."""
    if "pooling_mode" in settings:
        is_one = isinstance(settings.values["pooling_mode"], str)
        modes = [settings.text("pooling_mode")] if is_one else settings.list_of("pooling_mode", str)
    else:
        flags = (key for key in settings if key.startswith("pooling_mode_") and settings.flag(key))
        modes = [re.sub(r"^pooling_mode_|_tokens?$", "", key) for key in flags]
    if len(modes) != 1 or modes[0] not in POOLINGS:
        raise UnsupportedError(
            f"{settings.file}: pools by {some_of(modes) or 'nothing'}, but llama.cpp has only one of "
            f"{', '.join(POOLINGS)}. To get a vector for each token and pool them yourself, delete {MODULES}."
        )
    modules.pooling = POOLINGS[modes[0]]
    if modules.pooling != PoolingType.LAST and not settings.flag("include_prompt", True):
        modules.warnings.append(
            "The model leaves its prompt out of the pooling, which llama.cpp cannot do. Texts with a prompt get "
            "other vectors."
        )


def _left_to_the_caller(folder: Folder) -> list[str]:
    """What sentence-transformers does to a text before the tokenizer sees it."""
    warnings = []
    prompts = folder.read_settings("config_sentence_transformers.json").section("prompts")
    if given := [f"{name} {json.dumps(text[:200])}" for name in prompts if (text := prompts.text(name))]:
        warnings.append(f"llama.cpp puts no prompt before a text, so add the model's yourself: {some_of(given)}.")
    if folder.read_settings("sentence_bert_config.json").flag("do_lower_case", False):
        warnings.append("sentence-transformers puts each text in lower case for this model. Do that yourself.")
    return warnings
