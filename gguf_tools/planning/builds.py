"""What is known of llama.cpp builds.

effects/ARCHITECTURE.toml says what each does with a side tensor `SLOT.scale`, a column for each build. A slot that is
not listed there is never given one.
"""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cache
from pathlib import Path

from gguf_tools import ggml

CACHE_SCALES = "kv-cache-scales"
WEIGHT_ONLY_MARKER = "weight-only-marker"
NEWER_TYPES = frozenset({ggml.NVFP4.name, ggml.F8_E4M3.name})  # every build loads the others

# The first known build that loads each layout for which a model offers a fallback.
LAYOUTS = {
    "glm4moe-mtp": "b8819",
    "gemma4-separate-experts": "b9222",
    "qwen35-mtp": "b9222",
    "qwen35moe-mtp": "b9222",
    "deepseek2-mtp": "latest",
    "nemotron_h_moe-mtp": "latest",
    "qwen3next-mtp": "latest",
    "qwen35-joined-projections": "latest",
    "absent-mtp": "latest",
    "nemotron_h-one-epsilon": "latest",
}


class Effect(StrEnum):
    """What a build does with a side tensor."""

    ONCE = "once"
    AFTER_BIAS = "after-bias"  # once, but to the bias too
    ONLY_NVFP4 = "only-nvfp4"  # once beside an NVFP4 weight, and refused beside any other
    IGNORED = "ignored"
    TWICE = "twice"
    REFUSED = "refused"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Build:
    name: str
    features: frozenset[str]  # the newer types that it loads, and its other abilities
    effects: Mapping[str, Mapping[str, Effect]]  # by architecture and slot
    refused_types: frozenset[str] = frozenset()  # only a fork refuses any but the newer ones
    wide_sums: frozenset[str] = frozenset()  # the types whose products it never sums in fp16, on any back end
    scales_adapters: bool = True  # it may multiply a run-time LoRA by the side tensor too
    device: str | None = None  # on which `probe` has just measured it

    def loads(self, kind: ggml.TensorType) -> bool:
        return kind.name in self.features if kind.name in NEWER_TYPES else kind.name not in self.refused_types

    def runs(self, architecture: str) -> bool:
        return any(effect is not Effect.UNKNOWN for effect in self.effects.get(architecture, {}).values())

    def effect(self, architecture: str, slot: str, kind: ggml.TensorType, has_bias: bool) -> Effect:
        """On one particular weight."""
        effect = self.effects.get(architecture, {}).get(slot, Effect.UNKNOWN)
        if effect is Effect.ONLY_NVFP4:
            return Effect.ONCE if kind == ggml.NVFP4 else Effect.REFUSED
        return Effect.ONCE if effect is Effect.AFTER_BIAS and not has_bias else effect


@cache
def known_builds() -> tuple[Build, ...]:
    """Oldest first."""
    features = {
        "b8819": {ggml.NVFP4.name},  # as in llama-cpp-python 0.3.21
        "b9222": {ggml.NVFP4.name},
        "latest": {*NEWER_TYPES, CACHE_SCALES, WEIGHT_ONLY_MARKER},  # f5e6915c2, as in llama-cpp-python 0.3.38
    }
    names = list(features)
    for layout, oldest in LAYOUTS.items():
        for name in names[names.index(oldest) :]:
            features[name].add(layout)
    files = sorted(Path(__file__).with_name("effects").glob("*.toml"))
    table = {file.stem: tomllib.loads(file.read_text(encoding="utf-8")) for file in files}

    def column(index: int) -> dict[str, dict[str, Effect]]:
        return {
            architecture: {slot: Effect(row.split()[index]) for slots, row in rows.items() for slot in slots.split()}
            for architecture, rows in table.items()
        }

    *older, latest = (Build(name, frozenset(has), column(index)) for index, (name, has) in enumerate(features.items()))
    return (*older, replace(latest, wide_sums=frozenset({ggml.NVFP4.name}), scales_adapters=False))
