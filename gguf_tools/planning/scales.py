"""A weight's scales as side tensors hold them: one value for a matrix, or one for each matrix of a stack."""

from collections.abc import Callable

from gguf_tools.weights import Piece, Weight

TRIVIAL = 1e-6


def per_matrix(weight: Weight, scale_of: Callable[[Piece], float]) -> list[float] | None:
    """None if the parts of a matrix differ in it."""
    count = weight.matrices
    if len(weight.pieces) == count and len({piece.height for piece in weight.pieces}) == 1:
        return [scale_of(piece) for piece in weight.pieces]
    matrices = weight.unstack() if len(weight.shape) == 3 else [weight]
    scales = [{scale_of(piece) for piece in matrix.pieces} for matrix in matrices]
    return [values.pop() for values in scales] if all(len(values) == 1 for values in scales) else None


def global_scales(weight: Weight) -> list[float] | None:
    return per_matrix(weight, lambda piece: piece.scale)


def input_scales(weight: Weight) -> list[float] | None:
    return per_matrix(weight, lambda piece: piece.matrix.input_scale or 1.0)


def is_trivial(scale: float) -> bool:
    return abs(scale - 1) < TRIVIAL
