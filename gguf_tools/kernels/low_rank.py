"""Adds the product of two thin matrices. Unlike a BLAS, it starts no threads and always sums in the same order."""

from gguf_tools.kernels.jit import Array, kernel

STEP = 4  # ranks in one pass over a row
TILE = 512  # columns, so that their part of `down` stays in the nearest cache


@kernel
def add_product(out: Array, up: Array, down: Array) -> None:
    """The rank is a multiple of STEP."""
    height, width = out.shape
    for left in range(0, width, TILE):
        right = min(left + TILE, width)
        for row in range(height):
            sums = out[row, left:right]
            for k in range(0, len(down), STEP):
                a, b, c, d = up[row, k], up[row, k + 1], up[row, k + 2], up[row, k + 3]
                first, second = down[k, left:right], down[k + 1, left:right]
                third, fourth = down[k + 2, left:right], down[k + 3, left:right]
                for column in range(len(sums)):
                    sums[column] += (a * first[column] + b * second[column]) + (c * third[column] + d * fourth[column])
