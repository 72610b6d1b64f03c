"""The first Mamba's mixer. Its config's keys are spelled as in Jamba."""

from dataclasses import dataclass
from typing import NamedTuple

from gguf_tools.architectures.parts.part import Network, Part, linear
from gguf_tools.architectures.parts.recurrence import biased_convolution, decays
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.storage import Settings


class MambaSizes(NamedTuple):
    """Named as llama.cpp's keys."""

    conv_kernel: int
    inner_size: int
    state_size: int
    time_step_rank: int

    @classmethod
    def read(cls, config: Settings) -> "MambaSizes":
        width, is_auto = config.integer("hidden_size"), config.values.get("mamba_dt_rank") in (None, "auto")
        return cls(
            config.integer("mamba_d_conv", 4, least=2),
            2 * width,
            config.integer("mamba_d_state", 16, most=4096),
            -(-width // 16) if is_auto else config.integer("mamba_dt_rank"),
        )


@dataclass(frozen=True)
class Mamba(Part):
    module: str = "mixer"
    norms: bool = False  # with weights, on the time step and on the state's input and output

    def state(self, net: Network) -> None:
        net.config.expect("mamba_proj_bias", False)
        if "mamba_d_inner" in net.config:
            net.config.expect("mamba_d_inner", 2 * net.width)
        else:
            net.config.expect("mamba_expand", 2)
        net.keys |= {f"ssm.{key}": size for key, size in MambaSizes.read(net.config)._asdict().items()}

    def slots(self, net: Network, layer: Scope, index: int) -> Slots:
        scope, (kernel, inner, state, rank) = layer.scope(self.module), MambaSizes.read(net.config)
        yield from linear(scope, "in_proj", "ssm_in", 2 * inner, net.width)
        yield from biased_convolution(scope, inner, kernel, net.config.flag("mamba_conv_bias", True))
        yield from linear(scope, "x_proj", "ssm_x", rank + 2 * state, inner)
        if self.norms:
            yield from net.norms(scope, rank, ssm_dt_norm="dt_layernorm")
            yield from net.norms(scope, state, ssm_b_norm="b_layernorm", ssm_c_norm="c_layernorm")
        yield from linear(scope, "dt_proj", "ssm_dt", inner, rank, bias=True)
        yield "ssm_a", decays(scope, inner, state)
        yield "ssm_d", scope.take("D", inner)
        yield from linear(scope, "out_proj", "ssm_out", net.width, inner)
