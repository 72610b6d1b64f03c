"""Gives each side tensor back to its weight, so that the plan decides the scale's fate anew."""

from math import prod

import numpy as np

from gguf_tools import ggml, limits
from gguf_tools.errors import SourceError, UnsupportedError
from gguf_tools.gguf_file import Header, Metadata, PlacedTensor
from gguf_tools.model import Model
from gguf_tools.repair.layouts import older_layouts
from gguf_tools.storage import Reader
from gguf_tools.storage.tensor import as_float32
from gguf_tools.weights import Encoding, Matrix, Piece, StoredPlane, Weight, constant
from gguf_tools.weights.floats import Fp8, Plain
from gguf_tools.weights.ggml_blocks import Blocks, Nvfp4Blocks

# A side tensor's suffix, and the field of a matrix that it fills.
SIDES = {"scale": "global_scale", "input_scale": "input_scale", "k_scale": "cache_scale", "v_scale": "cache_scale"}
# Parameters of the model that live in a scale's slot. Every build applies them, with whatever was multiplied in.
OWN_SCALES = {"gemma4": ("ffn_gate_inp.scale", "ffn_down_exps.scale")}

ENCODINGS: dict[ggml.TensorType, Encoding] = {
    **{kind: Plain(kind.name) for kind in (ggml.F32, ggml.F16, ggml.BF16)},
    ggml.F8_E4M3: Fp8(),
    ggml.NVFP4: Nvfp4Blocks(),
}


def read_gguf_model(header: Header) -> Model:
    architecture = header.architecture
    sides: dict[str, dict[str, list[float]]] = {}
    tensors, ones = [], {}
    with Reader() as reader:
        for name, tensor in header.tensors.items():
            stem, _, suffix = name.rpartition(".")
            weight = header.tensors.get(f"{stem}.weight") if suffix in SIDES else None
            is_own = name.endswith(OWN_SCALES.get(architecture, ()))
            if weight and _is_beside(tensor, weight) and (not is_own or _encoding(weight).e4m3):
                sides.setdefault(weight.name, {})[SIDES[suffix]] = _read_scales(tensor, _matrices(weight), reader)
                if is_own:  # the model's parameter was multiplied by the global scale, and the product is that now
                    ones[name] = constant(name, np.ones(tensor.shape))
            elif suffix in SIDES and not weight and (stem == "output" or stem.endswith(".weight")):
                raise UnsupportedError(
                    f"{name}: is a scale that no llama.cpp loads, so its meaning is unknown. Convert the checkpoint."
                )
            else:
                tensors.append(tensor)

    slots = {tensor.name: read_weight(tensor, sides.get(tensor.name, {})) for tensor in tensors} | ones
    # The output has the usual alignment.
    metadata: Metadata = {key: value for key, value in header.metadata.items() if key != "general.alignment"}
    embedding = slots.get("token_embd.weight")
    size, fallbacks = embedding.shape[0] if embedding else 0, list(older_layouts(header, slots))
    return Model(architecture, metadata, slots, size, from_gguf=True, fallbacks=fallbacks)


def _encoding(tensor: PlacedTensor) -> Encoding:
    return ENCODINGS.get(tensor.type) or Blocks(tensor.type)


def _matrices(tensor: PlacedTensor) -> int:
    return tensor.shape[0] if len(tensor.shape) == 3 and tensor.shape[0] <= limits.EXPERTS else 1


def _is_beside(side: PlacedTensor, weight: PlacedTensor) -> bool:
    return (
        len(weight.shape) > 1
        and isinstance(ENCODINGS.get(side.type), Plain)
        and side.stored.size in (1, _matrices(weight))
    )


def _read_scales(side: PlacedTensor, count: int, reader: Reader) -> list[float]:
    scales = as_float32(side.stored.load(reader), side.type.name).ravel()
    if not side.name.endswith(".input_scale") and not (np.isfinite(scales).all() and scales.min() >= 0):
        raise SourceError(
            f"{side.name}: is NaN, infinite or negative. The file is damaged: convert its checkpoint again."
        )
    return [float(scale) for scale in np.broadcast_to(np.where(np.isfinite(scales), scales, 0), count)]


def read_weight(tensor: PlacedTensor, sides: dict[str, list[float]]) -> Weight:
    stored, encoding = tensor.stored, _encoding(tensor)
    width = 1 if len(tensor.shape) == 1 and isinstance(encoding, Plain) else tensor.shape[-1]
    count = _matrices(tensor) if sides else 1
    rows = prod(tensor.shape) // width // count
    stored = stored.reshape(count, rows, stored.size // count // rows)

    is_weight_only = "input_scale" not in sides

    def piece(index: int) -> Piece:
        scales = {field: values[index] for field, values in sides.items()}
        matrix = Matrix(
            tensor.name, (rows, width), encoding, (StoredPlane(stored.at(index)),), weight_only=is_weight_only
        )
        return Piece.whole(matrix._replace(**scales))  # type: ignore[arg-type]

    return Weight(tensor.shape, tuple(map(piece, range(count))))
