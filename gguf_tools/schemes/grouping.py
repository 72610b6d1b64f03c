"""Sorts stored tensors, by their names, into the weights that they belong to."""

import re
from collections.abc import Mapping

from gguf_tools.errors import SourceError
from gguf_tools.schemes.companions import EXPONENTS, Groups
from gguf_tools.schemes.stored_weight import CACHE_SCALES, INPUT_SCALES
from gguf_tools.storage import StoredTensor
from gguf_tools.weights import Inventory

ROLES = {
    *("weight", "weight_packed", "qweight"),
    *("weight_scale", "weight_scale_inv", "weight_scale_2", "weight_global_scale", "pre_quant_scale", "scales"),
    *("weight_shape", "weight_zero_point", "weight_g_idx", "qzeros", "g_idx", "biases"),
    *("svdquant_lora_a", "svdquant_lora_b"),
    *INPUT_SCALES,
}
# Experts that are stored together have no module of their own: the role follows an underscore.
FUSED = re.compile(r"((?:gate_up|gate|up|down)_proj)(?:_(?!bias)(.+))?")
FUSED_ROLES = {None: "weight", "scale_inv": "weight_scale_inv", "scale": "weight_scale", "blocks": "weight_packed"}
NUMBERED = re.compile(r"(w13|w2)_(.+)")  # the same under vLLM's names, in which the codes have a role too
NUMBERED_ROLES = {*ROLES, "weight_amax", "weight_outer_scale_denominator"}
BAND = re.compile(r"(.+)\.shard_\d+\.weight")  # of the rows of a huge table

RUN_TIME_ONLY = {
    *CACHE_SCALES,
    *("q_scale", "kv_scale", "prob_scale", "output_scale", "input_scale_ub", "input_zero_point"),
    *("k_bias", "v_bias", "k_zero_point", "v_zero_point"),
    "comfy_quant",
}
RUN_TIME_REASON = "calibration of activations or of the KV cache that llama.cpp has no use for; no weight depends on it"


def group(tensors: Mapping[str, StoredTensor], inventory: Inventory) -> Groups:
    groups: Groups = {}
    run_time = {}
    for name, tensor in tensors.items():
        module, dot, leaf = name.rpartition(".")
        if leaf in ROLES:
            weight, role = f"{module}{dot}weight", leaf
        elif leaf == "scale" and _is_scale_of(tensors.get(f"{module}{dot}weight"), tensor):
            weight, role = f"{module}{dot}weight", "weight_scale"
        elif leaf in RUN_TIME_ONLY:
            run_time[name] = tensor
            continue
        elif fused := FUSED.fullmatch(leaf):
            weight, role = f"{module}{dot}{fused[1]}", FUSED_ROLES.get(fused[2], fused[2])
        elif (numbered := NUMBERED.fullmatch(leaf)) and numbered[2] in NUMBERED_ROLES:
            weight, role = f"{module}{dot}{numbered[1]}_weight", numbered[2]
        else:
            weight, role = name, "weight"
        if groups.setdefault(weight, {}).setdefault(role, tensor) is not tensor:
            raise SourceError(f"{name}: is a second {role} of {weight}. Export the checkpoint again.")

    for name, tensor in run_time.items():
        module, _, role = name.rpartition(".")
        # ModelOpt keeps a cache's scale in the projection, and compressed-tensors in the attention around it.
        projection = f"{module.removesuffix(f'.{role[0]}_proj')}.{role[0]}_proj.weight"
        if role in CACHE_SCALES and tensor.size == 1 and role not in groups.get(projection, (role,)):
            groups[projection][role] = tensor
        else:
            inventory.drop(name, RUN_TIME_REASON)

    _share_table_scales(groups)
    for name in [name for name, roles in groups.items() if not name.endswith("weight") and "weight" not in roles]:
        _deal_stacked_scales(name, groups)
    return groups


def _is_scale_of(codes: StoredTensor | None, scale: StoredTensor) -> bool:
    """DeepSeek calls those of FP8 and MXFP4 just `scale`, which elsewhere is a parameter of the model."""
    if codes is None:
        return False
    return codes.dtype == "F8_E4M3" or (codes.dtype in ("I8", "U8") and scale.dtype in EXPONENTS)


def _deal_stacked_scales(name: str, groups: Groups) -> None:
    """transformers saves FP8 experts one by one, but leaves their scales stacked under the fused name."""
    module, _, leaf = name.rpartition(".")
    halves: tuple[str, ...] = ("gate_proj", "up_proj") if leaf == "gate_up_proj" else (leaf,)
    if f"{module}.0.{halves[0]}.weight" not in groups:  # Mixtral's names
        halves = {"gate_up_proj": ("w1", "w3"), "down_proj": ("w2",)}.get(leaf, halves)
    if f"{module}.0.{halves[0]}.weight" not in groups:
        return
    for role, stacked in groups.pop(name).items():
        for expert in range(stacked.shape[0] if stacked.shape else 1):
            scales = stacked.at(expert) if stacked.shape else stacked
            rows = scales.shape[0] // len(halves) if scales.size > 1 else 0
            for index, half in enumerate(halves):
                roles = groups.get(f"{module}.{expert}.{half}.weight")
                if roles is None or role in roles or (scales.size != 1 and (not rows or scales.shape[0] % len(halves))):
                    raise SourceError(
                        f"{stacked.name}: does not match the experts beside it. Export the checkpoint again."
                    )
                roles[role] = scales.narrow(index * rows, (index + 1) * rows) if rows else scales


def _share_table_scales(groups: Groups) -> None:
    """An FP8 table that is stored in bands has one scale, under the name of the whole."""
    tables = {name: f"{band[1]}.weight" for name in groups if ".shard_" in name and (band := BAND.fullmatch(name))}
    shared = {table for table in tables.values() if set(groups.get(table, ())) == {"weight_scale"}}
    scales = {table: groups.pop(table)["weight_scale"] for table in shared}
    for name, table in tables.items():
        if (scale := scales.get(table)) and (
            scale.size != 1 or groups[name].setdefault("weight_scale", scale) is not scale
        ):
            raise SourceError(f"{scale.name}: is not the one scale of {name}. Export the checkpoint again.")
