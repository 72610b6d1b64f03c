"""The Mamba 2 mixer."""

from dataclasses import dataclass

import numpy as np

from gguf_tools.architectures.blocks import convolution, linear
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.gguf_file import Metadata
from gguf_tools.storage import Settings
from gguf_tools.weights import constant


@dataclass(frozen=True)
class Mamba2:
    width: int  # of the model
    heads: int
    inner: int
    groups: int
    state: int
    kernel: int
    conv_bias: bool

    @classmethod
    def read(cls, config: Settings) -> "Mamba2":
        config.expect("mamba_hidden_act", "silu", "swish")
        config.expect("use_bias", False)
        config.expect("mamba_proj_bias", False)
        _expect_unlimited_steps(config)
        heads = config.integer("mamba_num_heads", 128, most=4096)
        inner = heads * config.integer("mamba_head_dim", 64, most=1024)
        groups_key = config.spelling("mamba_n_groups", "n_groups")
        groups, state = config.integer(groups_key, 8), config.integer("ssm_state_size", 128, most=4096)
        if heads % groups:
            raise config.invalid(groups_key, f"a divisor of mamba_num_heads ({heads})")
        if inner % state:
            raise config.unsupported("ssm_state_size", f"llama.cpp needs a divisor of the mixer's width, {inner}")
        kernel = config.integer(config.spelling("mamba_d_conv", "conv_kernel"), 4, least=2)
        conv_bias = config.flag(config.spelling("mamba_conv_bias", "use_conv_bias"), True)
        return cls(config.integer("hidden_size"), heads, inner, groups, state, kernel, conv_bias)

    @property
    def metadata(self) -> Metadata:
        return {
            "ssm.conv_kernel": self.kernel,
            "ssm.state_size": self.state,
            "ssm.group_count": self.groups,
            "ssm.time_step_rank": self.heads,
            "ssm.inner_size": self.inner,
        }

    def slots(self, scope: Scope) -> Slots:
        channels = self.inner + 2 * self.groups * self.state
        yield from linear(scope, "in_proj", "ssm_in", self.inner + channels + self.heads, self.width)
        yield "ssm_conv1d.weight", convolution(scope, channels, self.kernel)
        # llama.cpp always adds one.
        bias = scope.take("conv1d.bias", channels) if self.conv_bias else constant("config.json", np.zeros(channels))
        yield "ssm_conv1d.bias", bias
        yield "ssm_dt.bias", scope.take("dt_bias", self.heads)
        yield "ssm_a", scope.take("A_log", self.heads).map(lambda logs: -np.exp(logs)).reshape(self.heads, 1)
        yield "ssm_d", scope.take("D", self.heads).reshape(self.heads, 1)
        yield "ssm_norm.weight", scope.take("norm.weight", self.inner).reshape(self.groups, self.inner // self.groups)
        yield from linear(scope, "out_proj", "ssm_out", self.width, self.inner)


def _expect_unlimited_steps(config: Settings) -> None:
    """JSON has no infinity, so configs spell it in several ways."""
    key = config.spelling("mamba_dt_limit", "time_step_limit")
    match config.values.get(key):
        case None | [0, None | "Infinity" | {"__float__": "Infinity"}]:
            return
        case [0, float(most) | int(most)] if most >= 1e30:
            return
    raise config.unsupported(key, "llama.cpp does not limit the time step")
