"""A GGUF file, ours or not."""

import math
from collections.abc import Iterator
from pathlib import Path

from gguf_tools.checks.inspection.exposure import exposure_notes
from gguf_tools.checks.verdicts import Contents, all_verdicts, side_scales
from gguf_tools.errors import some_of
from gguf_tools.findings import InspectedTensor, Inspection, Verdict
from gguf_tools.gguf_file import Header, PlacedTensor, read_file
from gguf_tools.options import PathLike
from gguf_tools.planning import Fate
from gguf_tools.planning.scales import is_trivial
from gguf_tools.targets.builds import NEWER_TYPES, apple_notes


def inspect_file(path: Path, target: PathLike | None) -> Inspection:
    header = read_file(path)
    scales = side_scales(header)
    sides = {name.removesuffix("weight") + "scale" for name in scales}
    builds = all_verdicts(Contents.read(header), target)
    made_for = header.get("gguf_tools.target")
    return Inspection(
        path=str(path),
        kind="gguf",
        architecture=header.architecture,
        target=made_for if isinstance(made_for, str) else None,
        tensors=tuple(
            _describe(tensor, scales.get(name, []))
            for name, tensor in header.tensors.items()
            if name not in sides and not name.endswith((".input_scale", ".k_scale", ".v_scale"))
        ),
        builds=builds,
        notes=tuple(_notes(header, scales, builds)),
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
    if any(verdict.status in ("wrong", "refused") for verdict in builds):
        yield "To repair it for your build: gguf-convert OLD.gguf NEW.gguf --target TARGET"
    yield from exposure_notes(header, scales)
    yield from apple_notes(newer.values())
