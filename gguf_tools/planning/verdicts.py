"""Judges a finished file, whoever wrote it, by what is known of a build."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from math import prod

from gguf_tools.architectures.scope import stand_in
from gguf_tools.findings import Verdict
from gguf_tools.gguf_file import Entry, Header, PlacedTensor
from gguf_tools.model import Fallback
from gguf_tools.planning.builds import CACHE_SCALES, Build, Effect
from gguf_tools.planning.scales import is_trivial
from gguf_tools.planning.tensor import slot_of
from gguf_tools.repair.layouts import older_layouts
from gguf_tools.storage import FLOATS, Reader
from gguf_tools.storage.tensor import as_float32


class Cause(StrEnum):
    TYPE = "type not loaded"
    LAYOUT = "layout not loaded"
    REFUSED = "scale refused"
    IGNORED = "scale ignored"
    TWICE = "scale applied twice"
    AFTER_BIAS = "scale applied to the bias too"
    UNKNOWN = "scale not measured"


STATUSES = {  # the first that applies
    "refused": (Cause.TYPE, Cause.LAYOUT, Cause.REFUSED),
    "wrong": (Cause.IGNORED, Cause.TWICE, Cause.AFTER_BIAS),
    "unknown": (Cause.UNKNOWN,),
}


@dataclass(frozen=True)
class Contents:
    """All of a file that a verdict depends on."""

    architecture: str
    tensors: Mapping[str, Entry | PlacedTensor]
    trivial: Collection[str] = ()  # the weights whose side tensor is 1
    layouts: Collection[Fallback] = ()  # the ways in which it is laid out for newer builds

    @classmethod
    def read(cls, header: Header) -> "Contents":
        trivial = {name for name, scales in side_scales(header).items() if all(map(is_trivial, scales))}
        shapes = {name: stand_in(name, tensor.shape) for name, tensor in header.tensors.items()}
        return cls(header.architecture, header.tensors, trivial, list(older_layouts(header, shapes)))

    def verdict(self, build: Build) -> Verdict:
        problems: dict[str, list[str]] = {}
        for name, cause in self._problems(build):
            problems.setdefault(cause.value, []).append(name)
        otherwise = "right" if build.runs(self.architecture) else "unknown"
        status = next((status for status, causes in STATUSES.items() if problems.keys() & set(causes)), otherwise)
        return Verdict(build.name, status, {cause: tuple(names) for cause, names in problems.items()})

    def _problems(self, build: Build) -> Iterator[tuple[str, Cause]]:
        for layout in self.layouts:
            if layout.feature not in build.features:
                names = [name for name in self.tensors if name in layout.removed] or layout.metadata
                yield from ((name, Cause.LAYOUT) for name in names)
        # Layers that only draft tokens never reach the logits, so nothing is known of their scales.
        drafting = tuple({name.partition("nextn.")[0] for name in self.tensors if ".nextn." in name})
        for name, tensor in self.tensors.items():
            if not build.loads(tensor.type):
                yield name, Cause.TYPE
            elif name.startswith(drafting) and name.endswith((".scale", ".input_scale")):
                yield name, Cause.UNKNOWN
            elif cause := self._side_problem(build, name):
                yield name, cause

    def _side_problem(self, build: Build, name: str) -> Cause | None:
        stem, _, suffix = name.rpartition(".")
        if suffix in ("k_scale", "v_scale"):
            return None if CACHE_SCALES in build.features else Cause.REFUSED
        if suffix not in ("scale", "input_scale"):
            return None
        weight = self.tensors.get(f"{stem}.weight")
        if weight is None:  # a tied head, or some tools' X.weight.scale; else perhaps an architecture's own
            return Cause.REFUSED if stem == "output" or stem.endswith(".weight") else Cause.UNKNOWN
        if name.endswith("ffn_gate_up_exps.input_scale"):
            return Cause.REFUSED
        if not is_beside(self.tensors[name], weight):
            return None  # a parameter of the model
        effect = build.effect(self.architecture, slot_of(name), weight.type, f"{stem}.bias" in self.tensors)
        if effect in (Effect.REFUSED, Effect.UNKNOWN):
            return Cause[effect.name]
        harmless = effect is Effect.ONCE or suffix == "input_scale" or weight.name in self.trivial
        return None if harmless else Cause[effect.name]


def is_beside(side: Entry | PlacedTensor, weight: Entry | PlacedTensor) -> bool:
    """Whether it is a float for the matrix, or for each in the stack."""
    count = weight.shape[0] if len(weight.shape) == 3 else 1
    return len(weight.shape) > 1 and side.type.name in FLOATS[:3] and prod(side.shape) in (1, count)


def side_scales(header: Header) -> dict[str, list[float]]:
    """The values of each `X.scale`, under the name `X.weight`."""
    scales = {}
    with Reader() as reader:
        for name, weight in header.tensors.items():
            side = header.tensors.get(name.removesuffix("weight") + "scale") if name.endswith(".weight") else None
            if side and is_beside(side, weight):
                scales[name] = as_float32(side.stored.load(reader), side.type.name).ravel().tolist()
    return scales
