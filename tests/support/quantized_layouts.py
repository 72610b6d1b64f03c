"""The tensors that a config's quantization settings imply, as each producer names and shapes them."""

import json
import re
import struct
from fnmatch import translate
from functools import cache
from math import ceil

from tests.support.stand_ins import Stored, unquantized

# Matrices that these producers leave alone, whether or not their lists say so.
NOT_LINEAR = re.compile(r"embed|\.(gate|router(\.proj)?|shared_expert_gate|eh_proj|in_proj_[ab])$|shared_head|^mtp\.fc")
EXPERT = re.compile(r"(?<=experts\.)\d+")
SCALE = Stored("F32", (), struct.pack("<f", 0.5))


def weight_only_nvfp4(rows, columns):
    blocks = Stored("F8_E4M3", (rows, columns // 16))
    return {"weight": Stored("U8", (rows, columns // 2)), "weight_scale": blocks, "weight_scale_2": SCALE}


def nvfp4(rows, columns):
    return weight_only_nvfp4(rows, columns) | {"input_scale": SCALE}


def fp8(rows, columns):
    return {"weight": Stored("F8_E4M3", (rows, columns)), "weight_scale": SCALE, "input_scale": SCALE}


def block_fp8(rows, columns):
    grid = ceil(rows / 128), ceil(columns / 128)
    return {"weight": Stored("F8_E4M3", (rows, columns)), "weight_scale_inv": Stored("F32", grid)}


def int4(rows, columns):
    return {
        "weight_packed": Stored("I32", (rows, columns // 8)),
        "weight_scale": Stored("BF16", (rows, columns // 32)),
        "weight_shape": Stored("I32", (2,), struct.pack("<2i", rows, columns)),
    }


METHODS = {"NVFP4": nvfp4, "W4A16_NVFP4": weight_only_nvfp4, "FP8": fp8, "fp8": block_fp8, "compressed-tensors": int4}


def quantized_layout(shapes, settings):
    """From the shapes of an unquantized checkpoint, and `quantization_config` or ModelOpt's `quantization`."""
    settings = json.loads(json.dumps(settings).replace("language_model.", ""))  # `shapes` has no wrapper
    method = settings.get("quant_algo") or settings.get("quant_method")
    patterns = settings.get("exclude_modules") or settings.get("ignore") or ["lm_head"]
    spared = re.compile("|".join(each[3:] if each.startswith("re:") else translate(each) for each in patterns))

    @cache
    def tensors_of(module, shape):
        if method == "MIXED_PRECISION":
            listed = settings["quantized_layers"]
            own = (listed.get(module) or listed.get(module.rsplit(".", 2)[0], {})).get("quant_algo")
        else:
            own = None if NOT_LINEAR.search(module) or spared.fullmatch(module) else method
        return METHODS[own](*shape) if own in METHODS else {"weight": Stored("BF16", shape)}

    layout = {}
    for name, shape in shapes.items():
        module, _, role = name.rpartition(".")
        if role == "weight" and len(shape) == 2:
            layout |= {f"{module}.{role}": each for role, each in tensors_of(EXPERT.sub("0", module), shape).items()}
        elif method == "mxfp4" and len(shape) == 3:
            experts, inputs, outputs = shape
            layout[f"{name}_blocks"] = Stored("U8", (experts, outputs, inputs // 32, 16))
            layout[f"{name}_scales"] = Stored("U8", (experts, outputs, inputs // 32))
        else:
            layout[name] = unquantized(name, shape)
    return layout
