"""Attention whose Q, K and V are stored as one matrix, in another order or form than llama.cpp's."""

from dataclasses import dataclass

import numpy as np

from gguf_tools.architectures.parts.attention import Attention, Heads
from gguf_tools.architectures.parts.part import Fact, Network, Part, settle
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.storage import Array


@dataclass(frozen=True)
class FusedAttention(Attention):
    """`fused` names the matrix."""

    grouped: Fact[bool] = True  # each key and value follows the queries that use it, instead of all the queries
    apart: bool = False  # llama.cpp has a slot for each of the three

    def inputs(self, net: Network, scope: Scope, heads: Heads) -> Slots:
        height = heads.width + 2 * heads.kv_width
        shapes = {"weight": (height, net.width), **({"bias": (height,)} if settle(self.bias, net.config) else {})}
        stored = {part: scope.take(f"{self.fused}.{part}", *shape) for part, shape in shapes.items()}
        bands = self._bands(net, heads)
        for slot, rows in (bands if self.apart else {"attn_qkv": np.concatenate([*bands.values()])}).items():
            yield from ((f"{slot}.{part}", weight.rows(rows)) for part, weight in stored.items())

    def _bands(self, net: Network, heads: Heads) -> dict[str, Array]:
        """The stored rows of each of the three."""
        groups = heads.kv_count if settle(self.grouped, net.config) else 1
        rows = np.arange(heads.width + 2 * heads.kv_width).reshape(groups, -1)
        ends = heads.width // groups, (heads.width + heads.kv_width) // groups
        q, k, v = (band.ravel() for band in np.split(rows, ends, axis=1))

        def rotatable(band: Array) -> Array:
            order = self.order(net, len(band) // heads.size, heads.size)
            return band if order is None else band[order]

        return {"attn_q": rotatable(q), "attn_k": rotatable(k), "attn_v": v}


@dataclass(frozen=True)
class StoredMasks(Part):
    """Early releases of transformers saved the causal mask with each layer."""

    module: str

    def slots(self, net: Network, layer: Scope, index: int) -> Slots:
        for name in "bias", "masked_bias":
            layer.scope(self.module).drop(name, "the causal mask, which llama.cpp makes for itself")
        return iter(())
