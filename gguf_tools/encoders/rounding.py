"""Encoders for the types whose values are simply rounded. An encoder fills `out`, a flat array of bytes."""

from collections.abc import Callable
from functools import partial

import numpy as np

from gguf_tools import ggml, kernels
from gguf_tools.storage import DTYPES, Array
from gguf_tools.storage.tensor import as_float32
from gguf_tools.weights import Loss
from gguf_tools.weights.floats import INFINITY_BITS, reaches, within_range

# Returns the bits of the largest fp16 that it wrote, if it writes any.
Encoder = Callable[[Array, Array], int]


def _f32(values: Array, out: Array) -> int:
    out.view(np.float32)[:] = values
    return within_range(INFINITY_BITS["F32"] * reaches(values, INFINITY_BITS["F32"]), "F32")


def _f16(values: Array, out: Array) -> int:
    return within_range(kernels.floats.to_f16(values, out.view(np.uint16)))


def _bf16(values: Array, out: Array) -> int:
    return within_range(kernels.floats.to_bf16(values, out.view(np.uint16)), "BF16")


def _q8_0(values: Array, out: Array) -> int:
    scratch = np.empty(values.size // 32, np.float32), np.empty(values.size // 32, np.uint16)
    return within_range(kernels.q8_0.encode(*_q8_0_blocks(values, out), *scratch))


def _q8_0_blocks(values: Array, out: Array) -> tuple[Array, Array]:
    return values.reshape(-1, ggml.Q8_0.block_values), out.reshape(-1, ggml.Q8_0.block_bytes)


def _error_in_16_bits(dtype: str, values: Array, out: Array) -> Loss:
    if values.size % kernels.floats.RUN == 0:
        loss = Loss(*kernels.floats.squared_error(values, out.view(np.uint16), dtype == "BF16"))
        if 1e-20 < loss.energy < np.inf:  # F32 holds the squares
            return loss
    return Loss.between(values, as_float32(out.view(DTYPES[dtype]), dtype))


ENCODERS: dict[ggml.TensorType, Encoder] = {ggml.F32: _f32, ggml.F16: _f16, ggml.BF16: _bf16, ggml.Q8_0: _q8_0}
ERRORS: dict[ggml.TensorType, Callable[[Array, Array], Loss]] = {
    ggml.F16: partial(_error_in_16_bits, "F16"),
    ggml.BF16: partial(_error_in_16_bits, "BF16"),
    ggml.Q8_0: lambda values, out: Loss(*kernels.q8_0.squared_error(*_q8_0_blocks(values, out))),
}
