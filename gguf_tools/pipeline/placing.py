"""Gives plans their files, and refuses a place that must not or cannot be written."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gguf_tools.errors import OptionError, OutputError, UnsupportedError
from gguf_tools.metadata.card import Card
from gguf_tools.options import Choices, PathLike, Reading, Writable, Writing, named_paths
from gguf_tools.output import check_destination, split_paths
from gguf_tools.output.destination import is_input
from gguf_tools.pipeline.layouts import layouts_of
from gguf_tools.pipeline.outputs import Output
from gguf_tools.pipeline.source import Plans, Source
from gguf_tools.planning import Plan
from gguf_tools.storage import LocalFile

Destination = PathLike | Writable | None


@dataclass(frozen=True)
class Request:
    writing: Writing
    out: Destination = None
    makes_folder: bool = False  # that of `out`, if it is missing
    naming: Callable[[Card, Plan], Path] | None = None  # in place of `out`, for a path that depends on the plan
    is_one_of_several: bool = False  # in the same folder

    @property
    def is_stream(self) -> bool:
        return not isinstance(self.out, str | os.PathLike | None)


def requests_for(choices: Sequence[Choices], out: Destination, makes_folder: bool = False) -> list[Request]:
    first = Request(choices[0].writing, out, makes_folder or choices[0].writing.card)
    if len(choices) == 1:
        return [first]
    if not isinstance(out, str | os.PathLike | None) or (str(out).endswith(".gguf") and not os.path.isdir(out or "")):
        raise OptionError("--outtype: lists several types, but OUT is one file. Give a folder.")
    return [Request(each.writing, os.path.join(out or "", ""), True, is_one_of_several=True) for each in choices]


def place(source: Source, reading: Reading, plans: Plans, request: Request) -> Output:
    output = _place(source, reading, plans.main, request)
    if plans.projector is None or request.writing.mmproj is None:
        return output
    beside = Request(Writing(), request.writing.mmproj, request.makes_folder)
    return replace(output, projector=_place(source, reading, plans.projector, beside, output.inputs))


def _place(source: Source, reading: Reading, plan: Plan, request: Request, inputs: Sequence[Path] = ()) -> Output:
    layouts = layouts_of(plan, request.writing)
    if len(layouts) > 1 and (runtime := source.model.traits.runtime):
        raise UnsupportedError(f"The split: is for llama.cpp, but {runtime} runs this model. Leave it out.")
    shards = (shard.path for shard in source.shards if isinstance(shard, LocalFile))
    inputs = (*inputs, *shards, *map(Path, named_paths(reading, request.writing)))
    output = Output(source, reading, request.writing, plan, layouts, inputs)
    out = request.naming(source.card, plan) if request.naming else request.out
    if out is None or isinstance(out, str | os.PathLike):
        return replace(output, paths=_paths(output, os.fspath(out or ""), request))
    if not hasattr(out, "write"):
        raise OptionError(f"out: is a {type(out).__name__}. Give a path, or an object that can write bytes.")
    if len(layouts) > 1:
        raise OptionError("out: is a stream, which cannot hold a split. Give a path, or lift the split's limits.")
    return replace(output, stream=out)


def check_apart(outputs: Sequence[Output]) -> None:
    placed = (each for output in outputs for each in (output, output.projector) if each)
    for path, count in Counter(os.path.realpath(path) for output in placed for path in output.paths).items():
        if count > 1:
            raise OutputError(f"{path}: would be written {count} times. Give each output a name of its own.")


def conventional_name(card: Card, plan: Plan, file_type: str | None = None) -> str:
    sizeless = Card(replace(card.facts, size_label=None))
    if plan.role == "adapter":
        return sizeless.file_name(f"{file_type or plan.file_type}-LoRA")
    if plan.role == "mmproj":
        return "mmproj-" + sizeless.file_name(file_type or plan.file_type).removeprefix("mmproj-")
    if not plan.tensors:
        return sizeless.file_name("vocab")
    return card.file_name(file_type or plan.file_type)


def _paths(output: Output, out: str, request: Request) -> tuple[Path, ...]:
    if out == "-":
        raise OptionError("out: is -, which names no file. Give a path, or a stream such as sys.stdout.buffer.")
    is_folder = not out or os.path.isdir(out) or out.endswith(("/", os.sep))
    label = _telling_label(output.plan) if request.is_one_of_several else None
    path = Path(out, conventional_name(output.source.card, output.plan, label) if is_folder else "")
    paths = split_paths(path, len(output.layouts))
    if is_folder and is_input(paths[0], output.inputs):  # a repair, in the source's folder
        paths = split_paths(path.with_stem(f"{path.stem}-repaired"), len(paths))
    if not request.makes_folder or os.path.exists(path.parent) or "\0" in str(path):
        for part in paths:
            check_destination(part, output.inputs)
    return paths


def _telling_label(plan: Plan) -> str:
    """A file that keeps NVFP4 weights is called so whatever the others become, and several would share that name."""
    outtype = plan.outtype.upper()
    return plan.file_type if outtype in ("AUTO", plan.file_type) else f"{plan.file_type}-{outtype}"
