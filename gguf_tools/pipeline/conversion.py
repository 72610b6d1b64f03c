"""Plan and write: a conversion that is decided to the byte before it starts."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from gguf_tools.errors import OptionError
from gguf_tools.options import Options, PathLike, check_options
from gguf_tools.output import Layout, Watch, check_destination, usable_cores, write_file
from gguf_tools.pipeline.reading import Source, read_source
from gguf_tools.planning import Plan, PlannedTensor, TypePolicy, make_plan, resolve_target
from gguf_tools.planning.targets import DEFAULT_TARGET
from gguf_tools.report import Report, TensorReport
from gguf_tools.storage import LocalFile


@dataclass(frozen=True)
class Conversion:
    source: Source
    plan: Plan
    layout: Layout
    path: Path

    def write(self, threads: int | None, sync: bool, watch: Watch) -> Report:
        if threads is not None and threads < 1:
            raise OptionError(f"--threads: {threads} is too few. Give 1 or more.")
        return self.report(
            write_file(self.layout, self.path, self.source.shards, threads or usable_cores(), sync, watch)
        )

    def report(self, errors: Mapping[str, float] | None = None) -> Report:
        """`errors` are those measured in writing; None before that."""
        plan = self.plan
        return Report(
            source=self.source.folder.label,
            outputs=(self.path,),
            written=errors is not None,
            size=self.layout.size,
            architecture=plan.architecture,
            file_type=plan.file_type,
            target=plan.target,
            oldest_build=plan.oldest_build,
            tensors=tuple(_tensor_report(tensor, errors or {}) for tensor in plan.tensors),
            dropped={reason: tuple(dict.fromkeys(names)) for reason, names in plan.dropped.items()},
            warnings=plan.notices + plan.warnings,
        )


def prepare(source: PathLike, out: PathLike | None, options: Options) -> Conversion:
    """Raises whatever the headers can show to be wrong."""
    check_options(options)
    target = resolve_target(os.fspath(options.get("target", DEFAULT_TARGET)))
    policy = TypePolicy.from_options(options)

    opened = read_source(source, options)
    plan = make_plan(opened.model, target, policy)
    path = _output_path(out, opened.card.file_name(plan.file_type))
    check_destination(path, (shard.path for shard in opened.shards if isinstance(shard, LocalFile)))
    return Conversion(opened, plan, Layout(plan.metadata | {"gguf_tools.target": target.name}, plan.tensors), path)


def _output_path(out: PathLike | None, conventional: str) -> Path:
    if out is None:
        return Path(conventional)
    is_folder = os.path.isdir(out) or os.fspath(out).endswith(("/", os.sep))
    return Path(out, conventional) if is_folder else Path(out)


def _tensor_report(tensor: PlannedTensor, errors: Mapping[str, float]) -> TensorReport:
    name, shape, kind = entry = tensor.entry
    fate = tensor.fate.value if tensor.fate else None
    return TensorReport(
        name, shape, kind.name, entry.nbytes, tensor.scheme, fate, tensor.reason or None, errors.get(name)
    )
