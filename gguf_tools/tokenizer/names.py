"""The names that llama.cpp has for splitting rules, whether or not a pipeline leads to them."""

import difflib
import tomllib
from pathlib import Path

from gguf_tools.errors import OptionError

_TABLE = tomllib.loads(Path(__file__).with_name("names.toml").read_text("utf-8"))
_ALIKE = [frozenset(" ".join(row.values()).split()) for row in _TABLE["byte_level"]]
_IGNORING = frozenset(name for row in _TABLE["byte_level"] for name in row.get("ignore", "").split())

ALGORITHMS = frozenset(_TABLE["algorithms"].split())
CHARACTER_LEVEL = frozenset(_TABLE["character_level"].split())
NAMES = sorted(CHARACTER_LEVEL.union(_TABLE["byte_level_alone"].split(), *_ALIKE))


def check_rule_name(name: str) -> None:
    if name not in NAMES:
        nearest = difflib.get_close_matches(name[:100], NAMES, 1, 0)[0]
        raise OptionError(
            f"--pre-tokenizer: {name} is not a name that any known llama.cpp build loads. "
            f"The nearest is {nearest}; there are {', '.join(NAMES)}."
        )


def split_alike(one: str, other: str) -> bool:
    return any(one in names and other in names for names in _ALIKE)


def merge_alike(one: str, other: str) -> bool:
    """Of two names that split alike."""
    return (one in _IGNORING) == (other in _IGNORING)
