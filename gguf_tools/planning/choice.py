"""Decides, for one weight, its type and where its global scale goes. No other code does."""

from dataclasses import dataclass

from gguf_tools import ggml
from gguf_tools.model import Model
from gguf_tools.planning.scales import global_scales, is_trivial
from gguf_tools.planning.targets import Target
from gguf_tools.planning.tensor import Fate, Method, PlannedTensor, slot_of
from gguf_tools.planning.types import TypePolicy, fitting, must_be_f32
from gguf_tools.weights import Encoding, Weight
from gguf_tools.weights.floats import Plain


@dataclass(frozen=True)
class Chooser:
    model: Model
    target: Target
    policy: TypePolicy

    def choose(self, name: str, weight: Weight) -> PlannedTensor:
        if must_be_f32(name, weight):
            return _rewritten(name, weight, ggml.F32, "llama.cpp computes with this slot in F32")
        if allowed := self.model.allowed_types.get(name):
            kind = self.policy.ordinary_type(weight)
            return _rewritten(name, weight, kind if kind in allowed else allowed[-1], "this slot takes only some types")
        encodings = weight.encodings
        if self.policy.dequantize or all(isinstance(encoding, Plain) for encoding in encodings):
            return _rewritten(name, weight, self.policy.ordinary_type(weight), "asked for with --dequantize")

        reason = _why_codes_are_lost(weight)
        kept = None if reason else encodings[0]
        if kept and not (reason := self._why_not_keep(name, weight, kept)):
            assert kept.native_type
            return PlannedTensor(name, weight, kept.native_type, Method.KEPT, _fate(weight, Fate.SIDE_TENSOR))
        assert reason
        if not all(encoding.is_compact for encoding in encodings):
            return _rewritten(name, weight, self.policy.ordinary_type(weight), reason)
        if kept and kept.folded_type and kept.folded_type.fits(weight.shape[-1]):
            return PlannedTensor(name, weight, kept.folded_type, Method.CARRIED, _fate(weight, Fate.FOLDED), reason)
        return _rewritten(name, weight, fitting(ggml.Q8_0, weight), reason)

    def why_not_scale(self, name: str, kind: ggml.TensorType) -> str | None:
        if self.model.only_drafts(name):
            return "llama.cpp refuses a scale in an MTP layer that it skips"
        has_bias = f"{name.removesuffix('.weight')}.bias" in self.model.slots
        return self.target.why_not_scale(self.model.architecture, slot_of(name), kind, has_bias)

    def _why_not_keep(self, name: str, weight: Weight, encoding: Encoding) -> str | None:
        kind = encoding.native_type
        if kind is None:
            return f"GGUF has no type for {encoding.name}"
        if reason := self.target.why_not_load(kind):
            return reason
        if not kind.fits(weight.shape[-1]):
            return f"its width is not a multiple of {kind.block_values}"
        if any(piece.matrix.global_scale is None and piece.factor != 1 for piece in weight.pieces):
            return "the architecture multiplies it by a constant"
        scales = global_scales(weight)
        if scales is None:
            return "its parts have different global scales"
        return None if all(map(is_trivial, scales)) else self.why_not_scale(name, kind)


def _why_codes_are_lost(weight: Weight) -> str | None:
    if len(weight.encodings) > 1:
        return "its parts are stored in different encodings"
    if any(piece.matrix.column_scales for piece in weight.pieces):
        return "its pre_quant_scale differs from column to column"
    if not all(piece.keeps_codes for piece in weight.pieces):
        return "llama.cpp's layout of it cuts across the stored blocks"
    return None


def _rewritten(name: str, weight: Weight, kind: ggml.TensorType, reason: str) -> PlannedTensor:
    """In a type that has no side tensors. `reason` is why, should it be quantized."""
    fate = _fate(weight, Fate.FOLDED)
    if not all(isinstance(encoding, Plain) for encoding in weight.encodings):
        return PlannedTensor(name, weight, kind, Method.ENCODED, fate, reason)
    as_stored = weight.encodings == (Plain(kind.name),) and all(
        piece.keeps_codes and piece.scale == 1 for piece in weight.pieces
    )
    return PlannedTensor(name, weight, kind, Method.KEPT if as_stored else Method.ENCODED, fate)


def _fate(weight: Weight, unless_trivial: Fate) -> Fate | None:
    if all(piece.matrix.global_scale is None for piece in weight.pieces):
        return None
    return Fate.TRIVIAL if all(is_trivial(piece.scale) for piece in weight.pieces) else unless_trivial
