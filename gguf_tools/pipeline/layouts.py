"""A plan's files, to the byte."""

from gguf_tools.options import Writing
from gguf_tools.output import Layout, lay_out
from gguf_tools.planning import Plan


def layouts_of(plan: Plan, writing: Writing) -> tuple[Layout, ...]:
    return lay_out(plan.metadata | {"gguf_tools.target": plan.target}, plan.tensors, writing)
