"""One output of a conversion, decided to the byte before it is written."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from gguf_tools.options import Reading, Writable, Writing
from gguf_tools.output import Layout
from gguf_tools.output.losses import Losses, added_error, weight_error
from gguf_tools.output.peaks import beyond_f16
from gguf_tools.pipeline.layouts import layouts_of
from gguf_tools.pipeline.source import Source
from gguf_tools.planning import Plan, PlannedTensor
from gguf_tools.planning.projector import wider_than_f16
from gguf_tools.progress import Watch
from gguf_tools.report import Report, TensorReport


@dataclass(frozen=True)
class Outcome:
    """What writing found."""

    losses: Mapping[Path | None, Losses] = field(default_factory=dict)  # None stands for a stream
    resumed: Mapping[Path, int] = field(default_factory=dict)  # the bytes that an earlier run had written
    notes: tuple[str, ...] = ()

    def plus(self, other: "Outcome") -> "Outcome":
        notes = tuple(dict.fromkeys(self.notes + other.notes))
        return Outcome({**self.losses, **other.losses}, {**self.resumed, **other.resumed}, notes)


@dataclass(frozen=True)
class Output:
    source: Source
    reading: Reading
    writing: Writing
    plan: Plan
    layouts: tuple[Layout, ...]  # one for each file
    inputs: tuple[Path, ...]  # which must not be overwritten
    paths: tuple[Path, ...] = ()
    stream: Writable | None = None
    projector: "Output | None" = None  # which appears with it, or not at all
    left_to_others: frozenset[Path] = frozenset()  # the files of other parts

    @property
    def files(self) -> dict[Path, Layout]:
        """That this run writes."""
        return self.own_files | (self.projector.files if self.projector else {})

    @property
    def own_files(self) -> dict[Path, Layout]:
        files = zip(self.paths, self.layouts, strict=self.stream is None)
        return {path: layout for path, layout in files if path not in self.left_to_others}

    @property
    def size(self) -> int:
        return sum(layout.size for layout in (*self._streamed, *self.files.values()))

    @property
    def _streamed(self) -> tuple[Layout, ...]:
        return () if self.stream is None else self.layouts

    def widened(self, threads: int, watch: Watch) -> "Output":
        """A projector's default is F16 only where its values allow, and planning has not read them."""
        if self.projector:
            return replace(self, projector=self.projector.widened(threads, watch))
        if self.plan.role != "mmproj" or self.plan.outtype != "auto":
            return self
        beyond = beyond_f16(self.plan.tensors, threads, watch)
        tensors = tuple(wider_than_f16(each) if each.name in beyond else each for each in self.plan.tensors)
        plan = replace(self.plan, tensors=tensors)
        return replace(self, plan=plan, layouts=layouts_of(plan, Writing()))

    def report(self, outcome: Outcome | None = None) -> Report:
        """Without an outcome, of what would be written."""
        plan, files, found = self.plan, self.own_files, outcome or Outcome()
        layouts = (*self._streamed, *files.values())
        tensors = [tensor for layout in layouts for tensor in layout.tensors]
        losses = {name: loss for path in files or [None] for name, loss in found.losses.get(path, {}).items()}
        return Report(
            source=self.source.folder.label,
            outputs=tuple(files),
            written=outcome is not None,
            size=sum(layout.size for layout in layouts),
            architecture=plan.architecture,
            file_type=plan.file_type,
            target=plan.target,
            oldest_build=plan.oldest_build,
            tensors=tuple(_tensor_report(tensor, losses) for tensor in tensors),
            dropped={reason: tuple(dict.fromkeys(names)) for reason, names in plan.dropped.items()},
            warnings=plan.notices + plan.warnings + found.notes,
            projector=self.projector.report(outcome and replace(outcome, notes=())) if self.projector else None,
            weight_error=weight_error(tensors, losses) if outcome else None,
            resumed=sum(found.resumed.get(path, 0) for path in files),
        )


def all_files(outputs: Sequence[Output]) -> dict[Path, Layout]:
    return {path: layout for output in outputs for path, layout in output.files.items()}


def _tensor_report(tensor: PlannedTensor, losses: Losses) -> TensorReport:
    name, shape, kind = entry = tensor.entry
    fate, error = tensor.fate.value if tensor.fate else None, added_error(tensor, losses.get(name))
    return TensorReport(name, shape, kind.name, entry.nbytes, tensor.scheme, fate, tensor.reason or None, error)
