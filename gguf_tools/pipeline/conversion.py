"""Plan and write: a conversion that is decided to the byte before it starts."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from gguf_tools.checkpoint import Card
from gguf_tools.errors import OptionError, UnsupportedError
from gguf_tools.options import InMemory, Options, PathLike, Writable, check_options, named_paths, parse_size
from gguf_tools.output import (
    Layout,
    SplitLimits,
    check_destination,
    clear_abandoned,
    lay_out,
    split_paths,
    usable_cores,
    write_files,
    write_stream,
)
from gguf_tools.output.destination import check_room, is_input
from gguf_tools.pipeline.fetching import Remote, download
from gguf_tools.pipeline.reading import Source, read_source
from gguf_tools.planning import Plan, PlannedTensor, TypePolicy, make_plan, resolve_target
from gguf_tools.planning.targets import DEFAULT_TARGET
from gguf_tools.progress import Watch
from gguf_tools.report import Report, TensorReport
from gguf_tools.storage import LocalFile

STREAMING_THREADS = 8  # they mostly wait for the network


@dataclass(frozen=True)
class Conversion:
    source: Source
    plan: Plan
    layouts: tuple[Layout, ...]  # one for each file
    inputs: tuple[Path, ...]
    paths: tuple[Path, ...] = ()
    stream: Writable | None = None

    @property
    def size(self) -> int:
        return sum(layout.size for layout in self.layouts)

    @property
    def downloads(self) -> list[Remote]:
        return [shard for shard in self._remote_shards() if shard.keep]

    def file_name(self, file_type: str | None = None) -> str:
        """The conventional one."""
        card = self.source.card
        if not self.plan.tensors:
            return Card(replace(card.facts, size_label=None)).file_name("vocab")
        return card.file_name(file_type or self.plan.file_type)

    def to(self, out: PathLike | Writable | None, folder_to_come: bool = False) -> "Conversion":
        """Refuses an output that must not or cannot be written. With `folder_to_come`, the caller makes its folder."""
        if out is None or isinstance(out, str | os.PathLike):
            if out is not None and os.fspath(out) == "-":
                raise OptionError("out: is -, which names no file. Give a path, or a stream such as sys.stdout.buffer.")
            is_folder = not out or os.path.isdir(out) or os.fspath(out).endswith(("/", os.sep))
            path = Path(out or "", self.file_name() if is_folder else "")
            paths = split_paths(path, len(self.layouts))
            if is_folder and is_input(paths[0], self.inputs):  # a repair, in the source's folder
                paths = split_paths(path.with_stem(f"{path.stem}-repaired"), len(self.layouts))
            if not folder_to_come or os.path.exists(path.parent) or "\0" in str(path):
                for part in paths:
                    check_destination(part, self.inputs)
            return replace(self, paths=paths)
        if not hasattr(out, "write"):
            raise OptionError(f"out: is a {type(out).__name__}. Give a path, or an object that can write bytes.")
        if len(self.layouts) > 1:
            raise OptionError("out: is a stream, which cannot hold a split. Give a path, or lift the split's limits.")
        return replace(self, stream=out)

    def fetch(self, watch: Watch) -> None:
        """Downloads what `write` otherwise would, unless the output then could not fit."""
        if self.paths:
            clear_abandoned(self.paths[0])
            check_room(self.paths[0], self.size)
        download(self.downloads, watch)

    def write(self, threads: int | None, sync: bool, watch: Watch) -> Report:
        if threads is not None and threads < 1:
            raise OptionError(f"--threads: {threads} is too few. Give 1 or more.")
        watch.check()
        if fetched := sum(file.size for file in self.downloads):
            self.fetch(watch.part(0, fetched + self.size))
            watch = watch.part(fetched, fetched + self.size)
        threads = threads or (STREAMING_THREADS if self._remote_shards() else usable_cores())
        shards = self.source.shards
        if self.stream is not None:
            return self.report(write_stream(self.layouts[0], self.stream, shards, threads, watch))
        return self.report(write_files(dict(zip(self.paths, self.layouts, strict=True)), shards, threads, sync, watch))

    def report(self, errors: Mapping[str, float] | None = None) -> Report:
        """`errors` are those measured in writing; None before that."""
        plan = self.plan
        return Report(
            source=self.source.folder.label,
            outputs=self.paths,
            written=errors is not None,
            size=self.size,
            architecture=plan.architecture,
            file_type=plan.file_type,
            target=plan.target,
            oldest_build=plan.oldest_build,
            tensors=tuple(_tensor_report(tensor, errors or {}) for tensor in plan.tensors),
            dropped={reason: tuple(dict.fromkeys(names)) for reason, names in plan.dropped.items()},
            warnings=plan.notices + plan.warnings,
        )

    def _remote_shards(self) -> list[Remote]:
        if self.source.folder.repo is None:
            return []
        needed = (shard for shard in self.source.shards if shard not in self.source.unused)
        return [shard for shard in needed if isinstance(shard, Remote) and not shard.local]


def prepare(source: PathLike | InMemory, out: PathLike | Writable | None, options: Options) -> Conversion:
    """Raises whatever the headers can show to be wrong."""
    return plan_conversion(source, options).to(out)


def plan_conversion(source: PathLike | InMemory | Source, options: Options) -> Conversion:
    """One that has no output yet."""
    check_options(options)
    target = resolve_target(os.fspath(options.get("target", DEFAULT_TARGET)))
    policy = TypePolicy.from_options(options)

    opened = source if isinstance(source, Source) else read_source(source, options)
    plan = make_plan(opened.model, target, policy)
    split = SplitLimits(
        parse_size(options.get("split_max_size", 0)),
        options.get("split_max_tensors", 0),
        options.get("tensor_first_split", True),
    )
    layouts = lay_out(plan.metadata | {"gguf_tools.target": target.name}, plan.tensors, split)
    if len(layouts) > 1 and opened.model.runtime:
        raise UnsupportedError(
            f"The split: is for llama.cpp, but {opened.model.runtime} runs this model. Leave it out."
        )
    inputs = [shard.path for shard in opened.shards if isinstance(shard, LocalFile)]
    return Conversion(opened, plan, layouts, (*inputs, *map(Path, named_paths(options))))


def _tensor_report(tensor: PlannedTensor, errors: Mapping[str, float]) -> TensorReport:
    name, shape, kind = entry = tensor.entry
    fate = tensor.fate.value if tensor.fate else None
    return TensorReport(
        name, shape, kind.name, entry.nbytes, tensor.scheme, fate, tensor.reason or None, errors.get(name)
    )
