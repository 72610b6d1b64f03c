"""A GGUF file as a source. Each side tensor goes back to its weight, so that the plan decides its fate anew."""

from math import prod

import numpy as np

from gguf_tools import ggml
from gguf_tools.errors import SourceError, UnsupportedError
from gguf_tools.gguf_file import Header, Metadata, PlacedTensor
from gguf_tools.gguf_file.side_tensors import SIDES, is_stray_scale, read_side, weight_beside
from gguf_tools.model import Model, Traits
from gguf_tools.storage import Reader
from gguf_tools.weights import Encoding, Matrix, Piece, StoredPlane, Weight, constant, matrix_count
from gguf_tools.weights.floats import Fp8, Plain
from gguf_tools.weights.ggml_blocks import Blocks, Nvfp4Blocks

ENCODINGS: dict[ggml.TensorType, Encoding] = {
    **{kind: Plain(kind.name) for kind in (ggml.F32, ggml.F16, ggml.BF16)},
    ggml.F8_E4M3: Fp8(),
    ggml.NVFP4: Nvfp4Blocks(),
}


def read_gguf_model(header: Header, traits: Traits) -> Model:
    sides: dict[str, dict[str, list[float]]] = {}
    tensors, ones = [], {}
    with Reader() as reader:
        for name, tensor in header.tensors.items():
            weight, is_own = weight_beside(name, header.tensors), name.endswith(traits.own_scales)
            if weight and (not is_own or _encoding(weight).e4m3):
                scales = _read_scales(tensor, matrix_count(weight.shape), reader)
                sides.setdefault(weight.name, {})[SIDES[name.rpartition(".")[2]]] = scales
                if is_own:  # the model's parameter was multiplied by the global scale, and the product is that now
                    ones[name] = constant(name, np.ones(tensor.shape))
            elif is_stray_scale(name, header.tensors):
                raise UnsupportedError(
                    f"{name}: is a scale that no llama.cpp loads, so its meaning is unknown. Convert the checkpoint."
                )
            else:
                tensors.append(tensor)
    slots = {tensor.name: read_weight(tensor, sides.get(tensor.name, {})) for tensor in tensors} | ones
    # The output has the usual alignment.
    metadata: Metadata = {key: value for key, value in header.metadata.items() if key != "general.alignment"}
    embedding = slots.get("token_embd.weight")
    return Model(header.architecture, metadata, slots, embedding.shape[0] if embedding else 0, traits, from_gguf=True)


def _encoding(tensor: PlacedTensor) -> Encoding:
    return ENCODINGS.get(tensor.type) or Blocks(tensor.type)


def _read_scales(side: PlacedTensor, count: int, reader: Reader) -> list[float]:
    scales = read_side(side, reader)
    if not side.name.endswith(".input_scale") and not (np.isfinite(scales).all() and scales.min() >= 0):
        raise SourceError(
            f"{side.name}: is NaN, infinite or negative. The file is damaged: convert its checkpoint again."
        )
    return [float(scale) for scale in np.broadcast_to(np.where(np.isfinite(scales), scales, 0), count)]


def read_weight(tensor: PlacedTensor, sides: dict[str, list[float]]) -> Weight:
    stored, encoding = tensor.stored, _encoding(tensor)
    width = 1 if len(tensor.shape) == 1 and isinstance(encoding, Plain) else tensor.shape[-1]
    count = matrix_count(tensor.shape) if sides else 1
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
