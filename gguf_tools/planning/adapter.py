"""The plan of an adapter's file, which is right for one target and one file of the base."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from gguf_tools import ggml
from gguf_tools.errors import SourceError, UnsupportedError
from gguf_tools.gguf_file import Metadata
from gguf_tools.model import MERGE_IT, Model, slot_of
from gguf_tools.options import Writing
from gguf_tools.planning.choice import rewritten
from gguf_tools.planning.pairs import is_adapted, pair_of
from gguf_tools.planning.plan import Plan, make_plan
from gguf_tools.planning.tensor import Fate, global_scales, is_trivial
from gguf_tools.planning.type_keys import FILE_TYPES
from gguf_tools.planning.types import TypePolicy, fitting, simple_outtype
from gguf_tools.storage import Reader
from gguf_tools.targets.adapters import DIVIDED, DIVISORS, is_scaled_by_target, judges
from gguf_tools.targets.releases import ALONE
from gguf_tools.targets.target import target_for
from gguf_tools.weights import Weight, constant, matrix_count

FOR_AN_ADAPTER = "target", "outtype"
OWN_FILE = (
    "It is right only beside the file that this version makes of the base for the same target, because it undoes "
    "that file's side tensors. For any other file, give that as --base."
)


@dataclass(frozen=True)
class Base:
    model: Model  # without the adapter
    is_outline: bool = False  # of a quantized checkpoint, of which there is only the config


def plan_adapter(adapted: Model, base: Base, writing: Writing) -> Plan:
    outtype = simple_outtype(writing, FOR_AN_ADAPTER, "an adapter")
    target = target_for(base.model, writing.target)
    slots = {name: weight for name, weight in _laid_out(adapted, base, writing).slots.items() if is_adapted(weight)}
    if not slots:
        raise UnsupportedError(f"The adapter: changes no weight of the language model. {MERGE_IT}")
    sides = {name: side for name, side in _side_tensors(base, writing) if name in slots}
    divisors: dict[str, list[float]] = {}
    with Reader() as reader:
        for name in slots:
            has_side = name in sides or base.is_outline
            if is_scaled_by_target(target, base.model.architecture, name, has_side):
                divisors[name] = _divisors(name, sides.get(name), adapted, reader)

    kind = ggml.F32 if outtype == "auto" else ggml.TYPES[outtype.upper()]
    tensors = tuple(
        rewritten(name, half, fitting(kind, half), "")
        for slot, weight in slots.items()
        for name, half in adapter_slots(slot, weight, divisors).items()
    )
    metadata: Metadata = {"general.architecture": adapted.architecture, "general.type": "adapter"}
    metadata |= {
        key: value for key, value in adapted.metadata.items() if key.startswith(("general.", "gguf_tools.", "adapter."))
    }
    # Each pair's own factor is in its B, and an alpha of 0 asks for no other.
    metadata |= {"adapter.type": "lora", "adapter.lora.alpha": 0.0, "general.file_type": FILE_TYPES[kind.name]}
    if divisors:
        metadata |= {DIVIDED: list(divisors), DIVISORS: [each for values in divisors.values() for each in values]}
    warnings = (*adapted.warnings, *[OWN_FILE] * (bool(divisors) and not base.model.from_gguf))
    oldest = judges(target, adapted.architecture)[0].name
    oldest = target.name if target.name in ALONE else oldest
    return Plan(
        adapted.architecture,
        target.name,
        outtype,
        kind.name,
        metadata,
        tensors,
        adapted.dropped,
        (),
        warnings,
        oldest,
        "adapter",
    )


def adapter_slots(name: str, weight: Weight, divisors: Mapping[str, list[float]]) -> dict[str, Weight]:
    pair = pair_of(weight, divisors.get(name) or [1.0] * matrix_count(weight.shape))
    if slot_of(name) == "token_embd":  # whose rows are looked up, and not multiplied by
        return {f"{name}.lora_a": pair.up, f"{name}.lora_b": pair.down.transpose()}
    return {f"{name}.lora_a": pair.down, f"{name}.lora_b": pair.up}


def _laid_out(adapted: Model, base: Base, writing: Writing) -> Model:
    """As the base's file is."""
    if not base.model.from_gguf:
        target = target_for(base.model, writing.target)
        return adapted.falling_back(each for each in adapted.fallbacks() if not target.has(each.feature))
    found = base.model.slots
    model = adapted.falling_back(
        each for each in adapted.fallbacks() if each.slots and each.slots.keys() <= found.keys()
    )
    for name, weight in model.slots.items():
        if is_adapted(weight) and (name not in found or found[name].shape != weight.shape):
            raise SourceError(
                f"{name}: is changed by the adapter, but the base's file has no such tensor of {list(weight.shape)}. "
                f"Give a file that gguf-convert made of the adapter's own base. {MERGE_IT}"
            )
    return model


def _side_tensors(base: Base, writing: Writing) -> Iterator[tuple[str, Weight]]:
    if base.model.from_gguf:
        for name, weight in base.model.slots.items():
            if (scales := global_scales(weight)) and not all(map(is_trivial, scales)):
                yield name, constant(name, scales)
        return
    tensors = {each.name: each for each in make_plan(base.model, TypePolicy(Writing(writing.target), None)).tensors}
    for name in (name for name, tensor in tensors.items() if tensor.fate is Fate.SIDE_TENSOR):
        yield name, tensors[name.removesuffix("weight") + "scale"].weight


def _divisors(name: str, side: Weight | None, adapted: Model, reader: Reader) -> list[float]:
    if side is None:
        raise SourceError(
            "The base: is quantized, but only its config is there, and this target needs its scales. "
            "Give its whole checkpoint or its GGUF file as --base."
        )
    values = np.broadcast_to(side.load(reader), matrix_count(adapted.slots[name].shape))
    if name.removesuffix("weight") + "scale" in adapted.slots or not values.all():
        raise UnsupportedError(f"{name}: has a side tensor that an adapter cannot undo. {MERGE_IT}")
    return [float(value) for value in values]
