"""What a build makes of the file: by what is known of it, and by running it."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from gguf_tools.findings import Fault
from gguf_tools.planning.builds import Build
from gguf_tools.planning.targets import PORTABLE
from gguf_tools.planning.verdicts import Cause, Contents
from gguf_tools.probing import RefusedError, Runtime
from gguf_tools.repair.source import OWN_SCALES
from gguf_tools.verification.tokens import SourceTokenizer

PROMPT = "The quick brown fox jumps over the lazy dog."
TEXTS = (
    PROMPT,
    "I'm sure they'LL say it's 3.14159, not 1,234,567!",
    "def f(x):\n\tif x:\n        return [x ** 2]  # twice\n\n\nprint(f(10))\n",
    "Grüße, déjà vu; привет, мир; 你好，世界。こんにちは 🙂",
    "CamelCaseName snake_case_name https://example.org/a/b?c=1   end",
)


def build_faults(contents: Contents, builds: tuple[Build, ...]) -> Iterator[Fault]:
    """One for each tensor that any of the builds gets wrong."""
    own = OWN_SCALES.get(contents.architecture, ())
    seen = set()
    for build in builds:
        for cause, names in contents.verdict(build).problems.items():
            for name in names:
                if name not in seen and not (cause == Cause.UNKNOWN and name.endswith(own)):
                    seen.add(name)
                    who = "a portable file cannot have it" if build is PORTABLE else f"on {build.name}"
                    yield Fault(name, cause, who)


def run_faults(runtime: Runtime, path: Path, tokenizer: SourceTokenizer | None, threads: int) -> Iterator[Fault]:
    try:
        logits, ids = runtime.run(path, PROMPT, TEXTS, threads)
    except RefusedError as refusal:
        yield Fault(str(runtime.path), "does not run", str(refusal))
        return
    if not np.isfinite(logits).all():
        yield Fault("logits", "not finite", f"{np.count_nonzero(~np.isfinite(logits)):,} are NaN or infinite")
    for text, found in zip(TEXTS, ids, strict=True) if tokenizer else ():
        if tokenizer and found != (expected := tokenizer.encode(text)):
            yield Fault("tokenizer", "wrong token ids", f"{text!r} gives {found}, but the source's gives {expected}")
            return
