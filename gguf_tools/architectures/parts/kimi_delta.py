"""Kimi Delta Attention (KDA): a DeltaNet whose state decays at another rate in each channel."""

from collections.abc import Sequence
from dataclasses import dataclass

from gguf_tools.architectures.parts.part import Network, Part, integer, linear
from gguf_tools.architectures.parts.recurrence import decays
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.gguf_file import Metadata
from gguf_tools.weights import Weight

HEADS, HEAD_SIZE = integer("num_attention_heads", most=4096), integer("linear_head_dim", 128, most=4096)
KERNEL = integer("linear_conv_kernel_dim", 4, least=2, most=64)
KDA_SPELLINGS = {
    "linear_num_heads": "linear_attn_config.num_heads",
    "linear_head_dim": "linear_attn_config.head_dim",
    "linear_conv_kernel_dim": "linear_attn_config.short_conv_kernel_size",
}
TINY_KDA = {"linear_num_heads": 4, "linear_head_dim": 64}


@dataclass(frozen=True)
class KimiDelta(Part):
    low_rank: bool = True  # the gates of the state and of the output are each projected in two steps
    decay_sign: int = -1  # of the rates that llama.cpp expects
    decay_column: bool = True  # it wants them as a column, and not as a vector
    modules: Sequence[str] = ("self_attn",)  # the stored one counts

    def state(self, net: Network) -> None:
        config = net.config
        if config.integer("linear_num_heads", HEADS(config)) != HEADS(config):
            raise config.unsupported("linear_num_heads", "llama.cpp needs it to equal num_attention_heads")
        net.keys |= {"ssm.conv_kernel": KERNEL(config), "kda.head_dim": HEAD_SIZE(config)}

    def slots(self, net: Network, layer: Scope, index: int) -> Slots:
        scope, heads, size = layer.locate("b_proj.weight", *self.modules), HEADS(net.config), HEAD_SIZE(net.config)
        inner, forget_gate = heads * size, scope.locate("A_log", "", "forget_gate")
        for letter, taps in zip("qkv", _convolutions(scope, inner, KERNEL(net.config)), strict=True):
            yield from linear(scope, f"{letter}_proj", f"attn_{letter}", inner, net.width)
            yield f"ssm_conv1d_{letter}.weight", taps
        for letter, place in ("f", forget_gate), ("g", scope):
            if self.low_rank:
                yield from linear(place, f"{letter}_a_proj", f"ssm_{letter}_a", size, net.width)
                yield from linear(place, f"{letter}_b_proj", f"ssm_{letter}_b", inner, size)
            else:
                yield from linear(place, f"{letter}_proj", f"ssm_{letter}_a", inner, net.width)
        yield "ssm_dt.bias", forget_gate.take("dt_bias", inner)
        yield "ssm_a", self._decays(forget_gate, heads)
        yield from linear(scope, "b_proj", "ssm_beta", heads, net.width)
        yield "ssm_norm.weight", scope.take("o_norm.weight", size)
        yield "attn_output.weight", scope.locate("weight", "o_proj", "dense").take("weight", net.width, inner)

    def _decays(self, scope: Scope, heads: int) -> Weight:
        stored = scope.peek("A_log")
        negative = decays(scope, *((1, 1, heads, 1) if stored and len(stored.shape) == 4 else (heads,)))
        return negative.times(-self.decay_sign).reshape(*((heads, 1) if self.decay_column else (heads,)))


def _convolutions(scope: Scope, channels: int, kernel: int) -> list[Weight]:
    """Of Q, K and V. transformers holds them as one."""
    if not scope.has("conv1d.weight"):
        return [scope.take(f"{letter}_conv1d.weight", channels, 1, kernel) for letter in "qkv"]
    joined = scope.take("conv1d.weight", 3 * channels, 1, kernel).reshape(3 * channels, kernel)
    return [each.reshape(channels, 1, kernel) for each in joined.split(channels, channels, channels)]


def latent_or_recurrent(attending: list[bool]) -> Metadata:
    """llama.cpp knows KDA's layers by their having no head in the cache, where latent attention has one."""
    return {"attention.head_count_kv": list(map(int, attending))}
