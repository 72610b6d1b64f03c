"""From stored tensors to weights. A scheme is known by its tensors, so a checkpoint may mix any of them."""

from collections.abc import Mapping

from gguf_tools import limits
from gguf_tools.errors import ConversionError
from gguf_tools.schemes import awq_gptq, foreign, fp8, integers, mxfp4, nvfp4, tables, unquantized
from gguf_tools.schemes.companions import CODES, read_companions
from gguf_tools.schemes.grouping import group
from gguf_tools.schemes.quantization_config import QuantizationConfig
from gguf_tools.schemes.stored_weight import StoredWeight
from gguf_tools.storage import FLOATS, StoredTensor
from gguf_tools.weights import Inventory, Weight, stack

SCHEMES = (unquantized, nvfp4, fp8, mxfp4, integers, awq_gptq, tables)


def recognize(tensors: Mapping[str, StoredTensor], declared: QuantizationConfig) -> Inventory:
    foreign.refuse_telltales(tensors)
    inventory = Inventory()
    groups = group(tensors, inventory)
    companions = read_companions(groups)
    inventory.dispensable = dict.fromkeys(awq_gptq.zero_biases(groups), "biases of zero, which AutoGPTQ adds")
    for name, roles in groups.items():
        try:
            inventory.weights[name] = _weight(StoredWeight(name, roles, companions, declared))
        except ConversionError as error:
            inventory.weights[name] = error.with_traceback(None)
    return inventory


def _weight(stored: StoredWeight) -> Weight:
    codes = next(filter(None, map(stored.tensors.get, CODES)), None)
    if codes is None:
        raise stored.damaged(f"is missing, though its {min(stored.tensors)} is there")
    for tensor in stored.tensors.values():
        if 0 in tensor.shape:
            raise stored.damaged("is empty, or has an empty scale")
    if len(codes.shape) > 2 and codes.shape[0] > limits.EXPERTS and codes.dtype not in FLOATS:
        raise stored.damaged(f"is a stack of over {limits.EXPERTS} matrices")
    if len(codes.shape) > 2 and codes.dtype not in FLOATS:
        return stack(map(_matrix, stored.split_stack(codes.shape[0])))
    return _matrix(stored)


def _matrix(stored: StoredWeight) -> Weight:
    for scheme in SCHEMES:
        if scheme.matches(stored):
            break
    else:
        raise _unknown_scheme(stored)
    weight: Weight = scheme.read(stored)
    if stored.tensors:
        raise stored.unsupported(f"is {weight.pieces[0].matrix.encoding.name} with a {' and a '.join(stored.tensors)}")
    return weight


def _unknown_scheme(stored: StoredWeight) -> ConversionError:
    if stored.dtype("weight") == "U32":
        return foreign.refusal(stored.name, "mlx")
    if stored.dtype("weight") == "U8" and stored.dtype("weight_scale") in FLOATS:
        return stored.unsupported("is ModelOpt's int4 (W4A16_AWQ or W4A8_AWQ)")
    return stored.unsupported(
        f"is stored as {', '.join(f'{role} {tensor}' for role, tensor in stored.tensors.items())}"
    )
