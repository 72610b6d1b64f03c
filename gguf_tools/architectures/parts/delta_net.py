"""Gated DeltaNet, the linear attention of Qwen3-Next and its successors."""

from dataclasses import dataclass

import numpy as np

from gguf_tools.architectures.parts.part import Network, Part, linear
from gguf_tools.architectures.parts.recurrence import convolution, decays, recurrence_keys
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.storage import Array, Settings
from gguf_tools.weights import Selection, Weight, concatenate


@dataclass(frozen=True)
class DeltaNet(Part):
    fused: bool = False  # its input projections are stored as two
    gates: tuple[str, ...] = ("silu", "swish")  # what a config may call the function on the output's gate

    def state(self, net: Network) -> None:
        net.config.expect("output_gate_type", *self.gates)
        if net.config.number("rms_norm_eps") > 1e-5:
            net.source.warn(
                "rms_norm_eps is above 1e-5. The newest llama.cpp also uses it where linear attention has a fixed "
                "1e-6, so its logits may differ a little."
            )
        heads = DeltaHeads.read(net.config)
        net.keys |= recurrence_keys(
            heads.kernel, heads.head_size, heads.key_heads, heads.value_heads, heads.value_width
        )

    def slots(self, net: Network, layer: Scope, index: int) -> Slots:
        heads = DeltaHeads.read(net.config)
        return (heads.fused if self.fused else heads.separate)(layer.scope("linear_attn"))


@dataclass(frozen=True)
class DeltaHeads:
    width: int  # of the model
    key_heads: int
    value_heads: int
    head_size: int
    kernel: int

    @classmethod
    def read(cls, config: Settings) -> "DeltaHeads":
        size = config.integer("linear_key_head_dim", 128, most=4096)
        if config.integer("linear_value_head_dim", 128) != size:
            raise config.unsupported("linear_value_head_dim", f"llama.cpp needs it to equal the keys' {size}")
        key_heads = config.integer("linear_num_key_heads", 16, most=1024)
        value_heads = config.integer("linear_num_value_heads", 32, most=1024)
        if value_heads % key_heads:
            raise config.invalid("linear_num_value_heads", f"a multiple of linear_num_key_heads ({key_heads})")
        kernel = config.integer("linear_conv_kernel_dim", 4, least=2)
        return cls(config.integer("hidden_size"), key_heads, value_heads, size, kernel)

    @property
    def key_width(self) -> int:
        return self.key_heads * self.head_size

    @property
    def value_width(self) -> int:
        return self.value_heads * self.head_size

    @property
    def qkv_width(self) -> int:
        return 2 * self.key_width + self.value_width

    def fused(self, scope: Scope) -> Slots:
        """Qwen3-Next stores, for one key head after another, its query, key, values and gates."""
        projection = scope.take("in_proj_qkvz.weight", self.qkv_width + self.value_width, self.width)
        heads = np.arange(2 * (self.key_heads + self.value_heads)).reshape(self.key_heads, -1)
        values, gates = np.split(heads[:, 2:], 2, axis=1)
        yield "attn_qkv.weight", self._heads(projection, np.concatenate([heads[:, :2].T, values], axis=None))
        yield "attn_gate.weight", self._heads(projection, gates.ravel())
        yield from linear(scope, "in_proj_ba", "ssm_ba", 2 * self.value_heads, self.width)
        yield from self._recurrence(scope, range(self.value_heads), range(self.value_width), range(self.qkv_width))

    def separate(self, scope: Scope) -> Slots:
        """Qwen3.5 stores together the value heads of one key head, and llama.cpp deals them out in turn."""
        values = np.arange(self.value_heads).reshape(self.key_heads, -1).T.ravel()
        qkv = np.concatenate([np.arange(2 * self.key_heads), 2 * self.key_heads + values])
        yield "attn_qkv.weight", self._heads(scope.take("in_proj_qkv.weight", self.qkv_width, self.width), qkv)
        yield "attn_gate.weight", self._heads(scope.take("in_proj_z.weight", self.value_width, self.width), values)
        yield from linear(scope, "in_proj_a", "ssm_alpha", self.value_heads, self.width, order=values)
        yield from linear(scope, "in_proj_b", "ssm_beta", self.value_heads, self.width, order=values)
        yield from self._recurrence(scope, values, self._channels(values), self._channels(qkv))

    def _heads(self, weight: Weight, order: Array) -> Weight:
        """As bands of rows, which are read where they lie; a list of rows would have to be gathered."""
        runs = np.split(order, np.flatnonzero(np.diff(order) != 1) + 1)
        return concatenate(weight.rows(range(run[0] * self.head_size, (run[-1] + 1) * self.head_size)) for run in runs)

    def _channels(self, heads: Array) -> Array:
        return np.ravel(heads[:, None] * self.head_size + np.arange(self.head_size))

    def _recurrence(self, scope: Scope, heads: Selection, values: Selection, qkv: Selection) -> Slots:
        yield "ssm_conv1d.weight", convolution(scope, self.qkv_width, self.kernel).rows(qkv)
        yield "ssm_dt.bias", scope.take("dt_bias", self.value_heads).rows(heads)
        yield "ssm_a", decays(scope, self.value_heads).rows(heads)
        yield "ssm_norm.weight", scope.take("norm.weight", self.head_size)
        yield "ssm_out.weight", scope.take("out_proj.weight", self.width, self.value_width).columns(values)
