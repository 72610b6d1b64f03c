"""A report as text."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from gguf_tools.cli.text import counted, note, table
from gguf_tools.errors import in_bytes, some_of
from gguf_tools.report import Report
from gguf_tools.targets.releases import builds_from

if TYPE_CHECKING:
    from gguf_tools.pipeline import Output


@dataclass
class Notices:
    """Decides whether a conversion goes on. If it does, what may change the user's mind is said first."""

    dry_run: bool
    lists_tensors: bool = False
    told: list[str] = field(default_factory=list)

    def __call__(self, outputs: Sequence["Output"]) -> bool:
        for output in outputs:
            for line in tensor_lines(output.report()) if self.lists_tensors else ():
                note(line)
            for notice in () if self.dry_run else output.plan.notices:
                self.tell(notice)
        return not self.dry_run

    def tell(self, notice: str) -> None:
        if notice not in self.told:
            self.told.append(notice)
            note(f"Note: {notice}")


def tensor_lines(report: Report) -> Iterator[str]:
    rows = [
        (
            tensor.name,
            "x".join(map(str, tensor.shape)),
            tensor.scheme,
            tensor.type,
            in_bytes(tensor.size),
            tensor.scale or "",
        )
        for tensor in report.tensors + (report.projector.tensors if report.projector else ())
    ]
    yield from table([("tensor", "shape", "source", "type", "size", "scale"), *rows])
    yield ""
    for other in report.others:
        yield from tensor_lines(other)


def summary_lines(report: Report, told: Collection[str] = ()) -> Iterator[str]:
    verb = "Wrote" if report.written else "Would write"
    others = f" and {counted(len(report.outputs) - 1, 'more file')}" if len(report.outputs) > 1 else ""
    first = report.output or "stdout"
    yield f"{verb} {first}{others}: {report.architecture}, {in_bytes(report.size)}, target {report.target}"
    yield from table(
        [(name, counted(of["tensors"], "tensor"), in_bytes(of["size"])) for name, of in report.types.items()], "  "
    )

    if any(scales := report.scales.values()):
        yield "Global scales: {} written as side tensors, {} trivial, {} folded".format(*scales)
    changed: dict[tuple[str, str, str], list[str]] = {}
    for tensor in report.tensors:
        if tensor.reason:
            changed.setdefault((tensor.scheme, tensor.type, tensor.reason), []).append(tensor.name)
    for (scheme, kind, reason), names in changed.items():
        yield f"{scheme} to {kind}, {counted(len(names), 'tensor')} ({some_of(names, 1)}): {reason}"
    if report.weight_error:
        yield f"Weight error: {report.weight_error:.2g} (root mean square, relative)"
    if measured := [(tensor.error, tensor.name) for tensor in report.tensors if tensor.error is not None]:
        yield "Largest added error: NMSE {:.1e}, in {}".format(*max(measured))

    for reason, dropped in report.dropped.items():
        yield f"Dropped {counted(len(dropped), 'tensor')} ({some_of(dropped, 1)}): {reason}"
    yield f"Runs on: {builds_from(report.oldest_build)}"
    yield from (f"Note: {warning}" for warning in report.warnings if warning not in told)
    for other in filter(None, (report.projector, *report.others)):
        yield ""
        yield from summary_lines(other, [*told, *report.warnings] if other is not report.projector else told)
