"""What a checkpoint holds, once its quantization is understood."""

from dataclasses import dataclass, field

from gguf_tools.errors import ConversionError
from gguf_tools.weights.weight import Weight


@dataclass
class Inventory:
    """Weights go by the names that they would have if they were not quantized."""

    # An error is raised only if the model needs that weight: a tower that is left out may hold anything.
    weights: dict[str, Weight | ConversionError] = field(default_factory=dict)
    dropped: dict[str, list[str]] = field(default_factory=dict)  # names by reason
    dispensable: dict[str, str] = field(default_factory=dict)  # weights that a model may leave untaken, and why

    def copy(self) -> "Inventory":
        return Inventory(
            dict(self.weights), {why: list(names) for why, names in self.dropped.items()}, self.dispensable
        )

    def drop(self, name: str, reason: str) -> None:
        self.dropped.setdefault(reason, []).append(name)
