"""A case: a clean checkpoint, one accident, and what the converter must make of it."""

import shutil
from collections.abc import Callable
from typing import NamedTuple

PLAIN, NVFP4, CT, FP8 = "llama-bf16", "llama-modelopt-nvfp4", "llama-ct-nvfp4", "qwen3-hf-fp8-block"
MOE, MIXTRAL = "qwen3_moe-modelopt-nvfp4", "mixtral-modelopt-nvfp4"


class Case(NamedTuple):
    base: str  # a fixture's name
    alter: Callable  # changes a copy of the base, and may return another path to convert
    is_refused: bool
    mentions: tuple  # the refusal, or else a note, has one of these
    metadata: dict  # keys that the output holds

    def write(self, base, parent):
        """Returns the path to convert. What it writes may lie anywhere in `parent`."""
        folder = parent / "model"
        folder.mkdir(parents=True)
        for path in base.iterdir():
            if path.name not in ("reference.npz", "tokens.json"):
                shutil.copyfile(path, folder / path.name)
        return self.alter(folder) or folder


class Cases(dict):
    """By name. Its methods are decorators of the functions that alter a folder."""

    def same(self, base, metadata=None, mentions=()):
        return self._adder(base, False, tuple(mentions), metadata or {})

    def refuse(self, base, *mentions):
        return self._adder(base, True, mentions, {})

    def _adder(self, base, *outcome):
        def add(alter):
            self[alter.__name__.replace("_", "-")] = Case(base, alter, *outcome)

        return add
