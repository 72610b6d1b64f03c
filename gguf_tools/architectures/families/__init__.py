"""A Python file for each family of models, and a TOML file for each architecture, which `scripts/measure` writes.

The registry finds the `FAMILIES` of every file here. A file must spell out its classes, model types and architectures.
"""
