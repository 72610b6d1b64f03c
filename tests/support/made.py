"""Checkpoints that the project's own generators make on first use, and that are kept from run to run."""

import hashlib
import os
import shutil
import tempfile
import time
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

from tests.peft_runs.table import CASES as ADAPTERS
from tests.support.corpus import ROOT
from tests.support.runtimes import CACHE
from tests.towers.make import make as make_with_towers
from tests.zoo.make import make

HOME = CACHE / "models"
GENERATORS = "tests/zoo", "scripts/quantizing"
LIBRARIES = "transformers", "torch", "tokenizers", "sentencepiece"
UNUSED_SECONDS = 24 * 3600  # another checkout may be using what this one has outgrown


@cache
def _digest(generators, libraries):
    sources = [path.read_bytes() for place in generators for path in sorted((ROOT / place).rglob("*.py"))]
    return hashlib.sha256(repr([sources, *map(version, libraries)]).encode()).hexdigest()[:16]


@cache
def _generation():
    """The folder for what today's generators make. Those of earlier ones go once nobody has used them for a while."""
    current = HOME / _digest(GENERATORS, LIBRARIES)
    current.mkdir(parents=True, exist_ok=True)
    os.utime(current)
    for other in HOME.iterdir():
        with suppress(OSError):  # another worker was faster
            if time.time() - other.stat().st_mtime > UNUSED_SECONDS:
                shutil.rmtree(other)
    return current


def made_once(name, write):
    """The folder that `write(folder)` makes. It appears whole or not at all, and must not be changed."""
    folder = _generation() / name
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as place:
            write(Path(place, folder.name))
            try:
                Path(place, folder.name).rename(folder)
            except OSError:
                if not folder.exists():  # or else another worker was faster
                    raise
    return folder


def zoo_model(name, encoding=None, seed=0):
    place = f"zoo-{seed}/{name}-{encoding or 'bf16'}"
    return made_once(place, lambda folder: make(name, folder, seed, encoding))


def tower_model(case, seed=0):
    """These are made from the zoo's parts, so they lie inside its generation, and in one of their own."""
    place = f"towers-{_digest(('tests/towers',), ('pillow',))}-{seed}/{case}"
    return made_once(place, lambda folder: make_with_towers(case, folder, seed))


def adapter_and_base(name, seed=0):
    from tests.peft_runs.make import make  # which imports PEFT

    base = zoo_model(ADAPTERS[name].base, ADAPTERS[name].encoding, seed)
    place = f"adapters-{_digest(('tests/peft_runs',), ('peft',))}-{seed}/{name.replace(' ', '-')}"
    return made_once(place, lambda folder: make(name, folder, base, seed)), base
