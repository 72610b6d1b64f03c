"""Moves 4-bit codes from the producers' order, low nibble first, to ggml's."""

from typing import Any

from numpy import uint64

from gguf_tools.kernels.jit import Array, inlined, kernel, store_word
from gguf_tools.kernels.nvfp4 import spread


@inlined
def _paired(low: Any, high: Any) -> Any:
    return spread(low) | (spread(high) << uint64(4))


@kernel
def to_blocks(words: Array, heads: Array, head_bytes: int, out: Array) -> None:
    """Blocks of 32, as in MXFP4, Q4_0 and Q4_1: the bytes of a head, and then code j paired with code j + 16."""
    for block in range(heads.size):
        start = (head_bytes + 16) * block
        first, second = words[2 * block], words[2 * block + 1]
        store_word(out, start, heads[block])  # the codes overwrite its upper part
        store_word(out, start + head_bytes, _paired(first & uint64(0xFFFFFFFF), second & uint64(0xFFFFFFFF)))
        store_word(out, start + head_bytes + 8, _paired(first >> uint64(32), second >> uint64(32)))
