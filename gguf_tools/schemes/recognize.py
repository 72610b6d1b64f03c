"""From stored tensors to weights. A scheme is known by its tensors, so a checkpoint may mix any of them."""

from collections.abc import Mapping

from gguf_tools import limits
from gguf_tools.errors import ConversionError
from gguf_tools.schemes import fp8, mxfp4, nvfp4, unquantized
from gguf_tools.schemes.declared import Declared
from gguf_tools.schemes.grouping import Groups, group
from gguf_tools.schemes.parts import Parts, Scalars
from gguf_tools.storage import FLOATS, Reader, StoredTensor
from gguf_tools.storage.tensor import as_float32, load_together
from gguf_tools.weights import Inventory, Weight, stack

SCHEMES = (unquantized, nvfp4, fp8, mxfp4)
CODES = ("weight", "weight_packed", "qweight")


def recognize(tensors: Mapping[str, StoredTensor], declared: Declared) -> Inventory:
    inventory = Inventory()
    groups = group(tensors, inventory)
    scalars = _read_scalars(groups)
    for name, roles in groups.items():
        try:
            inventory.weights[name] = _weight(Parts(name, roles, scalars, declared))
        except ConversionError as error:
            inventory.weights[name] = error.with_traceback(None)
    return inventory


def _weight(parts: Parts) -> Weight:
    codes = next((parts.tensors[role] for role in CODES if role in parts.tensors), None)
    if codes is None:
        raise parts.damaged(f"is missing, though its {min(parts.tensors)} is there")
    if any(0 in tensor.shape for tensor in parts.tensors.values()):
        raise parts.damaged("is empty, or has an empty scale")
    if len(codes.shape) > 2 and codes.shape[0] > limits.EXPERTS and codes.dtype not in FLOATS:
        raise parts.damaged(f"is a stack of over {limits.EXPERTS} matrices")
    if len(codes.shape) > 2 and codes.dtype not in FLOATS:
        return stack(map(_matrix, parts.split_stack(codes.shape[0])))
    return _matrix(parts)


def _matrix(parts: Parts) -> Weight:
    scheme = next((scheme for scheme in SCHEMES if scheme.matches(parts)), None)
    if scheme is None:
        raise _unknown_scheme(parts)
    weight: Weight = scheme.read(parts)
    if parts.tensors:
        raise parts.unsupported(f"is {weight.pieces[0].matrix.encoding.name} with a {' and a '.join(parts.tensors)}")
    return weight


def _unknown_scheme(parts: Parts) -> ConversionError:
    codes = parts.dtype("weight") or parts.dtype("weight_packed")
    if "qweight" in parts.tensors:
        return parts.unsupported("is AWQ or GPTQ (int4)")
    if codes == "U32":
        return parts.unsupported("is quantized by MLX")
    if codes in ("I32", "I8", "U8") and len(parts.tensors) > 1:
        return parts.unsupported("is int4 or int8 (W4A16, W8A8 or AWQ)")
    return parts.unsupported(f"is stored as {', '.join(f'{role} {tensor}' for role, tensor in parts.tensors.items())}")


def _read_scalars(groups: Groups) -> Scalars:
    """Every scale that is one number for a matrix, or for each matrix of a stack."""
    small = (
        tensor
        for name, roles in groups.items()
        for role, tensor in roles.items()
        if role not in CODES
        and tensor.dtype in FLOATS + fp8.EXPONENTS
        and tensor.size <= (1 if name.endswith("weight") else 2 * limits.EXPERTS)
    )
    scalars = {}
    with Reader() as reader:
        for tensor, stored in load_together(small, reader):
            values = stored if stored.dtype.kind == "f" else as_float32(stored, tensor.dtype)
            for index, value in enumerate(values.tolist()):
                scalars[tensor.blob, tensor.offset + index * stored.itemsize] = value
    return scalars
