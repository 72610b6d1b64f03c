"""A target: the builds on which a file must be right."""

import os
from dataclasses import dataclass
from pathlib import Path

from gguf_tools import ggml
from gguf_tools.errors import OptionError, UnsupportedError
from gguf_tools.model import Model
from gguf_tools.options import PathLike
from gguf_tools.output_types import OUTPUT_TYPES
from gguf_tools.targets.builds import Build, Effect, known_builds
from gguf_tools.targets.profiles import read_profile
from gguf_tools.targets.releases import ALONE, BUILD_NUMBER, DEFAULT_TARGET, NEWEST, PORTABLE_TARGET, RELEASES

PORTABLE = Build(PORTABLE_TARGET, frozenset(), {})  # nothing newer than ordinary GGUF
# transcribe.cpp loads only these.
COMMON_TYPES = "F32", "F16", "BF16", "Q8_0", "Q6_K", "Q5_K", "Q4_K", "Q5_1", "Q5_0", "Q4_1", "Q4_0"
OTHER_RUNTIME = Build(PORTABLE_TARGET, frozenset(), {}, frozenset(OUTPUT_TYPES).difference(COMMON_TYPES))

FAULTS = {
    Effect.AFTER_BIAS: "applies this slot's scale to its bias too",
    Effect.IGNORED: "ignores this slot's scale",
    Effect.TWICE: "applies this slot's scale twice",
    Effect.REFUSED: "refuses a scale on this slot",
    Effect.UNKNOWN: "is not known to apply a scale on this slot",
}


@dataclass(frozen=True)
class Target:
    name: str
    builds: tuple[Build, ...]

    def has(self, feature: str) -> bool:
        return all(feature in build.features for build in self.builds)

    def needs_headroom(self, kind: ggml.TensorType) -> bool:
        return any(kind.name not in build.wide_sums for build in self.builds)

    def why_not_load(self, kind: ggml.TensorType) -> str | None:
        return None if all(build.loads(kind) for build in self.builds) else f"the target {self.name} has no {kind}"

    def why_not_scale(self, architecture: str, slot: str, kind: ggml.TensorType, has_bias: bool) -> str | None:
        """None if every build applies a side tensor here exactly once."""
        for build in self.builds:
            effect = build.effect(architecture, slot, kind, has_bias)
            if effect is not Effect.ONCE:
                return f"{build.name} {FAULTS[effect]}"
        return None


def resolve_target(choice: PathLike | None, *architectures: str) -> Target:
    """Its builds know of these architectures only."""
    name, builds = DEFAULT_TARGET if choice is None else os.fspath(choice), known_builds(*architectures)
    if numbered := BUILD_NUMBER.fullmatch(name):
        # A build is trusted with what the known builds on both sides of it agree on.
        reached = [
            index for index, each in enumerate(RELEASES.values()) if each.number and each.number <= int(numbered[1])
        ]
        return Target(name, builds[reached[-1] :] if reached else (PORTABLE,))
    if name in RELEASES:
        return Target(name, builds[list(RELEASES).index(name) :])
    if name in ALONE:
        return Target(name, (builds[list(RELEASES).index(ALONE[name])],))
    if name == PORTABLE_TARGET:
        return Target(name, (PORTABLE,))
    if os.path.isfile(name):
        build = read_profile(Path(name))
        return Target(build.name, (build,))
    raise OptionError(
        f"--target: {name} is unknown. Give portable, {NEWEST}, a build number such as {DEFAULT_TARGET}, "
        "or a file from `probe`."
    )


def target_for(model: Model, choice: PathLike | None) -> Target:
    """Without a choice, the default, or else the oldest later build that runs the model."""
    if model.traits.runtime:
        return Target(PORTABLE_TARGET, (OTHER_RUNTIME,))
    target, known = resolve_target(choice, model.architecture), known_builds(model.architecture)
    if target.name == PORTABLE_TARGET:  # it names no build
        return target
    judges = known if target.builds == (PORTABLE,) else target.builds  # an early number has no more than the oldest
    lacking = next(filter(None, (build.lacks(model) for build in judges)), None)
    if lacking is None:
        return target
    able = next(
        (
            name
            for name in RELEASES
            if not any(each.lacks(model) for each in resolve_target(name, model.architecture).builds)
        ),
        None,
    )
    if able is None:
        raise UnsupportedError(f"The model: has {lacking}, which no known llama.cpp runs. Try a newer gguf-tools.")
    if choice is None:
        return resolve_target(able, model.architecture)
    raise UnsupportedError(
        f"--target: {target.name} is not known to run {lacking}. "
        f"Give --target {able}, or a profile of a build that does."
    )
