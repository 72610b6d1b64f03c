"""A checkpoint, and what its conversion would be."""

from collections.abc import Mapping
from dataclasses import replace

from gguf_tools.checks.contents import AdapterContents, ProjectorContents
from gguf_tools.checks.inspection.projectors import describe_towers
from gguf_tools.checks.verdicts import Contents, Judged, all_verdicts
from gguf_tools.collector import rare_collections
from gguf_tools.errors import SourceError, UnsupportedError
from gguf_tools.findings import InspectedTensor, Inspection
from gguf_tools.gguf_file import Entry
from gguf_tools.gguf_file.side_tensors import weight_beside
from gguf_tools.options import Choices, PathLike
from gguf_tools.pipeline import Source, read_source
from gguf_tools.planning import Plan, PlannedTensor, TypePolicy
from gguf_tools.storage import StoredTensor
from gguf_tools.targets.tokenizers import tokenizer_of
from gguf_tools.weights import Piece


@rare_collections()
def inspect_checkpoint(path: PathLike, choices: Choices) -> Inspection:
    policy = TypePolicy.read(choices.writing)
    try:
        source = read_source(path, choices.reading)
    except (SourceError, UnsupportedError) as error:  # the weights can be judged without a tokenizer
        if error.retryable:
            raise
        source = read_source(path, choices.reading, with_tokenizer=False)
    plan, beside = source.plans(policy)
    projector = _inspect(source, beside, choices.writing.target) if beside else None
    return replace(_inspect(source, plan, choices.writing.target), projector=projector)


def _inspect(source: Source, plan: Plan, target: PathLike | None) -> Inspection:
    entries = {tensor.name: tensor.entry for tensor in plan.tensors}
    return Inspection(
        path=source.folder.label,
        kind="checkpoint",
        architecture=plan.architecture,
        target=plan.target,
        tensors=tuple(_describe(tensor) for tensor in plan.tensors if not weight_beside(tensor.name, entries)),
        builds=() if source.model.traits.runtime else all_verdicts(_contents(source, plan, entries), target),
        notes=plan.notices + plan.warnings,
        towers=tuple(describe_towers(plan.metadata)),
    )


def _contents(source: Source, plan: Plan, entries: Mapping[str, Entry]) -> Judged:
    if plan.role == "mmproj":
        return ProjectorContents(plan.metadata, entries)
    if plan.role == "adapter":
        return AdapterContents(plan.architecture, plan.metadata, entries)
    layouts = [layout for layout in source.model.fallbacks() if not layout.removed.isdisjoint(entries)]
    return Contents(plan.architecture, entries, (), layouts, source.model.needs(), tokenizer_of(source.model))


def _describe(tensor: PlannedTensor) -> InspectedTensor:
    pieces = tensor.weight.pieces
    return InspectedTensor(
        name=tensor.name,
        shape=tensor.weight.shape,
        scheme=tensor.scheme,
        size=round(sum(map(_stored_bytes, pieces))),
        type=tensor.type.name,
        scales=tuple(piece.scale for piece in pieces) if tensor.fate else (),
        fate=tensor.fate.value if tensor.fate else None,
        reason=tensor.reason or None,
    )


def _stored_bytes(piece: Piece) -> float:
    """Its share of its matrix's codes and scales."""
    matrix = piece.matrix
    values = matrix.shape[0] * matrix.shape[1]
    stored = sum(tensor.nbytes for tensor in _stored_tensors(matrix.planes)) or 4 * values  # if it is computed
    return stored * piece.height * piece.width / values


def _stored_tensors(part: object) -> set[StoredTensor]:
    """Planes are tuples, which may wrap other planes."""
    if isinstance(part, StoredTensor):
        return {part}
    return set().union(*map(_stored_tensors, part)) if isinstance(part, tuple) else set()
