"""Decides, for one weight, its type and where its global scale goes. No other code does."""

from dataclasses import dataclass, replace
from functools import cached_property

from gguf_tools import ggml
from gguf_tools.model import Model, slot_of
from gguf_tools.output_types import MIXES
from gguf_tools.planning.mixes import mix_types
from gguf_tools.planning.tensor import Fate, Method, PlannedTensor, global_scales, is_trivial
from gguf_tools.planning.types import TypePolicy, fitting, float_type, like_nvfp4, must_be_f32
from gguf_tools.targets.target import Target
from gguf_tools.weights import Encoding, Weight
from gguf_tools.weights.floats import Fp8, Plain
from gguf_tools.weights.ggml_blocks import Blocks
from gguf_tools.weights.new_scales import FittedScales, ShiftedScales
from gguf_tools.weights.nvfp4 import LARGEST_SCALE, NEGLIGIBLE_SCALE

FOUR_BIT_TYPES = 5  # the most bits a weight that they take, with their scales
FAINTEST_PEAK = 2.0**-9  # below it, Q8_0's scales lose more than its codes do


@dataclass(frozen=True)
class Chooser:
    model: Model
    target: Target
    policy: TypePolicy

    def choose(self, name: str, weight: Weight) -> PlannedTensor:
        encodings = weight.encodings
        if must_be_f32(name, weight) or _is_table(encodings[0]):
            may_stay = self.model.from_gguf or _is_table(encodings[0])
            if may_stay and not has_global_scale(weight) and (stored := encodings[0].native_type):
                return PlannedTensor(name, weight, stored, Method.KEPT)
            return rewritten(name, weight, ggml.F32, "llama.cpp computes with this slot in F32")

        kind, flag = self._wanted(name, weight)
        if allowed := self.model.traits.allowed_types.get(name):
            kind = fitting(kind, weight)
            return rewritten(name, weight, kind if kind in allowed else allowed[-1], "this slot takes only some types")
        if _is_plain(weight) and (flag or self.policy.outtype != "auto" or not has_global_scale(weight)):
            return self._encoded(name, weight, kind, "")
        if self.policy.writing.dequantize:
            return self._encoded(name, weight, kind, "asked for with --dequantize")

        cut = _why_codes_are_lost(weight, encodings)
        reason = (
            cut or _why_overruled(encodings[0], kind, flag, weight) or self._why_not_keep(name, weight, encodings[0])
        )
        if not reason:
            return self._kept(name, weight, encodings[0])

        carrier = None if cut else encodings[0].folded_type
        if not flag and all(encoding.is_compact for encoding in encodings):
            kind = carrier if carrier and carrier.fits(weight.shape[-1]) else ggml.Q8_0
        if carrier and carrier == fitting(kind, weight) and not self._is_faint(name, weight):
            return PlannedTensor(name, weight, carrier, Method.CARRIED, _fate(weight, Fate.FOLDED), reason)
        return self._encoded(name, weight, kind, reason)

    def why_not_scale(self, name: str, kind: ggml.TensorType) -> str | None:
        if self.model.only_drafts(name):
            return "llama.cpp refuses a scale in an MTP layer that it skips"
        has_bias = f"{name.removesuffix('.weight')}.bias" in self.model.slots
        return self.target.why_not_scale(self.model.architecture, slot_of(name), kind, has_bias)

    @cached_property
    def _mix(self) -> dict[str, ggml.TensorType]:
        return mix_types(self.model, self.policy.outtype, self.policy.imatrix is not None)

    def _wanted(self, name: str, weight: Weight) -> tuple[ggml.TensorType, str | None]:
        """The type that the options give it, and the flag, if that asks it of quantized weights too."""
        policy = self.policy
        if kind := policy.override(name):
            return kind, "--tensor-type"
        if kind := policy.sized.get(name):
            return kind, policy.size_flag
        if policy.writing.fp8_as_q8 and any(isinstance(encoding, Fp8) for encoding in weight.encodings):
            return ggml.Q8_0, "--fp8-as-q8"
        if policy.outtype in MIXES:
            return self._mix[name], "--outtype"
        if policy.outtype == "auto":
            return float_type(weight), None
        # A quantizer's own codes stay. ggml's ordinary types are what --outtype chooses among.
        is_ordinary = isinstance(weight.encodings[0], Blocks) and weight.encodings[0].name not in ("NVFP4", "MXFP4")
        return ggml.TYPES[policy.outtype.upper()], f"--outtype {policy.outtype}" if is_ordinary else None

    def _kept(self, name: str, weight: Weight, encoding: Encoding) -> PlannedTensor:
        kind, fate = encoding.native_type, _fate(weight, Fate.SIDE_TENSOR)
        assert kind
        is_exposed = fate is Fate.SIDE_TENSOR and encoding.e4m3 and self.target.needs_headroom(kind)
        return PlannedTensor(
            name, weight, kind, Method.KEPT, fate, "", ShiftedScales.of(weight) if is_exposed else None
        )

    def _encoded(self, name: str, weight: Weight, kind: ggml.TensorType, reason: str) -> PlannedTensor:
        if kind == ggml.NVFP4:
            # Its values are far from NVFP4's range, so without a side tensor it cannot be NVFP4.
            if obstacle := self._why_not_store(weight, kind) or self.why_not_scale(name, kind):
                return replace(self._encoded(name, weight, like_nvfp4(weight), ""), reason=obstacle)
            scales = FittedScales.of(weight, self.target.needs_headroom(kind))
            return PlannedTensor(name, weight, kind, Method.RESCALED, Fate.SIDE_TENSOR, reason, scales)
        kind = fitting(kind, weight)
        if kind not in (ggml.F32, ggml.BF16) and self._is_faint(name, weight):
            return rewritten(name, weight, ggml.BF16, f"{reason}, and its values are too small for {kind}")
        return rewritten(name, weight, kind, reason)

    def _is_faint(self, name: str, weight: Weight) -> bool:
        """Whether a global scale shows that fp16 cannot hold a matrix's steps. Writing finds any other case."""
        return not self.policy.override(name) and any(
            (place := piece.matrix.encoding.e4m3)
            and NEGLIGIBLE_SCALE < abs(piece.scale) < FAINTEST_PEAK / (place.largest_code * LARGEST_SCALE)
            for piece in weight.pieces
        )

    def _why_not_store(self, weight: Weight, kind: ggml.TensorType) -> str | None:
        misfit = None if kind.fits(weight.pieces[0].width) else f"its width is not a multiple of {kind.block_values}"
        return self.target.why_not_load(kind) or misfit

    def _why_not_keep(self, name: str, weight: Weight, encoding: Encoding) -> str | None:
        kind = encoding.native_type
        if kind is None:
            return f"GGUF has no type for {encoding.name}"
        if reason := self._why_not_store(weight, kind):
            return reason
        if any(piece.matrix.global_scale is None and piece.factor != 1 for piece in weight.pieces):
            return "the architecture multiplies it by a constant"
        scales = global_scales(weight)
        if scales is None:
            return "its parts have different global scales"
        return None if all(map(is_trivial, scales)) else self.why_not_scale(name, kind)


