"""One output of a conversion, decided to the byte before it is written."""

import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gguf_tools.errors import OptionError, OutputError, UnsupportedError
from gguf_tools.metadata.card import Card
from gguf_tools.model import PROJECTOR
from gguf_tools.options import PathLike, Reading, Writable, Writing, named_paths
from gguf_tools.output import (
    Layout,
    check_destination,
    clear_abandoned,
    lay_out,
    split_paths,
    write_files,
    write_stream,
)
from gguf_tools.output.destination import check_room, is_input, make_folder
from gguf_tools.output.peaks import beyond_f16
from gguf_tools.pipeline.reading import Plans, Source
from gguf_tools.planning import Plan, PlannedTensor
from gguf_tools.planning.projector import wider_than_f16
from gguf_tools.progress import Watch
from gguf_tools.report import Report, TensorReport
from gguf_tools.storage import LocalFile

Destination = PathLike | Writable | None


@dataclass(frozen=True)
class Request:
    writing: Writing
    out: Destination = None
    makes_folder: bool = False  # that of `out`, if it is missing
    naming: Callable[[Card, Plan], Path] | None = None  # in place of `out`, for a path that depends on the plan


@dataclass(frozen=True)
class Output:
    source: Source
    plan: Plan
    layouts: tuple[Layout, ...]  # one for each file
    inputs: tuple[Path, ...]  # which must not be overwritten
    paths: tuple[Path, ...] = ()
    stream: Writable | None = None
    projector: "Output | None" = None  # which appears with it, or not at all

    @property
    def files(self) -> list[tuple[Path, Layout]]:
        own = [] if self.stream is not None else list(zip(self.paths, self.layouts, strict=True))
        return own + (self.projector.files if self.projector else [])

    @property
    def size(self) -> int:
        return sum(layout.size for layout in self.layouts) + (self.projector.size if self.projector else 0)

    def make_room(self) -> None:
        if not (sizes := {path: layout.size for path, layout in self.files}):
            return
        for path in sizes:
            make_folder(path.parent)
        clear_abandoned(*sizes)
        check_room(sizes)

    def widened(self, threads: int, watch: Watch) -> "Output":
        """A projector's default is F16 only where its values allow, and planning has not read them."""
        if self.projector:
            return replace(self, projector=self.projector.widened(threads, watch))
        if self.plan.architecture != PROJECTOR or self.plan.outtype != "auto":
            return self
        beyond = beyond_f16(self.plan.tensors, threads, watch)
        tensors = tuple(wider_than_f16(each) if each.name in beyond else each for each in self.plan.tensors)
        plan = replace(self.plan, tensors=tensors)
        return replace(self, plan=plan, layouts=_layouts(plan, Writing()))

    def write(self, threads: int, sync: bool, watch: Watch) -> Report:
        errors, shards, done = dict[str, float](), self.source.shards, 0
        if self.stream is not None:
            errors |= write_stream(self.layouts[0], self.stream, shards, threads, watch.part(done, self.size))
            done = self.layouts[0].size
        if self.files:
            errors |= write_files(dict(self.files), shards, threads, sync, watch.part(done, self.size))
        return self.report(errors)

    def report(self, errors: Mapping[str, float] | None = None) -> Report:
        """`errors` are those measured in writing; None before that."""
        plan = self.plan
        return Report(
            source=self.source.folder.label,
            outputs=self.paths,
            written=errors is not None,
            size=sum(layout.size for layout in self.layouts),
            architecture=plan.architecture,
            file_type=plan.file_type,
            target=plan.target,
            oldest_build=plan.oldest_build,
            tensors=tuple(_tensor_report(tensor, errors or {}) for tensor in plan.tensors),
            dropped={reason: tuple(dict.fromkeys(names)) for reason, names in plan.dropped.items()},
            warnings=plan.notices + plan.warnings,
            projector=self.projector.report(errors) if self.projector else None,
        )


def place(source: Source, reading: Reading, plans: Plans, request: Request) -> Output:
    """Gives the plans their files, and refuses a place that must not or cannot be written."""
    output = _place(source, reading, plans.main, request)
    if plans.projector is None:
        return output
    beside = Request(Writing(), request.writing.mmproj, request.makes_folder)
    return replace(output, projector=_place(source, reading, plans.projector, beside, output.inputs))


def _place(source: Source, reading: Reading, plan: Plan, request: Request, inputs: Sequence[Path] = ()) -> Output:
    layouts = _layouts(plan, request.writing)
    if len(layouts) > 1 and (runtime := source.model.traits.runtime):
        raise UnsupportedError(f"The split: is for llama.cpp, but {runtime} runs this model. Leave it out.")
    shards = (shard.path for shard in source.shards if isinstance(shard, LocalFile))
    output = Output(source, plan, layouts, (*inputs, *shards, *map(Path, named_paths(reading, request.writing))))
    out = request.naming(source.card, plan) if request.naming else request.out
    if out is None or isinstance(out, str | os.PathLike):
        return replace(output, paths=_paths(output, os.fspath(out or ""), request.makes_folder))
    if not hasattr(out, "write"):
        raise OptionError(f"out: is a {type(out).__name__}. Give a path, or an object that can write bytes.")
    if len(layouts) > 1:
        raise OptionError("out: is a stream, which cannot hold a split. Give a path, or lift the split's limits.")
    return replace(output, stream=out)


def check_apart(outputs: Sequence[Output]) -> None:
    for path, count in Counter(os.path.realpath(path) for output in outputs for path, _ in output.files).items():
        if count > 1:
            raise OutputError(f"{path}: would be written {count} times. Give each output a name of its own.")


def conventional_name(card: Card, plan: Plan, file_type: str | None = None) -> str:
    sizeless = Card(replace(card.facts, size_label=None))
    if plan.architecture == PROJECTOR:
        return "mmproj-" + sizeless.file_name(file_type or plan.file_type).removeprefix("mmproj-")
    if not plan.tensors:
        return sizeless.file_name("vocab")
    return card.file_name(file_type or plan.file_type)


def _layouts(plan: Plan, writing: Writing) -> tuple[Layout, ...]:
    return lay_out(plan.metadata | {"gguf_tools.target": plan.target}, plan.tensors, writing)


def _paths(output: Output, out: str, makes_folder: bool) -> tuple[Path, ...]:
    if out == "-":
        raise OptionError("out: is -, which names no file. Give a path, or a stream such as sys.stdout.buffer.")
    is_folder = not out or os.path.isdir(out) or out.endswith(("/", os.sep))
    path = Path(out, conventional_name(output.source.card, output.plan) if is_folder else "")
    paths = split_paths(path, len(output.layouts))
    if is_folder and is_input(paths[0], output.inputs):  # a repair, in the source's folder
        paths = split_paths(path.with_stem(f"{path.stem}-repaired"), len(paths))
    if not makes_folder or os.path.exists(path.parent) or "\0" in str(path):
        for part in paths:
            check_destination(part, output.inputs)
    return paths


def _tensor_report(tensor: PlannedTensor, errors: Mapping[str, float]) -> TensorReport:
    name, shape, kind = entry = tensor.entry
    fate = tensor.fate.value if tensor.fate else None
    return TensorReport(
        name, shape, kind.name, entry.nbytes, tensor.scheme, fate, tensor.reason or None, errors.get(name)
    )
