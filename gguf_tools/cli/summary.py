"""A report as text."""

import re
from collections.abc import Iterator

from gguf_tools.cli.text import counted, table
from gguf_tools.errors import in_bytes, some_of
from gguf_tools.report import Report

BUILDS = {
    "b8819": "llama.cpp b8819 (llama-cpp-python 0.3.21) and later; older builds were not tested",
    "latest": "llama.cpp f5e6915c2 of 2026-11-23 (llama-cpp-python 0.3.38) and later",
}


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
        for tensor in report.tensors
    ]
    yield from table([("tensor", "shape", "source", "type", "size", "scale"), *rows])
    yield ""


def summary_lines(report: Report) -> Iterator[str]:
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
    if measured := [(tensor.error, tensor.name) for tensor in report.tensors if tensor.error is not None]:
        yield "Largest added error: NMSE {:.1e}, in {}".format(*max(measured))

    for reason, dropped in report.dropped.items():
        yield f"Dropped {counted(len(dropped), 'tensor')} ({some_of(dropped, 1)}): {reason}"
    numbered = re.fullmatch(r"b[0-9]+", build := report.oldest_build)
    yield f"Runs on: {BUILDS.get(build, f'llama.cpp {build} and later' if numbered else build)}"
    yield from (f"Note: {warning}" for warning in report.warnings)
