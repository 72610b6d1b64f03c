"""For a model whose checkpoints go by several sets of names: they are brought to one before any is taken."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from gguf_tools.architectures.decoder import Decoder
from gguf_tools.architectures.scope import Ledger, Scope
from gguf_tools.errors import SourceError
from gguf_tools.model import Model
from gguf_tools.storage import Settings

Renaming = Callable[[str], str]


def by_rules(rules: Mapping[str, str]) -> Renaming:
    """Each pattern is replaced in turn."""
    compiled = [(re.compile(pattern), replacement) for pattern, replacement in rules.items()]

    def rename(name: str) -> str:
        for pattern, replacement in compiled:
            name = pattern.sub(replacement, name) if pattern.search(name) else name
        return name

    return rename


def rename_weights(ledger: Ledger, rename: Renaming) -> None:
    stored, ledger.remaining = ledger.remaining, {}
    for name, found in stored.items():
        if ledger.remaining.setdefault(rename(name), found) is not found:
            raise SourceError(f"{name}: is stored under two names. Export the checkpoint again.")
    ledger.inventory.weights = dict(ledger.remaining)


@dataclass(frozen=True, eq=False, kw_only=True)
class RenamingDecoder(Decoder):
    renaming: Renaming  # to the names that its parts have

    def describe(self, source: Scope, config: Settings) -> Model:
        rename_weights(source.ledger, self.renaming)
        return super().describe(source, config)
