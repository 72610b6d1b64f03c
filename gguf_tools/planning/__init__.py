"""Gives each weight a type, and each scale its one fate. Knows no files and no family's code."""

from gguf_tools.planning.plan import Plan, make_plan
from gguf_tools.planning.tensor import Fate, Method, PlannedTensor
from gguf_tools.planning.types import TypePolicy
