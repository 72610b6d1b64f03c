"""The table of builds."""

from gguf_tools.findings import Verdict
from gguf_tools.planning import Target
from gguf_tools.planning.builds import known_builds
from gguf_tools.planning.targets import PORTABLE
from gguf_tools.planning.verdicts import Contents


def verdicts(contents: Contents, target: Target) -> tuple[Verdict, ...]:
    """Of the known builds, and of the target if it is a profile."""
    measured = [build for build in target.builds if build not in (*known_builds(), PORTABLE)]
    return tuple(map(contents.verdict, (*known_builds(), *measured)))
