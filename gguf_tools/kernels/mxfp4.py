"""MXFP4 as producers store it: E2M1 codes, low nibble first, and one exponent for every 32."""

from numpy import float32, uint32

from gguf_tools.kernels.jit import Array, float_of, kernel
from gguf_tools.kernels.nvfp4 import e2m1_value

SMALLEST_SCALE = 1 << 22  # 2⁻¹²⁷ is subnormal


@kernel
def decode(codes: Array, exponents: Array, scale: float32, out: Array) -> None:
    for i in range(codes.size):
        out[2 * i] = e2m1_value(codes[i])
        out[2 * i + 1] = e2m1_value(codes[i] >> 4)
    for block in range(exponents.size):
        factor = float_of(uint32(max(exponents[block] << 23, SMALLEST_SCALE))) * scale
        for k in range(32):
            out[32 * block + k] *= factor
