"""The Mamba 2 mixer."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gguf_tools.architectures.parts.part import Network, Part, linear
from gguf_tools.architectures.parts.recurrence import convolution, decays, recurrence_keys
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.storage import Settings
from gguf_tools.weights import constant


class Mamba2Sizes(NamedTuple):
    heads: int
    inner: int
    groups: int
    state: int
    kernel: int
    conv_bias: bool

    @classmethod
    def read(cls, config: Settings) -> "Mamba2Sizes":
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
        return cls(heads, inner, groups, state, kernel, conv_bias)


@dataclass(frozen=True)
class Mamba2(Part):
    module: str = "mixer"

    def state(self, net: Network) -> None:
        sizes = Mamba2Sizes.read(net.config)
        net.keys |= recurrence_keys(sizes.kernel, sizes.state, sizes.groups, sizes.heads, sizes.inner)

    def slots(self, net: Network, layer: Scope, index: int) -> Slots:
        heads, inner, groups, state, kernel, conv_bias = Mamba2Sizes.read(net.config)
        scope, channels = layer.scope(self.module), inner + 2 * groups * state
        yield from linear(scope, "in_proj", "ssm_in", inner + channels + heads, net.width)
        yield "ssm_conv1d.weight", convolution(scope, channels, kernel)
        # llama.cpp always adds one.
        bias = scope.take("conv1d.bias", channels) if conv_bias else constant("config.json", np.zeros(channels))
        yield "ssm_conv1d.bias", bias
        yield "ssm_dt.bias", scope.take("dt_bias", heads)
        yield "ssm_a", decays(scope, heads).reshape(heads, 1)
        yield "ssm_d", scope.take("D", heads).reshape(heads, 1)
        yield "ssm_norm.weight", scope.take("norm.weight", inner).reshape(groups, inner // groups)
        yield from linear(scope, "out_proj", "ssm_out", net.width, inner)


def _expect_unlimited_steps(config: Settings) -> None:
    """JSON has no infinity, so configs spell it in several ways."""
    key = config.spelling("mamba_dt_limit", "time_step_limit")
    match config.values.get(key):
        case None | [0, None | "Infinity" | {"__float__": "Infinity"}]:
            return
        case [0, float(most) | int(most)] if most >= 1e30:
            return
    raise config.unsupported(key, "llama.cpp does not limit the time step")
