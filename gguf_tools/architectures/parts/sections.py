"""Multimodal rope: how many frequencies follow an image's time, height and width. In text, all three are one."""

from collections.abc import Sequence
from dataclasses import dataclass

from gguf_tools.architectures.parts.part import Network, Part
from gguf_tools.architectures.parts.rope import Rotary, rope_parameters


@dataclass(frozen=True)
class InterleavedSections(Part):
    """They take turns."""

    rotary: Rotary
    default: Sequence[int]

    def state(self, net: Network) -> None:
        parameters, pairs = rope_parameters(net.config), self.rotary.read(net.config).width // 2
        counts = parameters.list_of("mrope_section", int) or list(self.default)
        if len(counts) != 3 or not all(0 < count <= 4096 for count in counts):
            raise parameters.invalid("mrope_section", "three counts from 1 to 4,096")
        if any(turn >= 3 * counts[turn % 3] for turn in range(min(pairs, sum(counts)))):
            net.source.warn(
                f"mrope_section {counts} would leave frequencies unrotated in llama.cpp, and was evened out. "
                "Text is exact; positions within images differ."
            )
            counts = [len(range(axis, pairs, 3)) for axis in range(3)]
        net.keys["rope.dimension_sections"] = [*counts, 0]
