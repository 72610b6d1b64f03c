"""Runs a recipe on a model, and adds the answers to what it saved."""

import shutil
import tempfile
import zlib
from pathlib import Path

import torch

from scripts.quantizing.classic import reference
from scripts.quantizing.classic.families import FAMILIES, OVERRIDES
from scripts.quantizing.classic.recipes import RECIPE_OF, RECIPES
from tests.zoo import tokenizer_files
from tests.zoo.texts import CORPUS, PROSE

TOKENIZER_FILES = (
    "tokenizer*",
    "vocab.json",
    "merges.txt",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.*",
)


def quantize(source, recipe, out, tokens=None):
    """Writes the fixture `out` from the plain checkpoint `source`."""
    ids = tokenizer_files.load(source).encode(" ".join(CORPUS), add_special_tokens=False).ids
    samples = torch.tensor(ids[: len(ids) // 64 * 64]).view(-1, 64)
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir(parents=True)
    with torch.no_grad():
        recipe(reference.load(source, torch.bfloat16), samples, out)
    # The source's own files: a tokenizer that transformers has loaded and saved again may split text differently.
    for pattern in TOKENIZER_FILES:
        for path in out.glob(pattern):
            path.unlink()
        for path in source.glob(pattern):
            shutil.copyfile(path, out / path.name)
    for path in out.iterdir():
        path.chmod(0o644)
    tokenizer_files.write_expected_ids(out)
    reference.write_reference(out, tokens)


def make_tiny(family, recipe, out, **config):
    """The seed comes from the fixture's name."""
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder)
        family.tokenizer(source)
        family.build(zlib.crc32(out.name.encode()), **tokenizer_files.special_ids(source) | config).save_pretrained(
            source
        )
        quantize(source, recipe, out)


def make(out, model=None):
    """`out` is named FAMILY-RECIPE. With the folder of a real model, its first part is any label."""
    label, _, recipe = out.name.partition("-")
    recipe = RECIPES[RECIPE_OF.get(out.name, recipe)]
    if model:
        quantize(model, recipe, out, tokenizer_files.load(model).encode(PROSE).ids[: reference.LENGTH])
    else:
        make_tiny(FAMILIES[label], recipe, out, **OVERRIDES.get(out.name, {}))
