"""Judges a finished file, whoever wrote it, by what is known of a build."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

from gguf_tools.architectures import traits_of
from gguf_tools.architectures.scope import stand_in
from gguf_tools.findings import Verdict
from gguf_tools.gguf_file import Entry, Header, PlacedTensor
from gguf_tools.gguf_file.side_tensors import WITHOUT_INPUT_SCALE, is_stray_scale, read_side, weight_beside
from gguf_tools.model import Fallback, Model, Need, slot_of
from gguf_tools.options import PathLike
from gguf_tools.planning.tensor import is_trivial
from gguf_tools.storage import Reader
from gguf_tools.targets.builds import CACHE_SCALES, Build, Effect, known_builds
from gguf_tools.targets.releases import is_built_in
from gguf_tools.targets.target import PORTABLE, resolve_target
from gguf_tools.targets.tokenizers import tokenizer_of


class Cause(StrEnum):
    ARCHITECTURE = "architecture not loaded"
    TOKENIZER = "tokenizer not loaded"
    TYPE = "type not loaded"
    LAYOUT = "layout not loaded"
    REFUSED = "scale refused"
    KEY = "key ignored"
    TOWER = "tower run wrongly"
    IGNORED = "scale ignored"
    TWICE = "scale applied twice"
    AFTER_BIAS = "scale applied to the bias too"
    PAIR_IGNORED = "pair ignored"
    PAIR_SCALED = "pair scaled wrongly"
    UNKNOWN_PAIR = "pair not measured"
    UNKNOWN = "scale not measured"
    UNKNOWN_TOKENIZER = "tokenizer not measured"


STATUSES = {  # the first that applies
    "refused": (Cause.ARCHITECTURE, Cause.TOKENIZER, Cause.TYPE, Cause.LAYOUT, Cause.REFUSED),
    "wrong": (
        Cause.KEY,
        Cause.TOWER,
        Cause.IGNORED,
        Cause.TWICE,
        Cause.AFTER_BIAS,
        Cause.PAIR_IGNORED,
        Cause.PAIR_SCALED,
    ),
    "unknown": (Cause.UNKNOWN, Cause.UNKNOWN_TOKENIZER, Cause.UNKNOWN_PAIR),
}


@dataclass(frozen=True)
class Contents:
    """All of a file that a verdict depends on."""

    architecture: str
    tensors: Mapping[str, Entry | PlacedTensor]
    trivial: Collection[str] = ()  # the weights whose side tensor is 1
    layouts: Collection[Fallback] = ()  # the ways in which it is laid out for newer builds
    needs: Collection[Need] = ()
    tokenizer: str | None = None

    @classmethod
    def read(cls, header: Header) -> "Contents":
        trivial = {name for name, scales in side_scales(header).items() if all(map(is_trivial, scales))}
        shapes = {name: stand_in(name, tensor.shape) for name, tensor in header.tensors.items()}
        model = Model(header.architecture, dict(header.metadata), shapes, 0, traits_of(header.architecture))
        return cls(header.architecture, header.tensors, trivial, model.fallbacks(), model.needs(), tokenizer_of(model))

    def verdict(self, build: Build) -> Verdict:
        return verdict_of(build, self._problems(build), is_measured=build.runs(self.architecture))

    def _problems(self, build: Build) -> Iterator[tuple[str, Cause]]:
        if build.effects.get(self.architecture) == {}:
            yield self.architecture, Cause.ARCHITECTURE
            return
        # `portable` names no build, and no tokenizer has a portable form.
        if self.tokenizer and build is not PORTABLE and not (loads := build.loads_tokenizer(self.tokenizer)):
            yield self.tokenizer, Cause.UNKNOWN_TOKENIZER if loads is None else Cause.TOKENIZER
        for need in self.needs:
            if need.feature not in build.features and self.architecture in build.effects:
                yield need.key or need.what, Cause.KEY if need.key else Cause.LAYOUT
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
        if is_stray_scale(name, self.tensors) or name.endswith(f"{WITHOUT_INPUT_SCALE}.input_scale"):
            return Cause.REFUSED
        if (weight := weight_beside(name, self.tensors)) is None:  # beside a weight, it is a parameter of the model
            return None if f"{stem}.weight" in self.tensors else Cause.UNKNOWN
        effect = build.effect(self.architecture, slot_of(name), weight.type, f"{stem}.bias" in self.tensors)
        if effect in (Effect.REFUSED, Effect.UNKNOWN):
            return Cause[effect.name]
        harmless = effect is Effect.ONCE or suffix == "input_scale" or weight.name in self.trivial
        return None if harmless else Cause[effect.name]


class Judged(Protocol):
    @property
    def architecture(self) -> str: ...

    def verdict(self, build: Build) -> Verdict: ...


def verdict_of(build: Build, found: Iterable[tuple[str, Cause]], *, is_measured: bool) -> Verdict:
    problems: dict[str, list[str]] = {}
    for name, cause in found:
        problems.setdefault(cause.value, []).append(name)
    otherwise = "right" if is_measured else "unknown"
    status = next((status for status, causes in STATUSES.items() if problems.keys() & set(causes)), otherwise)
    return Verdict(build.name, status, {cause: tuple(names) for cause, names in problems.items()})


def side_scales(header: Header) -> dict[str, list[float]]:
    """The values of each `X.scale`, under the name `X.weight`."""
    with Reader() as reader:
        return {
            weight.name: read_side(side, reader).tolist()
            for name, side in header.tensors.items()
            if name.endswith(".scale") and (weight := weight_beside(name, header.tensors))
        }


def all_verdicts(contents: Judged, choice: PathLike | None) -> tuple[Verdict, ...]:
    """Of the known builds, and of the target if it is a profile."""
    target, known = resolve_target(choice), known_builds(contents.architecture)
    return tuple(map(contents.verdict, known if is_built_in(target.name) else (*known, *target.builds)))
