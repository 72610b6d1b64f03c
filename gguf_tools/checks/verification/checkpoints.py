"""Stands in for the step that recognizes schemes, so that a mistake there shows as a difference."""

import re
from collections.abc import Mapping

from gguf_tools.checks.verification.formulas import FormulaReader
from gguf_tools.schemes import QuantizationConfig, recognize
from gguf_tools.storage import FLOATS, Reader, StoredTensor
from gguf_tools.weights import Inventory, Weight, stack

Tensors = Mapping[str, StoredTensor]

ROLES = (
    *("weight", "weight_packed", "qweight", "blocks", "pre_quant_scale", "weight_scale_2", "weight_global_scale"),
    *("weight_scale", "weight_scale_inv", "scales", "weight_zero_point", "qzeros", "weight_g_idx", "g_idx"),
)
FUSED_ROLES = (*ROLES, "scale", "scale_inv")
EXPERT = re.compile(r"(.*)\.(\d+)\.(gate_proj|up_proj|down_proj|w1|w3|w2)\.weight")


def reread(tensors: Tensors, declared: QuantizationConfig) -> Inventory:
    """The writer's step gives only the refusals, and the names and shapes, which the config confirms."""
    inventory = recognize(tensors, declared)
    with Reader() as reader:
        formulas = FormulaReader(declared, reader)
        for name, weight in inventory.weights.items():
            if isinstance(weight, Weight):
                inventory.weights[name] = _reread(name, weight, _roles(name, tensors), formulas) or weight
    return inventory


def _reread(name: str, first: Weight, roles: Tensors, formulas: FormulaReader) -> Weight | None:
    is_stack = len(first.shape) == 3 and first.shape[1] > 1
    if len(roles) == 1 and next(iter(roles.values())).dtype in FLOATS and not is_stack:
        return None  # there is nothing to understand, and `Values` reads it
    matrices = []
    for index, part in enumerate(first.unstack() if is_stack else [first]):
        own = {role: each.at(index) if is_stack and each.size > 1 else each for role, each in roles.items()}
        shape = part.shape[0], part.shape[-1]
        if len(part.shape) != 2 or (formula := formulas.read(own, shape)) is None:
            return None
        (piece,) = formula.weight(name, shape).pieces
        calibrated = part.pieces[0].matrix  # no weight depends on these two
        matrix = piece.matrix._replace(input_scale=calibrated.input_scale, cache_scale=calibrated.cache_scale)
        matrices.append(Weight(shape, (piece._replace(matrix=matrix),)))
    return stack(matrices) if is_stack else matrices[0]


def _roles(name: str, tensors: Tensors) -> dict[str, StoredTensor]:
    if name.endswith("weight"):
        names = {role: name.removesuffix("weight") + role for role in ROLES}
    else:
        names = {role: f"{name}_{role}" for role in FUSED_ROLES} | {"weight": name}
    roles = {role: tensors[stored] for role, stored in names.items() if stored in tensors}
    return _stacked_scales(name, tensors) | roles


def _stacked_scales(name: str, tensors: Tensors) -> dict[str, StoredTensor]:
    """transformers may leave the scales of single experts in a stack, with the gate's above the up projection's."""
    if not (expert := EXPERT.fullmatch(name)):
        return {}
    module, index, projection = expert.groups()
    is_down = projection in ("down_proj", "w2")
    stacked = tensors.get(f"{module}.{'down_proj' if is_down else 'gate_up_proj'}_scale_inv")
    if stacked is None:
        return {}
    scales = stacked.at(int(index)) if stacked.shape else stacked
    if not is_down and scales.size > 1:
        half = scales.shape[0] // 2
        scales = scales.narrow(0, half) if projection in ("gate_proj", "w1") else scales.narrow(half, 2 * half)
    return {"scale_inv": scales}
