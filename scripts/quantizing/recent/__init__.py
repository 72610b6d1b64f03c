"""Chosen pairs of a family and a recipe, with the tensor names and config spellings of published checkpoints."""
