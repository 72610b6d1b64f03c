"""numba loops over arrays. They do no I/O and release the GIL.

Call them as `kernels.floats.to_bf16(...)`. The module, and numba with it, is imported only to compile what the cache
lacks. A kernel allocates nothing, takes arrays and numbers, and returns nothing, a number or a tuple of numbers.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gguf_tools.kernels import blocks as blocks
    from gguf_tools.kernels import codes as codes
    from gguf_tools.kernels import e4m3_bytes as e4m3_bytes
    from gguf_tools.kernels import fitting as fitting
    from gguf_tools.kernels import floats as floats
    from gguf_tools.kernels import fp4_search as fp4_search
    from gguf_tools.kernels import fp8 as fp8
    from gguf_tools.kernels import integers as integers
    from gguf_tools.kernels import k_quants as k_quants
    from gguf_tools.kernels import low_rank as low_rank
    from gguf_tools.kernels import mxfp4 as mxfp4
    from gguf_tools.kernels import nibbles as nibbles
    from gguf_tools.kernels import nvfp4 as nvfp4
    from gguf_tools.kernels import nvfp4_fold as nvfp4_fold
    from gguf_tools.kernels import q8_0 as q8_0
    from gguf_tools.kernels import refining as refining
    from gguf_tools.kernels import tiles as tiles
    from gguf_tools.kernels import verify_comparing as verify_comparing
    from gguf_tools.kernels import verify_decoding as verify_decoding
    from gguf_tools.kernels import verify_kept as verify_kept


def __getattr__(name: str) -> object:
    if name.startswith("_"):
        raise AttributeError(name)
    from gguf_tools.kernels.calling import StandIn

    return globals().setdefault(name, StandIn(f"{__name__}.{name}"))
