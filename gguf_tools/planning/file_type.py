"""What a file is called by its types: in its name, and in `general.file_type`. No runtime depends on it."""

from collections import Counter
from collections.abc import Sequence

import gguf

from gguf_tools import ggml
from gguf_tools.gguf_file import stated
from gguf_tools.model import Model
from gguf_tools.output_types import MIXES
from gguf_tools.planning.tensor import Method, PlannedTensor

FILE_TYPES = {kind.name.partition("_")[2]: kind.value for kind in gguf.LlamaFileType if "_" in kind.name}
FILE_TYPES |= {"F8_E4M3": 42, "MXFP4": FILE_TYPES["MXFP4_MOE"]}
FILE_TYPES |= {name: FILE_TYPES[f"{name}_S"] for name in ("Q3_K", "Q4_K", "Q5_K")}


def file_type(tensors: Sequence[PlannedTensor], outtype: str, model: Model) -> str:
    """A type that not every runtime has; or else the type, or the mix, that most values are in."""
    before = stated(model.metadata, "general.file_type", "")
    mix = next((name for name, number in FILE_TYPES.items() if type(before) is int and number == before), "")
    is_mix = outtype in MIXES and outtype != "nvfp4"
    values: Counter[str] = Counter()
    for tensor in tensors:
        is_stored_block = tensor.method is Method.KEPT and tensor.type.block_values > 1
        values[tensor.type.name if is_stored_block or not is_mix else outtype.upper()] += tensor.weight.size
    kinds = {tensor.type for tensor in tensors}
    notable = [kind.name for kind in (ggml.NVFP4, ggml.F8_E4M3) if kind in kinds]
    if notable:
        return notable[0]
    # A mix's tensors do not tell its name, so a GGUF source keeps that while most of its values keep their type.
    kept = sum(tensor.weight.size for tensor in tensors if tensor.method is Method.KEPT)
    if mix.startswith(("Q", "IQ", "TQ", "MXFP4")) and 2 * kept > values.total():
        return mix
    return max(values, key=values.__getitem__, default=ggml.F32.name)
