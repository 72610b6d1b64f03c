"""What a row of the table says."""

from collections.abc import Callable
from dataclasses import dataclass, field

# Builds by their names in scripts/runtimes, newest first.
BOTH, LATEST, NOWHERE = ("0.3.38", "b9222"), ("0.3.38",), ()


@dataclass(frozen=True)
class Model:
    model_class: str  # its name in transformers
    tier: int  # 1: converted now, 2: still in use, 3: historical or niche
    right_on: tuple  # the builds on which some converter's file gave the reference logits
    config: dict = field(default_factory=dict)  # of the language model, in its published spelling, over SHAPE
    tokenizer: str = "generic"
    gains: dict = field(default_factory=dict)  # a factor for the tensors whose names match
    outer: dict = field(default_factory=dict)  # keys at the top of config.json
    towers: dict = field(default_factory=dict)  # sub-configs, over TOWER
    unpublished: tuple = ()  # keys that transformers writes and published configs lack
    flat: bool = False  # the language model's keys are published at the top, not in text_config
    stored: Callable = dict  # tensors -> tensors, where the published layout is not the one that is saved
    packed: Callable = dict  # the same, after the reference is taken: for what transformers cannot run on a CPU
    quieter: dict = field(default_factory=dict)  # over config when it is quantized, if rounding is amplified too much
    length: int = 48  # of the reference
    margin: float = 0.02  # from the last score that a top-k takes to the first that it leaves, in standard deviations
    f32_nmse: float = 1e-5  # what a right F32 file stays below

    @property
    def wrapped(self):
        return self.model_class.endswith("ForConditionalGeneration")

    @property
    def published_class(self):
        """As config.json names it."""
        return self.outer.get("architectures", [self.model_class])[0]
