"""The types among which a size chooses."""

from gguf_tools import ggml
from gguf_tools.output_types import OUTPUT_TYPES
from gguf_tools.planning.mixes import LEFT_ALONE
from gguf_tools.planning.tensor import PlannedTensor
from gguf_tools.planning.types import TypePolicy, must_be_f32
from gguf_tools.targets.target import Target

# Each in order of size. The types that are left out err more than one of these that is no larger.
CODEBOOKS = "IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"
WIDE = "Q2_K", "Q3_K", "IQ4_XS", "Q4_K", "Q5_K", "Q6_K", "Q8_0", "BF16"
NARROW = "Q4_0", "IQ4_NL", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "BF16"  # for widths that are no multiple of 256


def ladder(tensor: PlannedTensor, target: Target, policy: TypePolicy, least_bits: float) -> list[ggml.TensorType]:
    """Those that are smaller than the tensor as it is planned, smallest first. `least_bits` limits the codebooks."""
    name, weight = tensor.name, tensor.weight
    if must_be_f32(name, weight) or LEFT_ALONE.search(name):
        return []
    width, is_guided = weight.pieces[0].width, bool(policy.imatrix and policy.imatrix.entry(name, weight.shape))
    codebooks = (each for each in CODEBOOKS if ggml.TYPES[each].bits >= least_bits)
    names = (*codebooks, *WIDE) if ggml.Q6_K.fits(width) else NARROW
    kinds = (ggml.TYPES[each] for each in names if is_guided or not OUTPUT_TYPES[each].needs_imatrix)
    usable = (kind for kind in kinds if kind.fits(width) and not target.why_not_load(kind))
    smaller = [kind for kind in usable if kind.bytes_for(weight.size) < tensor.entry.nbytes]
    return sorted(smaller, key=lambda kind: kind.bytes_for(weight.size))
