"""From the names that a model has in memory, which an adapter uses, to those under which its checkpoint is stored."""

from collections.abc import Iterable

# transformers moves and renames these as it loads a checkpoint.
WRAPPERS = {"model", "language_model", "text_model", "transformer", "backbone", "base_layer"}
RENAMED = {
    **{"block_sparse_moe": "mlp", "w1": "gate_proj", "w2": "down_proj", "w3": "up_proj"},
    **{"embeddings": "embed_tokens"},
}


class StoredNames:
    def __init__(self, names: Iterable[str]) -> None:
        self.names, self._by_essence = set(names), dict[str, list[str]]()
        for name in self.names:
            self._by_essence.setdefault(essence(name), []).append(name)

    def find(self, name: str) -> str | None:
        """None unless exactly one is meant."""
        found = [name] if name in self.names else self._by_essence.get(essence(name), [])
        return found[0] if len(found) == 1 else None


def essence(name: str) -> str:
    words = name.replace("vision_tower.vision_model.", "vision_tower.").split(".")
    return ".".join(RENAMED.get(word, word) for word in words if word not in WRAPPERS)
