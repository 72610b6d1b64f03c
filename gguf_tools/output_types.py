"""The types that can be written. It lies below `encoders`, so that options are checked without loading numpy."""

from typing import NamedTuple


class OutputType(NamedTuple):
    outtype: str | None  # the --outtype in which it is the usual type
    encoder: str  # a function of `encoders.rounding`, or for a searched type a method of `encoders.searches`
    bits: int = 0  # of a searched type's codes
    # Where those bits go, as the arguments of `kernels.blocks.weave`: shift, bits, run and start.
    weaves: tuple[tuple[int, int, int, int], ...] = ()
    # For a width that is not whole blocks, llama-quantize takes a type with smaller blocks that is no less accurate.
    fallback: str = "F16"

    @property
    def is_searched(self) -> bool:
        """Its scales are searched for the least error. An importance matrix guides that, and its outtype is a mix."""
        return bool(self.bits)


OUTPUT_TYPES = {
    "BF16": OutputType("bf16", "bf16"),
    "F16": OutputType("f16", "f16"),
    "F32": OutputType("f32", "f32"),
    "Q8_0": OutputType("q8_0", "q8_0"),
    "NVFP4": OutputType("nvfp4", "nvfp4", 4, ((0, 4, 8, 4),)),
    "Q4_K": OutputType("q4_k_m", "with_minimum", 4, ((0, 4, 32, 16),), "Q5_0"),
    "Q5_K": OutputType("q5_k_m", "with_minimum", 5, ((0, 4, 32, 48), (4, 1, 32, 16)), "Q5_1"),
    "Q6_K": OutputType("q6_k", "q6_k", 6, ((0, 4, 64, 0), (4, 2, 32, 128)), "Q8_0"),
    "Q4_0": OutputType("q4_0", "symmetric", 4, ((0, 4, 16, 2),)),
    "Q4_1": OutputType(None, "affine", 4, ((0, 4, 16, 4),)),
    "Q5_0": OutputType(None, "symmetric", 5, ((0, 4, 16, 6),)),
    "Q5_1": OutputType(None, "affine", 5, ((0, 4, 16, 8),)),
}
SEARCHED = [name for name, kind in OUTPUT_TYPES.items() if kind.is_searched]
USUAL_TYPES = {kind.outtype: name for name, kind in OUTPUT_TYPES.items() if kind.outtype}
MIXES = [outtype for outtype, name in USUAL_TYPES.items() if name in SEARCHED]
OUTTYPES = ("auto", *USUAL_TYPES)
MMPROJ_TYPES = "auto", "f32", "f16", "bf16", "q8_0"
