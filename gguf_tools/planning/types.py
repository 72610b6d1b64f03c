"""What the user asked of types, and the rules that hold whatever was asked."""

import re
from dataclasses import dataclass
from pathlib import Path

from gguf_tools import ggml
from gguf_tools.errors import OptionError
from gguf_tools.options import Options
from gguf_tools.planning.imatrix import Imatrix, read_imatrix
from gguf_tools.weights import Weight

# llama.cpp computes with these in F32: norms, routers, convolutions and position tables.
ALWAYS_F32 = re.compile(
    r"(_norm|ffn_gate_inp(_shexp)?|ssm_conv1d\w*|shortconv\.conv|indexer\.proj|position_embd|token_types)\.weight$"
)

SEARCHED = ("Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q4_K", "Q5_K", "Q6_K", "NVFP4")  # an importance matrix guides these
WRITABLE = ("F32", "F16", "BF16", "Q8_0", *SEARCHED)
# For a width that is not whole blocks, llama-quantize takes a type with smaller blocks that is no less accurate.
SMALLER_BLOCKS = {"Q4_K": "Q5_0", "Q5_K": "Q5_1", "Q6_K": "Q8_0"}


@dataclass(frozen=True)
class TypePolicy:
    outtype: str = "auto"
    dequantize: bool = False
    fp8_as_q8: bool = False
    overrides: tuple[tuple[re.Pattern[str], ggml.TensorType], ...] = ()
    imatrix: Imatrix | None = None

    @classmethod
    def from_options(cls, options: Options) -> "TypePolicy":
        imatrix = options.get("imatrix")
        return cls(
            options.get("outtype", "auto").lower(),
            options.get("dequantize", False),
            options.get("fp8_as_q8", False),
            tuple((re.compile(pattern), _writable(name)) for pattern, name in options.get("tensor_types", {}).items()),
            None if imatrix is None else read_imatrix(Path(imatrix)),
        )

    def override(self, name: str) -> ggml.TensorType | None:
        """The first pattern that matches wins."""
        return next((kind for pattern, kind in self.overrides if pattern.search(name)), None)


def _writable(name: str) -> ggml.TensorType:
    if str(name).upper() not in WRITABLE:
        raise OptionError(f"--tensor-type: {name} is no type that can be written. Give one of {', '.join(WRITABLE)}.")
    return ggml.TYPES[name.upper()]


def must_be_f32(name: str, weight: Weight) -> bool:
    return len(weight.shape) == 1 or not name.endswith(".weight") or bool(ALWAYS_F32.search(name))


def float_type(weight: Weight) -> ggml.TensorType:
    """The one that it is stored in, or that holds what it decodes to."""
    stored = {encoding.name for encoding in weight.encodings}
    if stored & {"F32", "F64"}:
        return ggml.F32
    return ggml.F16 if stored == {"F16"} else ggml.BF16


def fitting(kind: ggml.TensorType, weight: Weight) -> ggml.TensorType:
    """The type, or where the rows are not whole blocks of it, one with smaller blocks; at last F16."""
    kinds = kind, ggml.TYPES[SMALLER_BLOCKS.get(kind.name, "F16")], ggml.F16
    return next(kind for kind in kinds if kind.fits(weight.pieces[0].width))


def like_nvfp4(weight: Weight) -> ggml.TensorType:
    """An ordinary type of the same 4.5 bits a weight."""
    q4_k = ggml.TYPES["Q4_K"]
    return q4_k if q4_k.fits(weight.pieces[0].width) else fitting(ggml.TYPES["Q4_0"], weight)
