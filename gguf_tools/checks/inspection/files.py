"""A GGUF file, ours or not: its scales, its builds, and whether its products may overflow on a GPU."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gguf_tools.checks.contents import is_adapter_file, read_contents
from gguf_tools.checks.inspection.adapters import adapter_misfits
from gguf_tools.checks.inspection.projectors import describe_towers, misfits
from gguf_tools.checks.verdicts import Cause, all_verdicts, side_scales
from gguf_tools.errors import OptionError, some_of
from gguf_tools.findings import InspectedTensor, Inspection, Verdict
from gguf_tools.gguf_file import Header, PlacedTensor
from gguf_tools.model import PROJECTOR
from gguf_tools.options import Choices, PathLike
from gguf_tools.planning import Fate
from gguf_tools.planning.tensor import is_trivial
from gguf_tools.sources import for_other_models
from gguf_tools.sources.gguf_files import names_gguf, open_gguf
from gguf_tools.sources.gguf_model import read_weight
from gguf_tools.storage import Reader
from gguf_tools.storage.reader import is_remote
from gguf_tools.targets.builds import NEWER_TYPES, apple_notes, known_builds
from gguf_tools.weights import Piece
from gguf_tools.weights.headroom import SIZES, halvings

SAMPLE_VALUES, BAND_VALUES = 1 << 14, 1 << 22
REMOTE_SAMPLES = 16  # matrices
NEEDS_BASE = "Some builds multiply an adapter by its base's side tensors. To judge that too, give --base FILE."
WORTH_A_REPAIR = 2  # halvings


def inspect_file(path: PathLike, choices: Choices) -> Inspection:
    """Of a file on the hub, nothing is stored."""
    target, mmproj, base = choices.writing.target, choices.writing.mmproj, choices.reading.base
    header, hub = open_gguf(path, True, choices.reading.hub).header, for_other_models(choices.reading.hub)
    if base is not None:
        if not is_adapter_file(header) or not names_gguf(base, hub):
            raise OptionError(
                f"--base: must name a model's GGUF file, and {header.label} an adapter's. Give one of each."
            )
        file = open_gguf(base, True, hub).header
        return replace(_inspect(header, target, file), base=file.label, misfits=tuple(adapter_misfits(header, file)))
    if mmproj is None:
        return _inspect(header, target)
    projector = open_gguf(mmproj, True, hub).header
    if header.architecture == PROJECTOR or projector.architecture != PROJECTOR:
        raise OptionError(
            f"--mmproj: must name a projector, and {header.label} a language model's file. Give one of each."
        )
    beside = _inspect(projector, target)
    return replace(_inspect(header, target), projector=beside, misfits=tuple(misfits(projector, header)))


def _inspect(header: Header, target: PathLike | None, base: Header | None = None) -> Inspection:
    scales = side_scales(header)
    sides = {name.removesuffix("weight") + "scale" for name in scales}
    builds = all_verdicts(read_contents(header, base), target)
    made_for = header.get("gguf_tools.target")
    return Inspection(
        path=header.label,
        kind="gguf",
        architecture=header.architecture,
        target=made_for if isinstance(made_for, str) else None,
        tensors=tuple(
            _describe(tensor, scales.get(name, []))
            for name, tensor in header.tensors.items()
            if name not in sides and not name.endswith((".input_scale", ".k_scale", ".v_scale"))
        ),
        builds=builds,
        notes=(NEEDS_BASE,) * (not base) if is_adapter_file(header) else tuple(_notes(header, scales, builds)),
        towers=tuple(describe_towers(header.metadata)),
    )


def _describe(tensor: PlacedTensor, scales: list[float]) -> InspectedTensor:
    fate = (Fate.TRIVIAL if all(map(is_trivial, scales)) else Fate.SIDE_TENSOR).value if scales else None
    kind, finite = tensor.type.name, tuple(filter(math.isfinite, scales))  # JSON has no NaN
    return InspectedTensor(tensor.name, tensor.shape, kind, tensor.nbytes, kind, finite, fate, None)


def _notes(header: Header, scales: dict[str, list[float]], builds: tuple[Verdict, ...]) -> Iterator[str]:
    newer = {name: tensor.type.name for name, tensor in header.tensors.items() if tensor.type.name in NEWER_TYPES}
    if broken := [name for name, values in scales.items() if not all(map(math.isfinite, values))]:
        yield f"The scale of {some_of(broken)} is NaN or infinite, so the file is damaged, whatever the build."
    if bare := [name for name in newer if name not in scales]:
        yield (
            f"There is no scale beside {some_of(bare, 1)}. That is right only if the checkpoint had none, "
            "which `gguf-convert verify` can tell."
        )
    if header.architecture == PROJECTOR:
        if any(Cause.IGNORED in verdict.problems for verdict in builds):
            yield "libmtmd applies no scale beside a weight. To fold them into the data: gguf-convert OLD.gguf NEW.gguf"
        return
    if any(verdict.status in ("wrong", "refused") for verdict in builds):
        yield "To repair it for your build: gguf-convert OLD.gguf NEW.gguf --target TARGET"
    yield from exposure_notes(header, scales)
    yield from apple_notes(newer.values())


def exposure_notes(header: Header, scales: dict[str, list[float]]) -> Iterator[str]:
    """A few rows of each matrix tell whether it is worth reading whole, and one exposed matrix of a type is enough."""
    exposed: dict[str, str] = {}
    with Reader() as reader:
        for name in _sampled(header, [name for name, values in scales.items() if values[0] < 1]):
            kind = header.tensors[name].type.name
            whole = read_weight(header.tensors[name], {})
            piece = whole.pieces[0].take_rows(range(whole.shape[-2]))  # of a stack, the first matrix
            if kind in exposed or not piece.matrix.encoding.e4m3:
                continue
            whole_height = BAND_VALUES // piece.width + 1 if is_remote(header.tensors[name].blob) else piece.height
            heights = SAMPLE_VALUES // piece.width + 1, whole_height
            if all(_halvings(piece, rows, reader) >= WORTH_A_REPAIR for rows in heights):
                exposed[kind] = name
    for kind, name in exposed.items():
        builds = " and ".join(build.name for build in known_builds() if kind in build.features - build.wide_sums)
        yield (
            f"Its {kind} weights, such as {name}, are exposed to overflow: on {builds}, a GPU that sums in fp16 can "
            "give nonsense. Converting the file for such a build gives them headroom: gguf-convert OLD.gguf NEW.gguf"
        )


def _sampled(header: Header, names: list[str]) -> list[str]:
    """All of them; but over a network, some from all over the model."""
    if not any(is_remote(header.tensors[name].blob) for name in names):
        return names
    return names[:: math.ceil(len(names) / REMOTE_SAMPLES)]


def _halvings(piece: Piece, rows: int, reader: Reader) -> int:
    """With numpy alone: loading numba would take longer than all of `inspect`."""
    place, rows, step = piece.matrix.encoding.e4m3, min(rows, piece.height), BAND_VALUES // piece.width + 1
    assert place
    counts = np.zeros(len(SIZES))
    for start in range(0, rows, step):
        with reader.frame():
            (data,) = piece.read_codes(reader, start, min(start + step, rows), place.plane)
            numbers = data.reshape(-1, place.period)[:, :4] if place.period > 4 else data
            counts += np.bincount(numbers.ravel() & 0x7F, minlength=len(SIZES))
    return halvings(counts, place.largest_code)