def _why_overruled(encoding: Encoding, wanted: ggml.TensorType, flag: str | None, weight: Weight) -> str | None:
    """A mix spares 4-bit codes where rounding them again would save next to nothing, and lose their calibration."""
    stored = encoding.native_type
    if flag is None or stored is None or stored in (wanted, fitting(wanted, weight)):
        return None
    saves_little = stored.bits <= FOUR_BIT_TYPES and fitting(wanted, weight).bits >= min(stored.bits, 4)
    is_spared = flag == "--outtype" and saves_little
    return None if is_spared else f"asked for with {flag}"


def _why_codes_are_lost(weight: Weight, encodings: tuple[Encoding, ...]) -> str | None:
    if len(encodings) > 1:
        return "its parts are stored in different encodings"
    if any(piece.matrix.column_scales for piece in weight.pieces):
        return "its pre_quant_scale differs from column to column"
    if not all(piece.keeps_codes for piece in weight.pieces):
        return "llama.cpp's layout of it cuts across the stored blocks"
    return None


def rewritten(name: str, weight: Weight, kind: ggml.TensorType, reason: str) -> PlannedTensor:
    """In a type that has no side tensors. `reason` is why, should it be quantized."""
    fate = _fate(weight, Fate.FOLDED)
    if not _is_plain(weight):
        return PlannedTensor(name, weight, kind, Method.ENCODED, fate, reason)
    as_stored = weight.encodings == (Plain(kind.name),) and all(
        piece.keeps_codes and piece.scale == 1 for piece in weight.pieces
    )
    return PlannedTensor(name, weight, kind, Method.KEPT if as_stored else Method.ENCODED, fate)


def _fate(weight: Weight, unless_trivial: Fate) -> Fate | None:
    if not has_global_scale(weight):
        return None
    return Fate.TRIVIAL if all(is_trivial(piece.scale) for piece in weight.pieces) else unless_trivial


def has_global_scale(weight: Weight) -> bool:
    return any(piece.matrix.global_scale is not None for piece in weight.pieces)


def _is_plain(weight: Weight) -> bool:
    return all(isinstance(piece.matrix.encoding, Plain) for piece in weight.pieces)


def _is_table(encoding: Encoding) -> bool:
    """Of whole numbers."""
    return encoding.name in ("I8", "I16", "I32", "I64")
