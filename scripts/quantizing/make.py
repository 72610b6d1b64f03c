"""Makes a fixture by its name."""

from scripts.quantizing.classic import make as classic
from scripts.quantizing.recent import make as recent
from scripts.quantizing.recent.fixtures import FIXTURES


def make(folder, model=None):
    """`folder` is named FAMILY-RECIPE. `model` is the folder of a real model, to take in place of a random one."""
    if folder.name in FIXTURES and model is None:
        recent.make(folder, *FIXTURES[folder.name]())
    else:
        classic.make(folder, model)
