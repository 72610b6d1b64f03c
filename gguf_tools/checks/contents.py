"""All that a verdict depends on, for the files that are no language model."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gguf_tools.checks.verdicts import Cause, Contents, side_scales, verdict_of
from gguf_tools.findings import Verdict
from gguf_tools.gguf_file import Entry, Header, PlacedTensor, Value, stated
from gguf_tools.model import PROJECTOR, slot_of
from gguf_tools.planning.tensor import is_trivial
from gguf_tools.targets.adapters import DIVIDED, DIVISORS
from gguf_tools.targets.builds import Build, PairEffect
from gguf_tools.targets.projectors import (
    CLASS_TOKEN_FIRST,
    CLASS_TOKEN_LAST,
    MOVED_CLASS_TOKEN,
    class_token_place,
    has_class_token_in_dispute,
    library_of,
    projector_types,
)
from gguf_tools.weights import matrix_count

HALVES = ".lora_a", ".lora_b"


@dataclass(frozen=True)
class ProjectorContents:
    architecture = PROJECTOR

    metadata: Mapping[str, Value]
    tensors: Mapping[str, Entry | PlacedTensor]
    scaled: Collection[str] = ()  # the weights beside which a scale other than 1 stands

    def verdict(self, build: Build) -> Verdict:
        types = set(projector_types(self.metadata).values())
        is_measured = bool(types) and types <= set(library_of(build.name).right)
        return verdict_of(build, self._problems(build), is_measured=is_measured)

    def _problems(self, build: Build) -> Iterator[tuple[str, Cause]]:
        library = library_of(build.name)
        for kind in projector_types(self.metadata).values():
            if library.fault(kind):
                yield kind, Cause.TOWER if kind in library.wrong else Cause.ARCHITECTURE
        made_for = CLASS_TOKEN_LAST if MOVED_CLASS_TOKEN in self.metadata else CLASS_TOKEN_FIRST
        if has_class_token_in_dispute(self.metadata) and class_token_place(build) not in (None, made_for):
            yield "v.position_embd.weight", Cause.TOWER
        yield from ((name, Cause.TYPE) for name, tensor in self.tensors.items() if not build.loads(tensor.type))
        yield from ((name.removesuffix("weight") + "scale", Cause.IGNORED) for name in self.scaled)


@dataclass(frozen=True)
class AdapterContents:
    architecture: str
    metadata: Mapping[str, Value]
    tensors: Mapping[str, Entry | PlacedTensor]
    sides: Mapping[str, Sequence[float]] | None = None  # of the base's file, if that is known

    def verdict(self, build: Build) -> Verdict:
        if build.effects.get(self.architecture) == {}:
            return verdict_of(build, [(self.architecture, Cause.ARCHITECTURE)], is_measured=True)
        return verdict_of(build, self._problems(build), is_measured=True)

    def _problems(self, build: Build) -> Iterator[tuple[str, Cause]]:
        divisors = self._divisors()
        for name in self.tensors:
            weight = name.removesuffix(HALVES[0])
            effect = build.pair_effect(self.architecture, slot_of(weight))
            if not name.endswith(HALVES):  # llama.cpp passes over a trained norm, and refuses anything else
                yield name, Cause.PAIR_IGNORED if name.endswith("_norm.weight") else Cause.LAYOUT
            elif weight == name:
                continue
            elif effect in (PairEffect.IGNORED, PairEffect.UNKNOWN):
                yield weight, Cause.PAIR_IGNORED if effect is PairEffect.IGNORED else Cause.UNKNOWN_PAIR
            elif not self._cancel(divisors.get(weight, [1]), weight, effect):
                yield weight, Cause.PAIR_SCALED

    def _cancel(self, divisors: Sequence[float], weight: str, effect: PairEffect) -> bool:
        """Whether they undo just what the build multiplies the pair by."""
        if effect is PairEffect.SCALED and self.sides is None:
            return True
        factors = (self.sides or {}).get(weight, [1]) if effect is PairEffect.SCALED else [1]
        return len({len(divisors), len(factors)} - {1}) < 2 and np.allclose(divisors, factors, rtol=1e-4, atol=0)

    def _divisors(self) -> dict[str, list[float]]:
        names, values = (stated(self.metadata, key, []) for key in (DIVIDED, DIVISORS))
        if not isinstance(names, list) or not isinstance(values, np.ndarray):
            return {}
        halves = {name: self.tensors.get(name + HALVES[0]) for name in names}
        ends = np.cumsum([matrix_count(half.shape) if half else 1 for half in halves.values()])
        return {name: part.tolist() for name, part in zip(halves, np.split(values, ends), strict=False)}


def is_adapter_file(header: Header) -> bool:
    return isinstance(kind := header.get("general.type"), str) and kind == "adapter"


def read_contents(header: Header, base: Header | None = None) -> Contents | ProjectorContents | AdapterContents:
    if is_adapter_file(header):
        return AdapterContents(
            header.architecture, header.metadata, header.tensors, side_scales(base) if base else None
        )
    if header.architecture != PROJECTOR:
        return Contents.read(header)
    scaled = [name for name, scales in side_scales(header).items() if not all(map(is_trivial, scales))]
    return ProjectorContents(header.metadata, header.tensors, scaled)
