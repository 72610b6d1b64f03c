"""Multimodal rope: how many frequencies follow an image's time, height and width. In text, all three are one.

llama.cpp has a fourth axis, which stands still in text. So the frequencies that fall to it do not rotate there.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gguf_tools.architectures.parts.part import Network, Part
from gguf_tools.architectures.parts.rope import UNSCALED, Rope, Rotary
from gguf_tools.storage import Settings

SECTIONS = "mrope_section"
SLOW = 1e-5  # radians a token, which take thousands of tokens to show in the logits


@dataclass(frozen=True)
class SectionedRotary(Part):
    """A rope whose axes take their frequencies one after another."""

    rotary: Rotary
    default: Sequence[int]  # a count for each axis
    spellings: Sequence[str] = (SECTIONS,)

    def state(self, net: Network) -> None:
        self._knowing_sections.state(net)
        rope = self.read(net.config)
        key, pairs, axes = rope.parameters.spelling(*self.spellings), rope.width // 2, len(self.default)
        counts = rope.parameters.list_of(key, int) or list(self.default)
        if len(counts) != axes or min(counts) < 1 or sum(counts) != pairs:
            raise rope.parameters.invalid(key, f"{axes} counts that add up to a head's {pairs} frequencies")
        if axes > 3:
            if rope.frequencies[-counts[3]] > SLOW:
                raise rope.parameters.unsupported(key, "llama.cpp does not rotate the last section in text")
            net.source.warn(_unrotated(rope, range(pairs - counts[3], pairs)))
        net.keys["rope.dimension_sections"] = [*counts, 0][:4]

    def read(self, config: Settings) -> Rope:
        return self._knowing_sections.read(config)

    @property
    def _knowing_sections(self) -> Rotary:
        scalings = {**self.rotary.scalings, "mrope": UNSCALED}
        return replace(self.rotary, scalings=scalings, also=(*self.rotary.also, *self.spellings))


@dataclass(frozen=True)
class InterleavedSections(Part):
    """They take turns. A turn beyond an axis's count goes to time in transformers, and to the fourth in llama.cpp."""

    rotary: Rotary
    default: Sequence[int]
    spares_slow: bool = False  # the counts stay as they are if only slow frequencies go to the fourth

    def state(self, net: Network) -> None:
        rope = self.rotary.read(net.config)
        counts, pairs = rope.parameters.list_of(SECTIONS, int) or list(self.default), rope.width // 2
        if len(counts) != 3 or not all(0 < count <= 4096 for count in counts):
            raise rope.parameters.invalid(SECTIONS, "three counts from 1 to 4,096")
        turns = [pair % sum(counts) for pair in range(pairs)]
        still = [pair for pair, turn in enumerate(turns) if turn >= 3 * counts[turn % 3]]
        if still and self.spares_slow and rope.frequencies[still[0]] <= SLOW and sum(counts) == pairs:
            net.source.warn(_unrotated(rope, still))
        elif still:
            net.source.warn(
                f"mrope_section {counts} would leave frequencies unrotated in llama.cpp, and was evened out. "
                "Text is exact; positions within images differ."
            )
            counts = [len(range(axis, pairs, 3)) for axis in range(3)]
        net.keys["rope.dimension_sections"] = [*counts, 0]


def _unrotated(rope: Rope, pairs: Sequence[int]) -> str:
    angle = rope.frequencies[pairs[0]] * rope.context
    return (
        f"In text, llama.cpp does not rotate {len(pairs)} of the slowest rotary frequencies, as in every GGUF of this "
        f"model. Over the whole context, they would turn by up to {angle:.2g} radians."
    )
