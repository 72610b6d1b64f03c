"""The type of a weight that does not keep a quantized encoding."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import gguf

from gguf_tools import ggml
from gguf_tools.options import Options
from gguf_tools.planning.tensor import PlannedTensor
from gguf_tools.weights import Weight

# llama.cpp computes with these in F32: norms, routers, convolutions and position tables.
ALWAYS_F32 = re.compile(r"(_norm|ffn_gate_inp(_shexp)?|ssm_conv1d\w*|position_embd|token_types)\.weight$")

FILE_TYPES = {kind.name.partition("_")[2]: kind.value for kind in gguf.LlamaFileType} | {"F8_E4M3": 42, "MXFP4": 38}


@dataclass(frozen=True)
class TypePolicy:
    outtype: str = "auto"
    dequantize: bool = False

    @classmethod
    def from_options(cls, options: Options) -> "TypePolicy":
        return cls(options.get("outtype", "auto").lower(), options.get("dequantize", False))

    def ordinary_type(self, weight: Weight) -> ggml.TensorType:
        if self.outtype != "auto":
            return fitting(ggml.TYPES[self.outtype.upper()], weight)
        stored = {encoding.name for encoding in weight.encodings}
        if stored & {"F32", "F64"}:
            return ggml.F32
        return ggml.F16 if stored == {"F16"} else ggml.BF16


def must_be_f32(name: str, weight: Weight) -> bool:
    return len(weight.shape) == 1 or not name.endswith(".weight") or bool(ALWAYS_F32.search(name))


def fitting(kind: ggml.TensorType, weight: Weight) -> ggml.TensorType:
    """F16 where the rows are not whole blocks."""
    return kind if kind.fits(weight.pieces[0].width) else ggml.F16


def file_type(tensors: Iterable[PlannedTensor]) -> str:
    """The file's label: a type that not every runtime has, or else the one that most values are in."""
    values: dict[str, int] = {}
    for tensor in tensors:
        values[tensor.type.name] = values.get(tensor.type.name, 0) + tensor.weight.size
    notable = [name for name in (ggml.NVFP4.name, ggml.F8_E4M3.name) if name in values]
    return notable[0] if notable else max(values, key=values.__getitem__, default=ggml.F32.name)
