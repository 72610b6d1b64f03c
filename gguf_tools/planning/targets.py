"""A target: the builds on which a file must be right."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from gguf_tools import ggml
from gguf_tools.errors import OptionError
from gguf_tools.planning.builds import Build, Effect, known_builds
from gguf_tools.planning.profiles import read_profile

DEFAULT_TARGET = "b9222"
PORTABLE = Build("portable", frozenset(), {})  # nothing newer than ordinary GGUF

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


def resolve_target(name: str) -> Target:
    doubled, b9222, latest = known_builds()
    if name == "latest":
        return Target(name, (latest,))
    if name == "portable":
        return Target(name, (PORTABLE,))
    if numbered := re.fullmatch(r"b([0-9]{1,9})", name):
        # A build is trusted with what the known builds on both sides of it agree on.
        number = int(numbered[1])
        return Target(
            name, (b9222, latest) if number >= 9222 else (doubled, b9222, latest) if number >= 8819 else (PORTABLE,)
        )
    if os.path.isfile(name):
        build = read_profile(Path(name))
        return Target(build.name, (build,))
    raise OptionError(
        f"--target: {name} is unknown. Give portable, latest, a build number such as b9222, or a file from `probe`."
    )
