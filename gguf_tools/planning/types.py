"""What the user asked of types, and the rules that hold whatever was asked."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path

from gguf_tools import ggml
from gguf_tools.errors import OptionError
from gguf_tools.model import Model
from gguf_tools.options import Writing
from gguf_tools.output_types import ALIASES, OUTPUT_TYPES, SIMPLE_TYPES
from gguf_tools.planning.imatrix import Imatrix, read_imatrix
from gguf_tools.targets.target import resolve_target
from gguf_tools.weights import Weight

# llama.cpp computes with these in F32: norms, routers, convolutions, position tables, and what mixes residual streams.
# A classifier is too small to be worth rounding.
ALWAYS_F32 = re.compile(
    r"(_norm|ffn_gate_inp(_shexp)?|ssm_conv1d\w*|shortconv\.conv|indexer\.proj|position_embd|token_types"
    r"|compressor_ape|hc_(attn_|ffn_)?fn|^cls(\.output)?)\.weight$"
)


@dataclass(frozen=True)
class TypePolicy:
    """The user's choices, with the files that they name opened."""

    writing: Writing
    imatrix: Imatrix | None
    sized: Mapping[str, ggml.TensorType] = field(default_factory=dict)  # what a size chose, by tensor

    @classmethod
    def read(cls, writing: Writing) -> "TypePolicy":
        resolve_target(writing.target)  # a mistake in it is heard of before the source is opened
        writing = replace(writing, outtype=ALIASES.get(writing.outtype, writing.outtype))
        return cls(writing, None if writing.imatrix is None else read_imatrix(Path(writing.imatrix)))

    @property
    def outtype(self) -> str:
        return self.writing.outtype

    @property
    def size_flag(self) -> str | None:
        return "--size" if self.writing.size else "--bits" if self.writing.bits else None

    def override(self, name: str) -> ggml.TensorType | None:
        """The first pattern that matches wins."""
        return next((ggml.TYPES[kind] for pattern, kind in self.writing.tensor_types if re.search(pattern, name)), None)

    def narrowed(self, model: Model) -> "TypePolicy":
        """F32 matrices take the source's 16-bit type, or else F16, if that was asked for."""
        if not self.writing.narrows_f32 or self.outtype != "auto":
            return self
        stored = {
            each.precision
            for name, weight in model.slots.items()
            if not must_be_f32(name, weight)
            for each in weight.encodings
        }
        outtype = "auto" if not stored & {"F32", "F64"} else "bf16" if "BF16" in stored else "f16"
        return replace(self, writing=replace(self.writing, outtype=outtype))


def simple_outtype(writing: Writing, meaningful: Collection[str], written: str) -> str:
    """Where no language model is written, most options have no meaning, and nor have the mixes of types."""
    way_out = f"is for a language model, and only {written} is written."
    for option in fields(writing):
        if option.name not in meaningful and getattr(writing, option.name) != option.default:
            raise OptionError(f"The option {option.name}: {way_out} Leave it out.")
    if writing.outtype not in SIMPLE_TYPES:
        raise OptionError(f"--outtype: {writing.outtype} {way_out} Give one of {', '.join(SIMPLE_TYPES)}.")
    return writing.outtype


def must_be_f32(name: str, weight: Weight) -> bool:
    return len(weight.shape) == 1 or not name.endswith(".weight") or bool(ALWAYS_F32.search(name))


def float_type(weight: Weight) -> ggml.TensorType:
    """The one that it is stored in, or that holds what it decodes to."""
    stored = {encoding.precision for encoding in weight.encodings}
    if stored & {"F32", "F64"}:
        return ggml.F32
    return ggml.F16 if stored == {"F16"} else ggml.BF16


def fitting(kind: ggml.TensorType, weight: Weight) -> ggml.TensorType:
    """The type, or where the rows are not whole blocks of it, one with smaller blocks; at last F16."""
    kinds = kind, ggml.TYPES[OUTPUT_TYPES[kind.name].fallback], ggml.F16
    return next(kind for kind in kinds if kind.fits(weight.pieces[0].width))


def like_nvfp4(weight: Weight) -> ggml.TensorType:
    """An ordinary type of the same 4.5 bits a weight."""
    q4_k = ggml.TYPES["Q4_K"]
    return q4_k if q4_k.fits(weight.pieces[0].width) else fitting(ggml.TYPES["Q4_0"], weight)
