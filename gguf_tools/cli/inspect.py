"""gguf-convert inspect PATH"""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from math import prod
from typing import Annotated

from typer import Argument, Option

from gguf_tools.cli import flags
from gguf_tools.cli.text import counted, show, table
from gguf_tools.errors import in_bytes, some_of
from gguf_tools.findings import InspectedTensor, Inspection, Verdict
from gguf_tools.options import Options
from gguf_tools.parsing import checked_pattern, parse_options
from gguf_tools.targets.releases import RELEASES


@flags.with_options
def inspect(
    options: Options,
    path: Annotated[str, Argument(metavar="PATH", help="A checkpoint, or a GGUF file.")],
    tensors: Annotated[str | None, Option(metavar="REGEX", help="List the tensors that match.")] = None,
    as_json: flags.Json = False,
) -> None:
    """Show a model's schemes and scales, and the builds on which it is right."""
    from gguf_tools.checks import inspection

    checked_pattern("--tensors", tensors or "")
    found = inspection.inspect(path, parse_options(options))
    matching = [tensor for tensor in found.tensors if re.search(tensors or "", tensor.name)]
    if as_json:
        print(json.dumps(found.to_dict() | {"tensors": list(map(asdict, matching))}, indent=1))
    else:
        show([*_lines(found), *(() if tensors is None else _listing(matching))])


def _lines(found: Inspection) -> Iterator[str]:
    yield from (*_overview(found), *_scales(found), *_builds(found))
    if found.base:
        fit = f"does not fit {found.base}: {'; '.join(found.misfits)}" if found.misfits else f"fits {found.base}"
        yield f"The adapter {fit}."
    if found.projector:
        yield ""
        yield from _lines(found.projector)
        if found.kind == "gguf":
            yield ""
            fit = f"does not fit {found.path}: {'; '.join(found.misfits)}" if found.misfits else f"fits {found.path}"
            yield f"The projector {fit}."


def _overview(found: Inspection) -> Iterator[str]:
    kind = (
        "checkpoint" if found.kind == "checkpoint" else "GGUF" + f" for the target {found.target}" * bool(found.target)
    )
    yield (
        f"{found.path}: {found.architecture}, {kind}, {found.parameters:,} parameters, "
        f"{found.bits_per_weight:.2f} bits per weight"
    )
    yield from (f"  {tower}" for tower in found.towers)
    rows = [
        (name, counted(int(of["tensors"]), "tensor"), in_bytes(int(of["size"])), f"{of['bits_per_weight']:.2f} bits")
        for name, of in found.schemes.items()
    ]
    yield from table(rows, "  ")


def _scales(found: Inspection) -> Iterator[str]:
    """A row for each slot."""
    groups: dict[tuple[str, ...], list[InspectedTensor]] = {}
    for tensor in found.tensors:
        if tensor.fate:
            groups.setdefault((_slot(tensor.name), tensor.type, tensor.fate, tensor.reason or ""), []).append(tensor)
    rows = [
        (slot, kind, counted(len(group), "tensor"), _span([s for tensor in group for s in tensor.scales]), fate, reason)
        for (slot, kind, fate, reason), group in groups.items()
    ]
    yield ""
    yield f"Global scales{_condition(found)}:{'' if rows else ' none'}"
    yield from table(rows, "  ")


def _builds(found: Inspection) -> Iterator[str]:
    if found.builds:
        names = {name: release.called(name) for name, release in RELEASES.items()}
        yield ""
        yield f"llama.cpp builds{_condition(found)}:"
        yield from table([(names.get(each.build, each.build), each.status, _why(each)) for each in found.builds], "  ")
    yield from (f"Note: {note}" for note in found.notes)


def _listing(tensors: Sequence[InspectedTensor]) -> Iterator[str]:
    rows = [
        (
            *(tensor.name, "x".join(map(str, tensor.shape)), tensor.scheme, in_bytes(tensor.size)),
            *(f"{8 * tensor.size / prod(tensor.shape):.2f}", _span(tensor.scales), tensor.fate or ""),
        )
        for tensor in tensors
    ]
    yield ""
    yield from table([("tensor", "shape", "stored as", "size", "bits", "scale", "fate"), *rows])


def _why(verdict: Verdict) -> str:
    if verdict.status == "unknown" and not verdict.problems:
        return "the architecture was not measured, but the file has no scale to get wrong"
    return "; ".join(
        f"{cause}: {some_of(list(dict.fromkeys(map(_slot, names))), 12)}" for cause, names in verdict.problems.items()
    )


def _condition(found: Inspection) -> str:
    return f", if converted with --target {found.target}" if found.kind == "checkpoint" else ""


def _slot(name: str) -> str:
    return re.sub(r"^blk\.\d+\.|\.(weight|scale|input_scale)$", "", name)


def _span(scales: Sequence[float]) -> str:
    return " to ".join(dict.fromkeys(f"{pick(scales):.3g}" for pick in (min, max))) if scales else ""
