"""Every scheme, read a second time, as a `Formula`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from gguf_tools.checks.verification.formula import Formula
from gguf_tools.checks.verification.grids import E2M1, E4M3, E8M0, Grid, Packing, as_floats
from gguf_tools.checks.verification.planes import Decoded
from gguf_tools.schemes import QuantizationConfig, recognize
from gguf_tools.storage import FLOATS, Array, Reader, StoredTensor
from gguf_tools.weights import Inventory, Weight, stack

Roles = Mapping[str, StoredTensor]  # the stored tensors of one matrix, by the ends of their names
Shape = tuple[int, int]

AWQ_PLACES = (0, 4, 1, 5, 2, 6, 3, 7)
SIGNED_NIBBLES = np.array([*range(8), *range(-8, 0)], np.float32)
Tensors = Mapping[str, StoredTensor]

ROLES = (
    *("weight", "weight_packed", "qweight", "blocks", "pre_quant_scale", "weight_scale_2", "weight_global_scale"),
    *("weight_scale", "weight_scale_inv", "scales", "weight_zero_point", "qzeros", "weight_g_idx", "g_idx"),
    *("weight_amax", "weight_outer_scale_denominator"),
)
FUSED_ROLES = (*ROLES, "scale", "scale_inv")
EXPERT = re.compile(r"(.*)\.(\d+)\.(gate_proj|up_proj|down_proj|w1|w3|w2)\.weight")


@dataclass(frozen=True)
class FormulaReader:
    declared: QuantizationConfig
    reader: Reader

    def read(self, roles: Roles, shape: Shape) -> Formula | None:
        """None for a layout that is not known here."""
        formula = self._words(roles, shape) if "qweight" in roles else self._codes(roles, shape)
        if formula is None:
            return None
        if tensor := roles.get("pre_quant_scale"):
            formula = replace(formula, columns=Grid(tensor.reshape(1, tensor.size), (shape[0], 1)))
        if tensor := roles.get("weight_scale_2"):
            return replace(formula, global_scale=self._number(tensor)) if formula.scheme == "NVFP4" else None
        if (peak := roles.get("weight_amax")) and (tensor := roles.get("weight_outer_scale_denominator")):
            return replace(formula, global_scale=self._number(peak) / self._number(tensor))
        if tensor := roles.get("weight_global_scale"):
            return replace(formula, global_scale=1 / self._number(tensor))
        return formula

    def _codes(self, roles: Roles, shape: Shape) -> Formula | None:
        codes = _first(roles, "weight", "weight_packed", "blocks")
        scales = _first(roles, "weight_scale", "weight_scale_inv", "scale_inv", "scale", "scales")
        if codes and codes.dtype in FLOATS:
            return Formula(codes.dtype, Grid(codes))
        if codes and codes.dtype in ("I32", "I64") and len(roles) == 1:
            return Formula("I32", Grid(codes))
        if codes is None or scales is None:
            return None
        if "blocks" in roles:  # gpt-oss
            pairs = Grid(codes.reshape(shape[1], shape[0] // 2), packing=Packing(1, 4), table=E2M1)
            return Formula("MXFP4", pairs, Grid(scales, (1, 32), table=E8M0), transposed=True)
        if codes.dtype == "I32":
            return self._packed_integers(roles, codes, scales, shape)
        if codes.shape != shape:
            return self._nibbles(roles, codes, scales, shape)
        if codes.dtype == "I8":
            zeros = roles.get("weight_zero_point")
            return Formula("INT8", Grid(codes), self._spread(scales, shape), self._spread(zeros, shape) if zeros else 0)
        divides = self.declared.settings.values.get("weight_scale_semantics") == "inverse"
        if scales.size == 1:
            return Formula("F8_E4M3", Grid(codes), global_scale=self._number(scales) ** (-1 if divides else 1))
        grid = self._spread(scales, shape, E8M0 if scales.dtype == "U8" else None)
        return Formula("FP8", Grid(codes), divisors=grid) if divides else Formula("FP8", Grid(codes), grid)

    def _nibbles(self, roles: Roles, codes: StoredTensor, scales: StoredTensor, shape: Shape) -> Formula:
        packing = Packing(axis=int(codes.shape[0] == shape[0]), bits=4)
        if scales.dtype in FLOATS:  # ModelOpt's AWQ
            return Formula("INT4", Grid(codes, packing=packing, table=SIGNED_NIBBLES), self._spread(scales, shape))
        pairs = Grid(codes, packing=packing, table=E2M1)
        if _first(roles, "weight_scale_2", "weight_global_scale", "weight_amax"):
            return Formula("NVFP4", pairs, self._spread(scales, shape, E4M3))
        return Formula("MXFP4", pairs, self._spread(scales, shape, E8M0))

    def _packed_integers(self, roles: Roles, codes: StoredTensor, scales: StoredTensor, shape: Shape) -> Formula | None:
        """compressed-tensors."""
        bits = next((bits for bits in (4, 8) if -(-shape[1] * bits // 32) == codes.shape[1]), None)
        if bits is None:
            return None
        grid = self._spread(scales, shape)
        if (groups := roles.get("weight_g_idx")) and groups.load(self.reader).min() >= 0:
            grid = grid._replace(groups=(1, groups))
        zeros: Grid | int = 1 << (bits - 1)
        if points := roles.get("weight_zero_point"):
            if points.dtype != "I32":
                return None
            zeros = grid._replace(tensor=points, packing=Packing(0, bits))
        return Formula(f"INT{bits}", Grid(codes, packing=Packing(1, bits)), grid, zeros)

    def _words(self, roles: Roles, shape: Shape) -> Formula | None:
        """AWQ and GPTQ, which store the transpose."""
        codes, zeros = roles["qweight"], roles.get("qzeros")
        bits = 32 * codes.size // (shape[0] * shape[1])
        if bits not in (4, 8) or zeros is None:
            return None
        scales = self._spread(roles["scales"], shape[::-1])
        if codes.shape[0] == shape[1]:
            packing = of_zeros = Packing(1, bits, AWQ_PLACES)
        else:
            settings = self.declared.settings
            is_exact = "gptq_v2" in (settings.values.get("checkpoint_format"), settings.values.get("format"))
            ones = 0xFFFFFFFF // ((1 << bits) - 1)
            packing, of_zeros = Packing(0, bits), Packing(1, bits, addend=0 if is_exact else ones)
            scales = scales._replace(groups=(0, roles["g_idx"])) if "g_idx" in roles else scales
        points = scales._replace(tensor=zeros, packing=of_zeros)
        return Formula(f"INT{bits}", Grid(codes, packing=packing), scales, points, transposed=True)

    def _spread(self, scales: StoredTensor, shape: Shape, table: Array | None = None) -> Grid:
        """Over the matrix, in blocks of the config's size if that fits, and else evenly."""
        down = scales.shape[0] if scales.shape else 1
        grid = down, scales.size // down
        cells = [*sorted(self.declared.blocks)]
        if isinstance(group := self.declared.settings.values.get("group_size"), int) and group > 0:
            cells += [(1, group), (group, 1)]
        for count, cell in product((1, 2, 4, 8), cells):  # of shards, each of which was quantized by itself
            rows, rest = divmod(shape[0], count)
            if not rest and (count * -(-rows // cell[0]), -(-shape[1] // cell[1])) == grid:
                return Grid(scales.reshape(*grid), cell, table=table, shard=rows if count > 1 else 0)
        even = -(-shape[0] // grid[0]), -(-shape[1] // grid[1])
        return Grid(scales.reshape(*grid), even, table=table)

    def _number(self, tensor: StoredTensor) -> float:
        dtype = "F8_E8M0" if tensor.dtype == "U8" else tensor.dtype
        return float(as_floats(tensor.load(self.reader).ravel(), dtype)[0])


def _first(roles: Roles, *names: str) -> StoredTensor | None:
    return next((roles[name] for name in names if name in roles), None)


def reread(tensors: Tensors, declared: QuantizationConfig) -> Inventory:
    """Stands in for `recognize`, which gives only the refusals, and the names and shapes that the config confirms."""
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
        weight = Decoded.of(formula, shape[::-1] if formula.transposed else shape).weight(name, formula.global_scale)
        (piece,) = (weight.transpose() if formula.transposed else weight).pieces
        calibrated = part.pieces[0].matrix  # no weight depends on these two
        matrix = piece.matrix._replace(input_scale=calibrated.input_scale, cache_scale=calibrated.cache_scale)
        matrices.append(Weight(shape, (piece._replace(matrix=matrix),)))
    return stack(matrices) if is_stack else matrices[0]


def _roles(name: str, tensors: Tensors) -> dict[str, StoredTensor]:
    if name.endswith("weight"):
        names = {role: name.removesuffix("weight") + role for role in ROLES}
        if name in tensors and tensors[name].dtype not in FLOATS:  # beside floats, it is a parameter of the model
            names["scale"] = name.removesuffix("weight") + "scale"
    else:
        names = {role: f"{name}_{role}" for role in FUSED_ROLES} | {"weight": name}
    roles = {role: tensors[stored] for role, stored in names.items() if stored in tensors}
    if ".shard_" in name and (of_table := tensors.get(f"{name.rpartition('.shard_')[0]}.weight_scale")):
        roles["weight_scale"] = of_table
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
