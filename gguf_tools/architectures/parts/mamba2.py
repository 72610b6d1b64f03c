"""The Mamba 2 mixer. Its config's keys are spelled as in Bamba."""

from dataclasses import dataclass
from typing import NamedTuple

from gguf_tools.architectures.parts.part import Fact, Network, Part, linear, settle
from gguf_tools.architectures.parts.recurrence import biased_convolution, decays, recurrence_keys
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.storage import Settings

MAMBA2_DEFAULTS = {"mamba_n_heads": 128, "mamba_d_state": 256}
TINY_MAMBA2 = {"mamba_n_heads": 8, "mamba_d_head": 64, "mamba_d_state": 32, "mamba_n_groups": 2}


class Mamba2Sizes(NamedTuple):
    heads: int
    inner: int
    groups: int
    state: int
    kernel: int

    @classmethod
    def read(cls, config: Settings) -> "Mamba2Sizes":
        heads = config.integer("mamba_n_heads", most=4096)
        inner = _inner_width(config, heads)
        groups, state = config.integer("mamba_n_groups", 1), config.integer("mamba_d_state", most=4096)
        if heads % groups:
            raise config.invalid("mamba_n_groups", f"a divisor of the mixer's {heads} heads")
        if inner % state:
            raise config.unsupported("mamba_d_state", f"llama.cpp needs a divisor of the mixer's width, {inner}")
        return cls(heads, inner, groups, state, config.integer("mamba_d_conv", 4, least=2))


@dataclass(frozen=True)
class Mamba2(Part):
    module: str = "mixer"
    doubles: bool = False  # llama.cpp knows no other inner width than twice the model's
    norm: Fact[bool] = True  # of its gated output

    def state(self, net: Network) -> None:
        config, sizes = net.config, Mamba2Sizes.read(net.config)
        config.expect("mamba_proj_bias", False)
        _expect_unlimited_steps(config)
        if self.doubles:
            config.expect("mamba_expand", 2)
        if self.doubles and sizes.inner != 2 * net.width:
            raise config.invalid("mamba_d_head", f"such that {sizes.heads} heads add up to twice hidden_size")
        net.keys |= recurrence_keys(sizes.kernel, sizes.state, sizes.groups, sizes.heads, sizes.inner)

    def slots(self, net: Network, layer: Scope, index: int) -> Slots:
        heads, inner, groups, state, kernel = Mamba2Sizes.read(net.config)
        scope, channels = layer.scope(self.module), inner + 2 * groups * state
        yield from linear(scope, "in_proj", "ssm_in", inner + channels + heads, net.width)
        yield from biased_convolution(scope, channels, kernel, net.config.flag("mamba_conv_bias", True))
        yield "ssm_dt.bias", scope.take("dt_bias", heads)
        yield "ssm_a", decays(scope, heads).reshape(heads, 1)
        yield "ssm_d", scope.take("D", heads).reshape(heads, 1)
        if settle(self.norm, net.config):
            yield "ssm_norm.weight", scope.take("norm.weight", inner).reshape(groups, inner // groups)
        yield from linear(scope, "out_proj", "ssm_out", net.width, inner)


def _inner_width(config: Settings, heads: int) -> int:
    if config.values.get("mamba_d_head") not in (None, "auto"):
        return heads * config.integer("mamba_d_head", most=1024)
    inner = config.integer("mamba_d_ssm", config.integer("mamba_expand", 2) * config.integer("hidden_size"))
    if inner % heads:
        raise config.invalid("mamba_n_heads", f"a divisor of the mixer's width, {inner}")
    return inner


def _expect_unlimited_steps(config: Settings) -> None:
    """JSON has no infinity, so configs spell it in several ways."""
    key = config.spelling("mamba_dt_limit", "time_step_limit")
    match config.values.get(key):
        case None | [0, None | "Infinity" | {"__float__": "Infinity"}]:
            return
        case [0, float(most) | int(most)] if most >= 1e30:
            return
    raise config.unsupported(key, "llama.cpp does not limit the time step")
