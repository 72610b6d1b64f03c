"""Deals the files of a conversion out among parts, which separate runs write. Each run makes the same deal."""

import heapq
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gguf_tools.errors import OptionError, OutputError, SourceError
from gguf_tools.ggml import F8_E4M3
from gguf_tools.gguf_file import read_header
from gguf_tools.options import Part
from gguf_tools.output import Layout
from gguf_tools.output.layout import FINGERPRINT
from gguf_tools.output_types import OUTPUT_TYPES, Maker
from gguf_tools.pipeline.outputs import Output, all_files
from gguf_tools.planning import Method, PlannedTensor
from gguf_tools.storage import LocalFile

# Making one value takes about as long as reading or writing so many bytes.
COSTS = {Maker.ROUNDING: 1, Maker.SEARCH: 8, Maker.GGML: 400}


def deal(files: Mapping[Path, Layout], count: int) -> list[list[Path]]:
    """The largest first, each to the part that has the least work so far."""
    if count > len(files):
        raise OptionError(
            f"--part: cannot make {count:,} parts of {len(files):,} file{'s' * (len(files) > 1)}. "
            "Split into more with --split-max-size, or use fewer parts."
        )
    work = {path: len(layout.header) + sum(map(_work, layout.tensors)) for path, layout in files.items()}
    loads, owners = [(0, part) for part in range(count)], {}
    for path in sorted(work, key=work.__getitem__, reverse=True):
        load, owners[path] = loads[0]
        heapq.heapreplace(loads, (load + work[path], owners[path]))
    shares: list[list[Path]] = [[] for _ in range(count)]
    for path in files:
        shares[owners[path]].append(path)
    return shares


def share_of(outputs: Sequence[Output], part: Part) -> list[Output]:
    """Those that it has any files of."""
    files = all_files(outputs)
    others = frozenset(files).difference(deal(files, part.of)[part.number - 1])
    shares = []
    for output in outputs:
        projector = output.projector if output.projector and output.projector.files.keys() - others else None
        share = replace(output, projector=projector, left_to_others=others)
        shares += [share] if share.own_files else [projector] if projector else []
    return shares


def check_siblings(outputs: Sequence[Output]) -> None:
    """The files that other parts have already put into the folder must belong with ours."""
    for output in outputs:
        for path in filter(Path.exists, sorted(output.left_to_others.intersection(output.paths))):
            with suppress(SourceError):  # it may be on its way; if it stays so, it will not load
                if read_header(LocalFile(path)).get(FINGERPRINT) != output.layouts[0].metadata[FINGERPRINT]:
                    raise OutputError(
                        f"{path}: was made from another revision of the source, with other options or by another "
                        "version. Run every part with the same command, or remove the old files.",
                        code="parts_differ",
                    )


def _work(tensor: PlannedTensor) -> int:
    stored = (tensor.weight.encodings[0].native_type or F8_E4M3).bytes_for(tensor.weight.size)
    maker = OUTPUT_TYPES[tensor.type.name].maker if tensor.method in (Method.ENCODED, Method.RESCALED) else None
    return stored + tensor.entry.nbytes + (COSTS[maker] * tensor.weight.size if maker else 0)
