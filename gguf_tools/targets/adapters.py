"""What a target does with an adapter's pair."""

from collections.abc import Sequence

from gguf_tools.errors import UnsupportedError
from gguf_tools.model import MERGE_IT, slot_of
from gguf_tools.targets.builds import Build, PairEffect, known_builds
from gguf_tools.targets.releases import ALONE, NEWEST
from gguf_tools.targets.target import PORTABLE, Target

# The keys of a file that undoes its base's side tensors: those weights, and the scales of their matrices.
DIVIDED, DIVISORS = "gguf_tools.adapter.divided", "gguf_tools.adapter.divisors"


def judges(target: Target, architecture: str) -> Sequence[Build]:
    """`portable` has no adapters of its own, so it stands for every known build that runs the architecture."""
    known = [build for build in known_builds(architecture) if build.runs(architecture)]
    return known if known and target.builds == (PORTABLE,) else target.builds


def is_scaled_by_target(target: Target, architecture: str, name: str, has_side_tensor: bool) -> bool:
    """Whether the weight's side tensor multiplies its pair too. It refuses a pair that no one file makes right."""
    effects = {build.name: build.pair_effect(architecture, slot_of(name)) for build in judges(target, architecture)}
    for build, effect in effects.items():
        if effect not in (PairEffect.APPLIED, PairEffect.SCALED):
            does = "ignores" if effect is PairEffect.IGNORED else "is not known to apply"
            raise UnsupportedError(
                f"{name}: has a pair, but llama.cpp {build} {does} an adapter in this slot. {MERGE_IT}"
            )
    scaling = [build for build, effect in effects.items() if effect is PairEffect.SCALED and has_side_tensor]
    if 0 < len(scaling) < len(effects):
        alone = next((f"--target {each}, " for each, build in reversed(ALONE.items()) if build in scaling), "")
        raise UnsupportedError(
            f"{name}: has a side tensor in the base, by which {scaling[-1]} multiplies an adapter and later builds do "
            f"not, so no one file is right for {target.name}. Give {alone}--target {NEWEST} or a profile from `probe`; "
            f"or convert both with --target portable. {MERGE_IT}"
        )
    return bool(scaling)
