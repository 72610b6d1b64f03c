"""MXFP4 as producers store it: E2M1 codes, low nibble first, and one exponent for every 32."""

from numpy import float32, uint32

from gguf_tools.kernels.jit import Array, float_of, kernel
from gguf_tools.kernels.nvfp4 import e2m1_values, load_pairs
from gguf_tools.kernels.vectors import store

SMALLEST_SCALE = 1 << 22  # 2⁻¹²⁷ is subnormal


@kernel
def decode(codes: Array, exponents: Array, scale: float32, out: Array) -> None:
    for block in range(exponents.size):
        factor = float_of(uint32(max(exponents[block] << 23, SMALLEST_SCALE))) * scale
        for half in range(2 * block, 2 * block + 2):
            store(out, 16 * half, e2m1_values(load_pairs(codes, 8 * half)) * factor)
