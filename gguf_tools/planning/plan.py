"""The plan: everything about the output but its tensors' bytes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gguf_tools.gguf_file import Metadata
from gguf_tools.model import Model
from gguf_tools.planning.choice import Chooser
from gguf_tools.planning.side_tensors import side_tensors
from gguf_tools.planning.tensor import Fate, Method, PlannedTensor
from gguf_tools.planning.type_keys import FILE_TYPES, file_type, history_keys, with_weight_only_marker
from gguf_tools.planning.types import TypePolicy
from gguf_tools.planning.unmet_options import (
    check_guided,
    check_loadable,
    check_overrides,
    imatrix_keys,
    unmet_requests,
    with_importance,
)
from gguf_tools.targets.builds import CACHE_SCALES, Build, apple_notes, known_builds
from gguf_tools.targets.releases import NEWEST
from gguf_tools.targets.target import Target, target_for
from gguf_tools.targets.tokenizers import COMMON_TOKENIZERS, NEWER_TOKENIZERS, tokenizer_of

NOTABLE_GROWTH = 1.1


@dataclass(frozen=True)
class Plan:
    architecture: str
    target: str
    outtype: str
    file_type: str
    metadata: Metadata
    tensors: tuple[PlannedTensor, ...]
    dropped: dict[str, list[str]]
    notices: tuple[str, ...]  # that may change the user's mind, and so come before writing
    warnings: tuple[str, ...]
    oldest_build: str  # from which on every known build runs the file right
    role: str = "model"  # the file's general.type


def make_plan(model: Model, policy: TypePolicy) -> Plan:
    policy = policy.narrowed(model)
    target = target_for(model, policy.writing.target)
    model = model.falling_back(fallback for fallback in model.fallbacks() if not target.has(fallback.feature))
    chooser = Chooser(model, target, policy)
    check_overrides(model, policy)
    chosen = with_importance([chooser.choose(name, weight) for name, weight in model.slots.items()], policy)
    check_loadable(chosen, target, model)
    check_guided(chosen, policy)
    dropped = {reason: list(names) for reason, names in model.dropped.items()}
    sides = {tensor.name: list(side_tensors(tensor, chooser, dropped)) for tensor in chosen}
    replaced = {side.name for beside in sides.values() for side in beside}
    tensors = tuple(each for tensor in chosen if tensor.name not in replaced for each in (tensor, *sides[tensor.name]))

    label = file_type(chosen, policy.outtype, model)
    metadata = _metadata(model, chosen, label) | imatrix_keys(chosen, policy)
    metadata = with_weight_only_marker(metadata, chosen, target)
    notices = (*(() if model.traits.runtime else _growth(chosen, chooser)), *unmet_requests(chosen, policy))
    warnings = (*model.warnings, *apple_notes(tensor.type.name for tensor in chosen), *_adapters(chosen, target))
    warnings += tuple(_strange_tokenizer(model))
    oldest = model.traits.runtime or _oldest_build(tensors, chooser)
    return Plan(
        model.architecture, target.name, policy.outtype, label, metadata, tensors, dropped, notices, warnings, oldest
    )


def _metadata(model: Model, tensors: Sequence[PlannedTensor], label: str) -> Metadata:
    if model.from_gguf and all(tensor.method is Method.KEPT for tensor in tensors):
        return model.metadata
    return {
        "general.architecture": model.architecture,
        "general.type": "model",
        **model.metadata,
        **({"general.file_type": FILE_TYPES[label]} if label in FILE_TYPES else {}),
        "general.quantization_version": 2,
        **(history_keys(model.metadata, tensors) if model.from_gguf else {}),
    }


def _growth(tensors: Sequence[PlannedTensor], chooser: Chooser) -> list[str]:
    """Says so if another target would give a much smaller file."""
    size = sum(tensor.entry.nbytes for tensor in tensors)
    sizes = {}
    for choice in None, NEWEST:
        other = replace(chooser, target=target_for(chooser.model, choice))
        sizes[other.target.name] = sum(
            (other.choose(t.name, t.weight) if t.reason else t).entry.nbytes for t in tensors
        )
    least = min(sizes.values())
    if size <= NOTABLE_GROWTH * least:
        return []
    # The older, if it will do.
    best = next(name for name, smaller in sizes.items() if smaller <= NOTABLE_GROWTH * least)
    return [
        f"The file grows by {size / least - 1:.0%}, because the target {chooser.target.name} cannot run every "
        f"weight as it is stored. --target {best} avoids that, if your llama.cpp is that new."
    ]


def _adapters(tensors: Sequence[PlannedTensor], target: Target) -> list[str]:
    if any(build.scales_adapters for build in target.builds) and any(t.fate is Fate.SIDE_TENSOR for t in tensors):
        return ["A LoRA at run time must be made for this very file: older builds multiply it by the side tensors."]
    return []


def _strange_tokenizer(model: Model) -> list[str]:
    """Only another converter's file can have one."""
    name = tokenizer_of(model)
    if name is None or name in COMMON_TOKENIZERS or name in NEWER_TOKENIZERS:
        return []
    return [f"Its tokenizer, {name}, is not known here. The file runs only on a llama.cpp that loaded it before."]


def _oldest_build(tensors: Sequence[PlannedTensor], chooser: Chooser) -> str:
    def runs(build: Build) -> bool:
        alone = replace(chooser, target=Target(build.name, (build,)))
        scaled = {tensor.name.removesuffix("input_scale") + "weight" for tensor in tensors}
        if any(fallback.feature not in build.features for fallback in chooser.model.fallbacks()):
            return False
        return (
            build.runs(chooser.model.architecture)
            and not build.lacks(chooser.model)
            and bool(build.loads_tokenizer(tokenizer_of(chooser.model)))
            and all(
                build.loads(tensor.type)
                and (CACHE_SCALES in build.features or not tensor.name.endswith((".k_scale", ".v_scale")))
                and not (
                    (tensor.fate is Fate.SIDE_TENSOR or tensor.name in scaled)
                    and alone.why_not_scale(tensor.name, tensor.type)
                )
                for tensor in tensors
            )
        )

    oldest = chooser.target.name
    for build in reversed(known_builds(chooser.model.architecture)):
        if not runs(build):
            break
        oldest = build.name
    return oldest
