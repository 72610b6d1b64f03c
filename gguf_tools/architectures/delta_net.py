"""Gated DeltaNet, the linear attention of Qwen3-Next and Qwen3.5."""

from dataclasses import dataclass

import numpy as np

from gguf_tools.architectures.blocks import linear, norms
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.gguf_file import Metadata
from gguf_tools.storage import Array, Settings
from gguf_tools.weights import Selection


@dataclass(frozen=True)
class DeltaNet:
    width: int  # of the model
    key_heads: int
    value_heads: int
    head_size: int
    kernel: int

    @classmethod
    def read(cls, config: Settings) -> "DeltaNet":
        config.expect("output_gate_type", "silu", "swish")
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

    @property
    def metadata(self) -> Metadata:
        return {
            "ssm.conv_kernel": self.kernel,
            "ssm.state_size": self.head_size,
            "ssm.group_count": self.key_heads,
            "ssm.time_step_rank": self.value_heads,
            "ssm.inner_size": self.value_width,
        }

    def fused(self, scope: Scope) -> Slots:
        """Qwen3-Next stores, for one key head after another, its query, key, values and gates."""
        projection = scope.take("in_proj_qkvz.weight", self.qkv_width + self.value_width, self.width)
        by_head = np.arange(projection.shape[0]).reshape(self.key_heads, -1)
        queries, keys, rest = np.split(by_head, [self.head_size, 2 * self.head_size], axis=1)
        values, gates = np.split(rest, 2, axis=1)
        yield "attn_qkv.weight", projection.rows(np.concatenate([queries, keys, values], axis=None))
        yield "attn_gate.weight", projection.rows(gates)
        yield from linear(scope, "in_proj_ba", "ssm_ba", 2 * self.value_heads, self.width)
        yield from self._recurrence(scope, range(self.value_heads), range(self.value_width), range(self.qkv_width))

    def separate(self, scope: Scope) -> Slots:
        """Qwen3.5 stores together the value heads of one key head, and llama.cpp deals them out in turn."""
        heads, values = self._dealt(1), self._dealt(self.head_size)
        qkv = np.concatenate([np.arange(2 * self.key_width), 2 * self.key_width + values])
        yield from linear(scope, "in_proj_qkv", "attn_qkv", self.qkv_width, self.width, order=qkv)
        yield from linear(scope, "in_proj_z", "attn_gate", self.value_width, self.width, order=values)
        yield from linear(scope, "in_proj_a", "ssm_alpha", self.value_heads, self.width, order=heads)
        yield from linear(scope, "in_proj_b", "ssm_beta", self.value_heads, self.width, order=heads)
        yield from self._recurrence(scope, heads, values, qkv)

    def _dealt(self, size: int) -> Array:
        return np.arange(self.value_heads * size).reshape(self.key_heads, -1, size).swapaxes(0, 1).ravel()

    def _recurrence(self, scope: Scope, heads: Selection, values: Selection, qkv: Selection) -> Slots:
        convolution = scope.take("conv1d.weight", self.qkv_width, 1, self.kernel)
        yield "ssm_conv1d.weight", convolution.reshape(self.qkv_width, self.kernel).rows(qkv)
        yield "ssm_dt.bias", scope.take("dt_bias", self.value_heads).rows(heads)
        yield "ssm_a", scope.take("A_log", self.value_heads).rows(heads).map(lambda logs: -np.exp(logs))
        yield from norms(scope, self.head_size, ssm_norm="norm")
        yield "ssm_out.weight", scope.take("out_proj.weight", self.width, self.value_width).columns(values)
