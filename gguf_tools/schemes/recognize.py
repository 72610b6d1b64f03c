"""From stored tensors to weights. A scheme is known by its tensors, so a checkpoint may mix any of them."""

from collections.abc import Mapping

from gguf_tools import limits
from gguf_tools.errors import ConversionError
from gguf_tools.schemes import awq_gptq, foreign, fp8, integers, mxfp4, nvfp4, unquantized
from gguf_tools.schemes.companions import CODES, read_companions
from gguf_tools.schemes.declared import Declared
from gguf_tools.schemes.grouping import group
from gguf_tools.schemes.parts import Parts
from gguf_tools.storage import FLOATS, StoredTensor
from gguf_tools.weights import Inventory, Weight, stack

SCHEMES = (unquantized, nvfp4, fp8, mxfp4, integers, awq_gptq)


def recognize(tensors: Mapping[str, StoredTensor], declared: Declared) -> Inventory:
    foreign.refuse_telltales(tensors)
    inventory = Inventory()
    groups = group(tensors, inventory)
    companions = read_companions(groups)
    inventory.dispensable = dict.fromkeys(awq_gptq.zero_biases(groups), "biases of zero, which AutoGPTQ adds")
    for name, roles in groups.items():
        try:
            inventory.weights[name] = _weight(Parts(name, roles, companions, declared))
        except ConversionError as error:
            inventory.weights[name] = error.with_traceback(None)
    return inventory


def _weight(parts: Parts) -> Weight:
    codes = next(filter(None, map(parts.tensors.get, CODES)), None)
    if codes is None:
        raise parts.damaged(f"is missing, though its {min(parts.tensors)} is there")
    for tensor in parts.tensors.values():
        if 0 in tensor.shape:
            raise parts.damaged("is empty, or has an empty scale")
    if len(codes.shape) > 2 and codes.shape[0] > limits.EXPERTS and codes.dtype not in FLOATS:
        raise parts.damaged(f"is a stack of over {limits.EXPERTS} matrices")
    if len(codes.shape) > 2 and codes.dtype not in FLOATS:
        return stack(map(_matrix, parts.split_stack(codes.shape[0])))
    return _matrix(parts)


def _matrix(parts: Parts) -> Weight:
    for scheme in SCHEMES:
        if scheme.matches(parts):
            break
    else:
        raise _unknown_scheme(parts)
    weight: Weight = scheme.read(parts)
    if parts.tensors:
        raise parts.unsupported(f"is {weight.pieces[0].matrix.encoding.name} with a {' and a '.join(parts.tensors)}")
    return weight


def _unknown_scheme(parts: Parts) -> ConversionError:
    if parts.dtype("weight") == "U32":
        return foreign.refusal(parts.name, "mlx")
    if parts.dtype("weight") == "U8" and parts.dtype("weight_scale") in FLOATS:
        return parts.unsupported("is ModelOpt's int4 (W4A16_AWQ or W4A8_AWQ)")
    return parts.unsupported(f"is stored as {', '.join(f'{role} {tensor}' for role, tensor in parts.tensors.items())}")
