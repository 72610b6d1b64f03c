"""The plan of a projector file. libmtmd has no side tensors, so every scale is folded, whatever the target."""

import re
from dataclasses import fields, replace

from gguf_tools import ggml
from gguf_tools.errors import OptionError
from gguf_tools.gguf_file import Metadata
from gguf_tools.model import Model
from gguf_tools.options import Writing
from gguf_tools.output_types import MMPROJ_TYPES
from gguf_tools.planning.choice import has_global_scale, rewritten
from gguf_tools.planning.plan import Plan
from gguf_tools.planning.tensor import Method, PlannedTensor
from gguf_tools.planning.type_keys import FILE_TYPES, file_type, history_keys
from gguf_tools.planning.types import fitting, must_be_f32
from gguf_tools.targets.builds import NEWER_TYPES
from gguf_tools.targets.projectors import (
    MOVED_CLASS_TOKEN,
    has_class_token_in_dispute,
    oldest_right,
    projector_target,
    wants_class_token_last,
)
from gguf_tools.weights import Weight

POSITIONS = "v.position_embd.weight"
# libmtmd convolves with these, or transposes them, which it can do only in F16 and F32.
KERNEL = re.compile(r"patch_embd\.weight|^mm\.input_projection\.weight")
SOUND_KERNEL = re.compile(r"^a\..*conv(1d|_dw)")
FOLDED = "libmtmd applies no scale beside a weight"
FOR_THE_PROJECTOR = "target", "outtype", "narrows_f32", "mmproj_type"


def plan_projector(model: Model, writing: Writing, *, is_alone: bool) -> Plan:
    outtype = _type_when_alone(writing) if is_alone else writing.mmproj_type
    target, notices = projector_target(model.metadata, writing.target)
    oldest = oldest_right(model.metadata) or "the builds that know its type, none of which was measured"
    if has_class_token_in_dispute(model.metadata):
        model, oldest = with_class_token(model, last=wants_class_token_last(target)), target.name
    tensors = tuple(
        replace(_choose(name, weight, outtype, model.from_gguf), flag="--mmproj-type")
        for name, weight in model.slots.items()
    )
    label = file_type(tensors, outtype, model) if outtype == "auto" and model.from_gguf else _usual_type(outtype).name
    metadata: Metadata = {"general.architecture": model.architecture, "general.type": "mmproj", **model.metadata}
    metadata |= {"general.file_type": FILE_TYPES[label], "general.quantization_version": 2}
    metadata |= history_keys(model.metadata, tensors) if model.from_gguf else {}
    warnings = (*notices, *model.warnings)
    return Plan(model.architecture, target.name, outtype, label, metadata, tensors, model.dropped, (), warnings, oldest)


def with_class_token(model: Model, *, last: bool) -> Model:
    """Its row of the position table goes where the build puts the token."""
    table = model.slots.get(POSITIONS)
    if last == (MOVED_CLASS_TOKEN in model.metadata) or table is None or len(table.shape) == 1:
        return model
    rows = range(table.shape[-2])
    order = [*rows[1:], rows[0]] if last else [rows[-1], *rows[:-1]]
    metadata = {key: value for key, value in model.metadata.items() if key != MOVED_CLASS_TOKEN}
    metadata |= {MOVED_CLASS_TOKEN: True} if last else {}
    return replace(model, metadata=metadata, slots=model.slots | {POSITIONS: table.rows(order)})


def wider_than_f16(tensor: PlannedTensor) -> PlannedTensor:
    kind = ggml.F32 if _is_kernel(tensor.name, tensor.weight) else ggml.BF16
    wider = rewritten(tensor.name, tensor.weight, kind, "")
    return replace(wider, reason="F16 cannot hold its values", flag=tensor.flag)


def _choose(name: str, weight: Weight, outtype: str, from_gguf: bool) -> PlannedTensor:
    stored = weight.encodings[0].native_type
    is_sound = from_gguf and stored and stored.name not in NEWER_TYPES and not has_global_scale(weight)
    if stored and is_sound and (outtype == "auto" or stored == projector_type_of(name, weight, outtype)):
        return PlannedTensor(name, weight, stored, Method.KEPT)
    return rewritten(name, weight, projector_type_of(name, weight, outtype), FOLDED)


def projector_type_of(name: str, weight: Weight, outtype: str) -> ggml.TensorType:
    kind = _usual_type(outtype)
    if SOUND_KERNEL.search(name):
        return ggml.F32
    if _is_kernel(name, weight):
        return ggml.F16 if kind == ggml.F16 else ggml.F32
    return ggml.F32 if must_be_f32(name, weight) else fitting(kind, weight)


def _usual_type(outtype: str) -> ggml.TensorType:
    return ggml.F16 if outtype == "auto" else ggml.TYPES[outtype.upper()]


def _is_kernel(name: str, weight: Weight) -> bool:
    return len(weight.shape) == 4 or bool(KERNEL.search(name))


def _type_when_alone(writing: Writing) -> str:
    """With no language model to take them, --outtype is the projector's, and the other options have no meaning."""
    for option in fields(writing):
        if option.name not in FOR_THE_PROJECTOR and getattr(writing, option.name) != option.default:
            raise OptionError(
                f"The option {option.name}: is for a language model, and only a projector is written. Leave it out."
            )
    outtype = writing.outtype if writing.mmproj_type == "auto" else writing.mmproj_type
    if outtype not in MMPROJ_TYPES or writing.outtype not in ("auto", outtype):
        raise OptionError(
            f"--outtype: {writing.outtype} is for a language model, and only a projector is written. "
            f"Give --mmproj-type alone: {', '.join(MMPROJ_TYPES)}."
        )
    return outtype
