"""How each producer stores a weight, and what its config says."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import ml_dtypes
import numpy as np

POOL = 1 << 22
GROUP = 128


class Tensor(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int, ...]
    numbers: str | np.ndarray  # the name of the pool that they come from, or they themselves


class Scheme(NamedTuple):
    store: Callable[..., list[Tensor]] | None = None  # of a module's name and its weight's shape
    config: dict | None = None
    suffix: str = "_proj.weight"  # of the weights that it quantizes

    def stored(self, name, shape):
        if self.store and name.endswith(self.suffix):
            return self.store(name.removesuffix(".weight"), *shape)
        return [Tensor(name, "BF16", shape, "weights")]


def pools():
    rng = np.random.default_rng(0)
    normal = rng.standard_normal(POOL, np.float32)
    return {
        "weights": (normal * 0.02).astype(ml_dtypes.bfloat16).tobytes(),
        "fp8": (normal * 80).clip(-448, 448).astype(ml_dtypes.float8_e4m3fn).tobytes(),
        "bits": rng.bytes(POOL),
        "block scales": rng.integers(0x58, 0x7E, POOL, np.uint8).tobytes(),
        "scales": rng.uniform(1e-4, 3e-4, POOL).astype(np.float32).tobytes(),
        "half scales": rng.uniform(2e-3, 6e-3, POOL).astype(np.float16).tobytes(),
        "exponents": rng.integers(118, 123, POOL, np.uint8).tobytes(),
    }


def _fp8(module, rows, columns):
    return [
        Tensor(f"{module}.weight", "F8_E4M3", (rows, columns), "fp8"),
        Tensor(f"{module}.weight_scale_inv", "F32", (rows // 128, columns // 128), "scales"),
    ]


def _fp8_tensor(module, rows, columns):
    return [
        Tensor(f"{module}.weight", "F8_E4M3", (rows, columns), "fp8"),
        Tensor(f"{module}.weight_scale", "F32", (), "scales"),
    ]


def _nvfp4(module, rows, columns):
    return [
        Tensor(f"{module}.input_scale", "F32", (), "scales"),
        Tensor(f"{module}.weight", "U8", (rows, columns // 2), "bits"),
        Tensor(f"{module}.weight_scale", "F8_E4M3", (rows, columns // 16), "block scales"),
        Tensor(f"{module}.weight_scale_2", "F32", (), "scales"),
    ]


def _mxfp4(module, rows, columns):
    return [
        Tensor(f"{module}.weight_packed", "U8", (rows, columns // 2), "bits"),
        Tensor(f"{module}.weight_scale", "U8", (rows, columns // 32), "exponents"),
    ]


def _gpt_oss(module, experts, columns, rows):
    return [
        Tensor(f"{module}_blocks", "U8", (experts, rows, columns // 32, 16), "bits"),
        Tensor(f"{module}_scales", "U8", (experts, rows, columns // 32), "exponents"),
    ]


def _int8(module, rows, columns):
    return [
        Tensor(f"{module}.weight", "I8", (rows, columns), "bits"),
        Tensor(f"{module}.weight_scale", "F32", (rows, 1), "scales"),
    ]


def _int4(module, rows, columns, symmetric):
    tensors = [
        Tensor(f"{module}.weight_packed", "I32", (rows, columns // 8), "bits"),
        Tensor(f"{module}.weight_scale", "F16", (rows, columns // GROUP), "half scales"),
        Tensor(f"{module}.weight_shape", "I64", (2,), np.int64([rows, columns])),
        Tensor(f"{module}.weight_zero_point", "I32", (rows // 8, columns // GROUP), "bits"),
    ]
    return tensors[:-1] if symmetric else tensors


def _awq(module, rows, columns):
    return [
        Tensor(f"{module}.qweight", "I32", (columns, rows // 8), "bits"),
        Tensor(f"{module}.scales", "F16", (columns // GROUP, rows), "half scales"),
        Tensor(f"{module}.qzeros", "I32", (columns // GROUP, rows // 8), "bits"),
    ]


def _gptq(module, rows, columns, activation_order):
    order = np.random.default_rng(0).permutation(columns) if activation_order else np.arange(columns)
    middle = np.full((columns // GROUP, rows // 8), 0x77777777, np.int32)  # less one, as GPTQ stores it
    return [
        Tensor(f"{module}.qweight", "I32", (columns // 8, rows), "bits"),
        Tensor(f"{module}.scales", "F16", (columns // GROUP, rows), "half scales"),
        Tensor(f"{module}.qzeros", "I32", middle.shape, middle),
        Tensor(f"{module}.g_idx", "I32", (columns,), np.int32(order // GROUP)),
    ]


def _compressed(form, **weights):
    group = {"targets": ["Linear"], "weights": {"symmetric": True, "type": "int", "strategy": "group"} | weights}
    return {"quant_method": "compressed-tensors", "format": form, "config_groups": {"0": group}, "ignore": ["lm_head"]}


INT4 = {"bits": 4, "group_size": GROUP}
PACKED = partial(_compressed, "pack-quantized", num_bits=4, group_size=GROUP)
SCHEMES = {
    "bf16": Scheme(),
    "fp8block": Scheme(_fp8, {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}),
    "fp8": Scheme(_fp8_tensor, {"quant_method": "modelopt", "quant_algo": "FP8", "ignore": ["lm_head"]}),
    "nvfp4": Scheme(_nvfp4, {"quant_method": "modelopt", "quant_algo": "NVFP4", "ignore": ["lm_head"]}),
    "mxfp4": Scheme(_mxfp4, _compressed("mxfp4-pack-quantized", type="float", num_bits=4, group_size=32)),
    "gpt-oss": Scheme(_gpt_oss, {"quant_method": "mxfp4"}, suffix="_proj"),
    "int8": Scheme(_int8, _compressed("int-quantized", num_bits=8, strategy="channel")),
    "int4": Scheme(partial(_int4, symmetric=True), PACKED()),
    "asymmetric": Scheme(partial(_int4, symmetric=False), PACKED(symmetric=False)),
    "awq": Scheme(_awq, INT4 | {"quant_method": "awq", "version": "gemm", "zero_point": True}),
    "gptq": Scheme(partial(_gptq, activation_order=False), INT4 | {"quant_method": "gptq", "sym": True}),
    "ordered": Scheme(
        partial(_gptq, activation_order=True), INT4 | {"quant_method": "gptq", "sym": True, "desc_act": True}
    ),
}
