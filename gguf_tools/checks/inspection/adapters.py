"""Whether an adapter's file fits a base's."""

from collections.abc import Iterator

from gguf_tools.checks.contents import HALVES
from gguf_tools.errors import some_of
from gguf_tools.gguf_file import Header


def adapter_misfits(adapter: Header, base: Header) -> Iterator[str]:
    if adapter.architecture != base.architecture:
        yield f"it is for {adapter.architecture}, and the base is {base.architecture}"
        return
    names = [name.removesuffix(HALVES[0]) for name in adapter.tensors if name.endswith(HALVES[0])]
    if absent := [name for name in names if name not in base.tensors]:
        yield f"the base has no {some_of(absent)}"
    if others := [
        name for name in names if name in base.tensors and _product(adapter, name) != base.tensors[name].shape
    ]:
        yield f"the base has another shape for {some_of(others)}"
    if "token_embd.weight" in names and "output.weight" not in base.tensors:
        yield "the base's head is its embedding, and would get the embedding's pair"


def _product(adapter: Header, name: str) -> tuple[int, ...]:
    down, up = (adapter.tensors[name + half].shape if name + half in adapter.tensors else () for half in HALVES)
    return (*down[:1], *up[:1]) if name == "token_embd.weight" else (*up[:-1], *down[-1:])
