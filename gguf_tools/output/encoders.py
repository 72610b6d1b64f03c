"""F32 values to each output type. An encoder fills `out`, a flat array of bytes."""

from collections.abc import Callable

import numpy as np

from gguf_tools import ggml, kernels
from gguf_tools.storage import Array
from gguf_tools.weights.floats import INFINITY_BITS, reaches

# Returns whether every value fits the type.
Encoder = Callable[[Array, Array], bool]


def _f32(values: Array, out: Array) -> bool:
    out.view(np.float32)[:] = values
    return not reaches(values, INFINITY_BITS["F32"])


def _f16(values: Array, out: Array) -> bool:
    return bool(kernels.floats.to_f16(values, out.view(np.uint16)) < INFINITY_BITS["F16"])


def _bf16(values: Array, out: Array) -> bool:
    return bool(kernels.floats.to_bf16(values, out.view(np.uint16)) < INFINITY_BITS["BF16"])


def _q8_0(values: Array, out: Array) -> bool:
    return bool(kernels.q8_0.encode(*q8_0_blocks(values, out)) < INFINITY_BITS["F16"])


def q8_0_blocks(values: Array, out: Array) -> tuple[Array, Array]:
    return values.reshape(-1, ggml.Q8_0.block_values), out.reshape(-1, ggml.Q8_0.block_bytes)


ENCODERS: dict[ggml.TensorType, Encoder] = {ggml.F32: _f32, ggml.F16: _f16, ggml.BF16: _bf16, ggml.Q8_0: _q8_0}
