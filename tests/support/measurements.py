"""What `probe` finds of an architecture on the known builds, as the TOML file beside its family."""

import json
import sys

from gguf_tools.architectures import all_families
from gguf_tools.architectures.registry import FOLDER
from gguf_tools.checks.probing import find_runtime, measure
from gguf_tools.progress import Watch
from gguf_tools.targets.builds import Effect
from gguf_tools.targets.releases import RELEASES
from tests.support.runtimes import RUNTIMES

RUNTIME_OF = dict(zip(RELEASES, ("0.3.21", "b9222", "0.3.38"), strict=True))
AT_HAND = [name for name, runtime in RUNTIME_OF.items() if runtime in RUNTIMES]
ARCHITECTURES = sorted({family.architecture for family in all_families() if not family.traits.runtime})
UNUSABLE = {Effect.REFUSED, Effect.UNKNOWN}


def measured(architecture):
    return {name: _measure(RUNTIMES[RUNTIME_OF[name]].home, architecture) for name in AT_HAND}


def _measure(home, architecture):
    with find_runtime(home, Watch()) as runtime:
        return measure(runtime, [architecture])


def rows(builds, architecture):
    columns = [build.effects.get(architecture, {}) for build in builds]
    return {slot: [column.get(slot, Effect.UNKNOWN) for column in columns] for slot in sorted(set().union(*columns))}


def as_toml(builds, architecture):
    running = {name: build for name, build in builds.items() if build.runs(architecture)}
    layouts, slots = {}, {}
    for name, build in running.items():
        for feature in sorted(build.features - set(RELEASES[name].features)):
            layouts.setdefault(feature, []).append(name)
    for slot, row in rows(running.values(), architecture).items():
        slots.setdefault(" ".join(row), []).append(slot)
    lines = [f"builds = {json.dumps(list(running))}"]
    lines += ["", "[layouts]", *(f"{key} = {json.dumps(names)}" for key, names in layouts.items())] if layouts else []
    lines += ["", "[scales]", *(f'"{" ".join(names)}" = "{row}"' for row, names in slots.items())]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    if missing := [RUNTIME_OF[name] for name in RELEASES if name not in AT_HAND]:
        sys.exit(f"This needs every known build. Add {' '.join(missing)} to GGUF_TOOLS_BUILDS.")
    for architecture in sys.argv[1:] or ARCHITECTURES:
        text = as_toml(measured(architecture), architecture)
        (FOLDER / f"{architecture}.toml").write_text(text, "utf-8")
        print(f"# {architecture}.toml\n{text}")
