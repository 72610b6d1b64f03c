"""gguf-convert probe RUNTIME"""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from gguf_tools.cli import flags
from gguf_tools.cli.text import note, show, table
from gguf_tools.progress import Watch

if TYPE_CHECKING:
    from gguf_tools.targets.builds import Build

RUNTIME_HELP = "A folder of llama.cpp's binaries, or the word llama-cpp-python."
Device = Annotated[
    str, Option(metavar="NAME", help="Where to run: cpu, gpu for the first one, or a name such as Vulkan0.")
]
Timeout = Annotated[
    float | None, Option(metavar="SECONDS", help="Stop a run of a model that takes longer. By default, half an hour.")
]


def probe(
    runtime: Annotated[str, Argument(metavar="RUNTIME", help=RUNTIME_HELP)],
    output: Annotated[Path | None, Option(metavar="FILE", help="Write a profile, for --target FILE.")] = None,
    architecture: Annotated[
        list[str] | None, Option(metavar="NAME", help="Measure only this GGUF architecture. Repeatable.")
    ] = None,
    device: Device = "cpu",
    timeout: Timeout = None,
    as_json: flags.Json = False,
) -> None:
    """Measure which scales your llama.cpp applies, and which types it loads."""
    from gguf_tools.checks import probing
    from gguf_tools.output.destination import check_replaceable
    from gguf_tools.output.partial import write_text
    from gguf_tools.targets.profiles import PROFILE_START, profile_text

    if output:
        check_replaceable(output, PROFILE_START, "profile", "--output")
    note(f"Running tiny models on {runtime}.")
    build = probing.probe(runtime, architecture or (), Watch(), device=device, timeout=timeout)
    if as_json:
        print(profile_text(build))
    else:
        show(_lines(build))
    if output:
        write_text(output, f"{profile_text(build)}\n")
        note(f"Wrote {output}. Give it to --target.")


def _lines(build: "Build") -> Iterator[str]:
    from gguf_tools.checks.probing.probe import TYPES

    rows = [("architecture", "scale", "slots")]
    for architecture, effects in sorted(build.effects.items()):
        for effect in dict.fromkeys(effects[slot] for slot in sorted(effects)):
            rows.append((architecture, effect, " ".join(slot for slot in sorted(effects) if effects[slot] is effect)))
        if not effects:
            rows.append((architecture, "", "(the architecture does not load)"))
    yield from table(rows)
    yield ""
    for architecture, pairs in sorted(build.pairs.items()):
        if unfit := sorted(slot for slot, effect in pairs.items() if effect in ("ignored", "unknown")):
            yield f"Adapters are not known to work in {architecture}: {' '.join(unfit)}"
    yield f"Device: {build.device}"
    yield f"Types that load: {' '.join(name for name in TYPES if name not in build.refused_types)}"
    yield f"Types that do not: {' '.join(sorted(build.refused_types)) or 'none'}"
    yield f"Also loads: {' '.join(sorted(build.features.difference(TYPES))) or 'nothing'}"
