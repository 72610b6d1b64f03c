"""The types that can be written. It lies below `encoders`, so that options are checked without loading numpy."""

from enum import Enum, auto
from typing import NamedTuple


class Maker(Enum):
    """What makes a type's blocks."""

    ROUNDING = auto()  # `encoders.rounding`
    SEARCH = auto()  # `encoders.searches`, which looks for the scales with the least error
    GGML = auto()  # the user's llama.cpp, through `encoders.libggml`


class OutputType(NamedTuple):
    maker: Maker
    # For a width that is not whole blocks, llama-quantize takes a type with smaller blocks that is no less accurate.
    fallback: str = "F16"
    needs_imatrix: bool = False


OUTPUT_TYPES = {
    "BF16": OutputType(Maker.ROUNDING),
    "F16": OutputType(Maker.ROUNDING),
    "F32": OutputType(Maker.ROUNDING),
    "Q8_0": OutputType(Maker.ROUNDING),
    "Q6_K": OutputType(Maker.SEARCH, "Q8_0"),
    "Q5_K": OutputType(Maker.SEARCH, "Q5_1"),
    "Q4_K": OutputType(Maker.SEARCH, "Q5_0"),
    "Q3_K": OutputType(Maker.SEARCH, "Q4_0"),
    "Q2_K": OutputType(Maker.SEARCH, "Q4_0"),
    "Q5_1": OutputType(Maker.SEARCH),
    "Q5_0": OutputType(Maker.SEARCH),
    "Q4_1": OutputType(Maker.SEARCH),
    "Q4_0": OutputType(Maker.SEARCH),
    "IQ4_NL": OutputType(Maker.SEARCH),
    "IQ4_XS": OutputType(Maker.SEARCH, "IQ4_NL"),
    "NVFP4": OutputType(Maker.SEARCH),
    "MXFP4": OutputType(Maker.SEARCH),
    "IQ3_S": OutputType(Maker.GGML, "IQ4_NL"),
    "IQ3_XXS": OutputType(Maker.GGML, "IQ4_NL", needs_imatrix=True),
    "IQ2_S": OutputType(Maker.GGML, "IQ4_NL", needs_imatrix=True),
    "IQ2_XS": OutputType(Maker.GGML, "IQ4_NL", needs_imatrix=True),
    "IQ2_XXS": OutputType(Maker.GGML, "IQ4_NL", needs_imatrix=True),
    "IQ1_M": OutputType(Maker.GGML, "IQ4_NL", needs_imatrix=True),
    "IQ1_S": OutputType(Maker.GGML, "IQ4_NL", needs_imatrix=True),
    "TQ2_0": OutputType(Maker.GGML, "Q4_0"),
    "TQ1_0": OutputType(Maker.GGML, "Q4_0"),
    "Q2_0": OutputType(Maker.GGML, "Q4_0"),
    "Q1_0": OutputType(Maker.GGML, "Q4_0"),
}
SEARCHED = [name for name, kind in OUTPUT_TYPES.items() if kind.maker is Maker.SEARCH]
FROM_GGML = [name for name, kind in OUTPUT_TYPES.items() if kind.maker is Maker.GGML]

# The outtypes below 8 bits, each with its usual type. `planning.mixes` has the exceptions.
MIXES = {
    "q6_k": "Q6_K",
    **dict.fromkeys(("q5_k_m", "q5_k_s"), "Q5_K"),
    **dict.fromkeys(("q4_k_m", "q4_k_s"), "Q4_K"),
    **dict.fromkeys(("q3_k_l", "q3_k_m", "q3_k_s"), "Q3_K"),
    **dict.fromkeys(("q2_k", "q2_k_s"), "Q2_K"),
    **{name.lower(): name for name in ("Q5_1", "Q5_0", "Q4_1", "Q4_0", "IQ4_NL", "IQ4_XS", "NVFP4")},
    "mxfp4_moe": "MXFP4",
    **dict.fromkeys(("iq3_m", "iq3_s", "iq3_xs"), "IQ3_S"),
    "iq3_xxs": "IQ3_XXS",
    "iq2_m": "IQ2_S",
    **dict.fromkeys(("iq2_s", "iq2_xs"), "IQ2_XS"),
    **{name.lower(): name for name in ("IQ2_XXS", "IQ1_M", "IQ1_S", "TQ2_0", "TQ1_0", "Q2_0", "Q1_0")},
}
SIMPLE_TYPES = "auto", "f32", "f16", "bf16", "q8_0"  # of projectors and adapters
ALIASES = {"copy": "auto", "q5_k": "q5_k_m", "q4_k": "q4_k_m", "q3_k": "q3_k_m"}
OUTTYPES = (*SIMPLE_TYPES, *MIXES, *ALIASES)
