"""Tensor names without what training wrapped around the model and its layers."""

import re
from itertools import takewhile

from gguf_tools.errors import SourceError
from gguf_tools.storage import StoredTensor

# The marks of torch.compile, FSDP, activation checkpointing and PEFT, which may wrap any module.
MARKS = re.compile(r"(?<![^.])(?:_orig_mod|_(?:fsdp|checkpoint)_wrapped_module|base_layer)\.")
OUTERMOST = re.compile(r"(?:base_model\.model\.|module\.)+")
ROOTS = ("model.", "backbone.", "lm_head.")  # with which the names of a whole model begin
DEEPEST = 8


def unwrapped(tensors: dict[str, StoredTensor]) -> dict[str, StoredTensor]:
    names = list(tensors)
    if MARKS.search(".".join(names)) or any(map(OUTERMOST.match, names)):
        names = [MARKS.sub("", name) for name in names]
        names = [name[found.end() :] if (found := OUTERMOST.match(name)) else name for name in names]
    start = len(_holder(names))
    renamed: dict[str, StoredTensor] = {}
    for name, tensor in zip(names, tensors.values(), strict=True):
        if renamed.setdefault(name[start:], tensor) is not tensor:
            raise SourceError(f"{tensor.name}: is stored both with and without a wrapper's mark. Save the model again.")
    return renamed


def _holder(names: list[str]) -> str:
    """The attribute under which a trainer's own class holds the whole model."""
    ends = (end(names, default="").split(".", DEEPEST)[:-1] for end in (min, max))
    steps = [step for step, _ in takewhile(lambda pair: pair[0] == pair[1], zip(*ends, strict=False))]
    for depth in range(len(steps), 0, -1):
        prefix = "".join(f"{step}." for step in steps[:depth])
        roots = tuple(prefix + root for root in ROOTS)
        if "language_model" not in steps[:depth] and any(name.startswith(roots) for name in names):
            return prefix
    return ""
