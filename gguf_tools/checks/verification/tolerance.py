"""How far a type may stray from the source.

`close` is what this type gives at its best: the source's own codes, or the nearest value. `loose` is what any honest
quantizer stays within, even one that searches or passes through BF16. A tensor that is close nearly everywhere has to
be so everywhere, which is how one damaged byte is told from rounding.
"""

from collections.abc import Collection
from dataclasses import dataclass
from math import gcd, inf
from typing import NamedTuple

from gguf_tools import ggml

# The bits of precision, and the step between the smallest values.
FLOAT_FORMATS = {"F32": (24, 2.0**-149), "F16": (11, 2.0**-24), "BF16": (8, 2.0**-133)}
FOUR_BITS = {"NVFP4", "MXFP4", "INT4"}
# For the types that can carry 4-bit codes: the share of a block's largest value that rounding its scales may cost.
CARRIERS = {"Q6_K": 1 / 100, **dict.fromkeys(("Q4_0", "Q4_1", "Q5_0", "Q5_1"), 1 / 64)}
TERNARY = {"TQ1_0", "TQ2_0", "Q2_0"}  # each value is rounded to nothing, or to its block's peak
CODEBOOKS = ("IQ1", "IQ2", "IQ3")  # whose words may give a value the wrong sign
THROUGH_BF16 = 2.0**-8
FP16_STEP = 2.0**-24  # of a block's scale, at its smallest
SMALLEST_BLOCK = 32


class Bounds(NamedTuple):
    """Each is a sum of shares of the block's largest magnitude, its peak, and of the value's own, and a floor."""

    of_peak: float = 0
    of_size: float = 0
    floor: float = 0
    # For floats: half a step, as a share of the power of two below and at least. `loose` then lies on top of `close`.
    of_octave: float = 0
    least: float = 0
    cap: float = 0  # a further sixteenth of the peak, up to this
    # Moving a power of two into the side scale rounds the E4M3 numbers that it makes subnormal, to this step.
    shift: float = 0
    loose_of_peak: float = 0
    loose_of_size: float = 0
    loose_floor: float = 0


class Slack(NamedTuple):
    """By how much a value may lie beyond the middle between two codes, and how far off it may be where all are one."""

    of_peak: float
    of_size: float
    floor: float
    flat_of_peak: float
    flat_floor: float


@dataclass(frozen=True)
class Tolerance:
    kind: ggml.TensorType
    schemes: Collection[str]  # of the source
    arithmetic: float  # the relative error of working out the source's values in F32
    shift_step: float = 0  # between its smallest values, if a power of two may have moved into a side scale
    earlier: ggml.TensorType | None = None  # the coarsest other type that it has been through
    is_weighted: bool = False  # by an importance matrix, which may sacrifice any value of a column that is never used
    is_a_sum: bool = False  # so that a small value has the error of its larger terms

    @property
    def nmse(self) -> float:
        """Each bit quarters the error. This is about ten times that of normally distributed weights."""
        if {self.kind.name, self.earlier and self.earlier.name} & {*TERNARY, "Q1_0"}:
            return 0.95  # little is left of weights that were not trained for these
        return 1e-3 if self._bits >= 16 else min(0.7, 32 * 4.0**-self._bits)

    @property
    def is_searched(self) -> bool:
        """Whether it was rounded once, from values that were not 4-bit codes already."""
        return not self.earlier and not FOUR_BITS.issuperset(self.schemes) and set(self.schemes) != {self.kind.name}

    @property
    def keeps_peaks(self) -> bool:
        return self.kind.name in TERNARY and not self.earlier

    def block(self, width: int) -> int:
        return max(self.kind.block_values, gcd(width, SMALLEST_BLOCK))

    def bounds(self, peak: float) -> Bounds:
        """`peak` is the largest magnitude nearby. It counts only for a sum."""
        name = self.kind.name
        of_size, floor = (0, self.arithmetic * peak) if self.is_a_sum else (self.arithmetic, 0)
        exact = Bounds(of_size=of_size, floor=floor, shift=self.shift_step)
        through_bf16 = THROUGH_BF16 * bool(self.arithmetic)
        if name in FLOAT_FORMATS and not self.earlier:
            precision, smallest = FLOAT_FORMATS[name]
            return exact._replace(of_octave=2.0**-precision, least=smallest / 2, loose_of_size=through_bf16)

        share = self._loose_share
        underflow = FP16_STEP * (4096 if self.kind.block_values > 64 else 128)
        if self.earlier:
            return _only_loose(2 * share, THROUGH_BF16, 2 * underflow)
        exact = exact._replace(loose_of_peak=share, loose_floor=underflow)
        if set(self.schemes) == {name}:
            return exact
        if name == "Q8_0":
            of_size += 2.0**-10 + through_bf16
            return exact._replace(of_peak=1 / 253, of_size=of_size, floor=floor + 64 * FP16_STEP)
        if name in CARRIERS and FOUR_BITS.issuperset(self.schemes):
            # Q6_K multiplies a subnormal scale's rounding by thousands.
            cap = 2048 * FP16_STEP if name == "Q6_K" else 0
            return exact._replace(of_peak=CARRIERS[name], cap=cap, floor=floor + 32 * FP16_STEP)
        return _only_loose(share, 0, underflow)

    @property
    def slack(self) -> Slack:
        # ggml chooses these types' codes before it rounds their fp16 scale, which may be subnormal.
        is_early = self.kind.block_values == SMALLEST_BLOCK or self.kind.name == "IQ4_XS"
        return Slack(
            of_peak=2.0**-9 if is_early else 1e-5,
            of_size=0 if {"BF16", "F16"}.issuperset(self.schemes) else THROUGH_BF16,
            floor=FP16_STEP * {"IQ4_NL": 64, "IQ4_XS": 2048}.get(self.kind.name, 1),
            flat_of_peak=1 / 8,
            # NVFP4's scales are not relative to their block's, and Q2_K's are so coarse that large ones may vanish.
            flat_floor=inf if self.kind.name in ("NVFP4", "Q2_K") else 4096 * FP16_STEP,
        )

    @property
    def _loose_share(self) -> float:
        if self.kind.name.startswith(CODEBOOKS):
            return 2.5
        if self.keeps_peaks:
            return 0.5 + 2 * THROUGH_BF16
        return 1.5 if self.is_weighted and self._bits < 8 else min(1.5, 16 * 2.0**-self._bits)

    @property
    def _bits(self) -> float:
        return min(map(bits_of, (self.kind, self.earlier or self.kind)))


def _only_loose(of_peak: float, of_size: float, floor: float) -> Bounds:
    return Bounds(of_peak, of_size, floor, loose_of_peak=of_peak, loose_of_size=of_size, loose_floor=floor)


def bits_of(kind: ggml.TensorType) -> float:
    """FP8 spends some on its exponent."""
    return 6 if kind == ggml.F8_E4M3 else 8 * kind.block_bytes / kind.block_values
