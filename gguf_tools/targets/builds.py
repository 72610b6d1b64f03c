"""What is known of a llama.cpp build."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cache
from typing import Any, TypeVar

from gguf_tools import ggml
from gguf_tools.architectures import measurements_of
from gguf_tools.model import Model
from gguf_tools.targets.releases import RELEASES, Release
from gguf_tools.targets.tokenizers import COMMON_TOKENIZERS, NEWER_TOKENIZERS, tokenizer_of

T = TypeVar("T")

CACHE_SCALES = "kv-cache-scales"
WEIGHT_ONLY_MARKER = "weight-only-marker"
NEWER_TYPES = frozenset({ggml.NVFP4.name, ggml.F8_E4M3.name})  # which take side tensors, and not every build loads


class Effect(StrEnum):
    """What a build does with a side tensor."""

    ONCE = "once"
    AFTER_BIAS = "after-bias"  # once, but to the bias too
    ONLY_NVFP4 = "only-nvfp4"  # once beside an NVFP4 weight, and refused beside any other
    IGNORED = "ignored"
    TWICE = "twice"
    REFUSED = "refused"
    UNKNOWN = "unknown"


class PairEffect(StrEnum):
    """What a build does with an adapter's pair."""

    APPLIED = "applied"
    SCALED = "scaled"  # applied, but times the weight's side tensor, if it has one
    IGNORED = "ignored"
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
    tokenizers: frozenset[str] | None = None  # the newer ones that it loads, if that was measured
    pairs: Mapping[str, Mapping[str, PairEffect]] = field(default_factory=dict)  # by architecture and slot

    def loads(self, kind: ggml.TensorType) -> bool:
        if kind.name in NEWER_TYPES:
            return kind.name in self.features
        # Older profiles do not speak of Q2_0, but ggml had it before F8_E4M3.
        return kind.name not in self.refused_types and (kind != ggml.Q2_0 or self.loads(ggml.F8_E4M3))

    def loads_tokenizer(self, name: str | None) -> bool | None:
        """None if that is not known."""
        if name is None or name in COMMON_TOKENIZERS:
            return True
        return name in self.tokenizers if name in NEWER_TOKENIZERS and self.tokenizers is not None else None

    def runs(self, architecture: str) -> bool:
        return any(effect is not Effect.UNKNOWN for effect in self.effects.get(architecture, {}).values())

    def lacks(self, model: Model) -> str | None:
        """What it is known to lack for this model. Nothing is known of what was not measured."""
        if self.effects.get(model.architecture) == {}:
            return f"the architecture {model.architecture}"
        if self.loads_tokenizer(tokenizer := tokenizer_of(model)) is False:
            return f"the splitting rule {tokenizer}"
        needs = model.needs() if model.architecture in self.effects else ()
        return next((need.what for need in needs if need.feature not in self.features), None)

    def pair_effect(self, architecture: str, slot: str) -> PairEffect:
        return self.pairs.get(architecture, {}).get(slot, PairEffect.UNKNOWN)

    def effect(self, architecture: str, slot: str, kind: ggml.TensorType, has_bias: bool) -> Effect:
        """On one particular weight."""
        effect = self.effects.get(architecture, {}).get(slot, Effect.UNKNOWN)
        if effect is Effect.ONLY_NVFP4:
            return Effect.ONCE if kind == ggml.NVFP4 else Effect.REFUSED
        return Effect.ONCE if effect is Effect.AFTER_BIAS and not has_bias else effect


@cache
def known_builds(*architectures: str) -> tuple[Build, ...]:
    """Oldest first, with what was measured of these architectures. A slot that is not listed is never given a scale."""
    measured = {architecture: facts for architecture in architectures if (facts := measurements_of(architecture))}

    def build(release: Release) -> Build:
        features = set(release.features)
        for facts in measured.values():
            features.update(layout for layout, builds in facts.get("layouts", {}).items() if release.name in builds)
        effects = {name: _column(facts, "scales", release, Effect) for name, facts in measured.items()}
        return Build(
            release.name,
            frozenset(features),
            effects,
            frozenset(),
            frozenset(release.wide_sums),
            release.scales_adapters,
            tokenizers=frozenset(release.tokenizers),
            pairs={name: _column(facts, "adapters", release, PairEffect) for name, facts in measured.items()},
        )

    return tuple(map(build, RELEASES.values()))


def _column(facts: Mapping[str, Any], table: str, release: Release, kind: Callable[[str], T]) -> dict[str, T]:
    if release.name not in facts["builds"]:
        return {}
    column = facts["builds"].index(release.name)
    return {slot: kind(row.split()[column]) for slots, row in facts.get(table, {}).items() for slot in slots.split()}


def apple_notes(types: Iterable[str]) -> list[str]:
    newer = sorted(NEWER_TYPES.intersection(types))
    return [f"Apple GPUs cannot run {' or '.join(newer)}: for a Mac, use --target portable."] if newer else []
