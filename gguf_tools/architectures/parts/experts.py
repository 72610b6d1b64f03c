"""A mixture of experts: a router, the routed experts, and perhaps shared ones."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from gguf_tools import limits
from gguf_tools.architectures.parts.feed_forward import GATED, projection_shape, projections
from gguf_tools.architectures.parts.part import Fact, Group, Network, Part, integer, linear, settle
from gguf_tools.architectures.scope import Names, Scope, Slots
from gguf_tools.storage import Settings
from gguf_tools.weights import Weight, concatenate

MLX_STACKS = "switch_mlp", "experts.switch_glu", "experts"
EXPERT_WIDTH = integer("moe_intermediate_size")


def expert_count(config: Settings) -> int:
    return config.integer(config.spelling("num_experts", "num_local_experts", "n_routed_experts"), most=limits.EXPERTS)


@dataclass(frozen=True)
class Mixture(Group):
    """Its parts' names are within the first of `modules` that is stored."""

    modules: Sequence[str] = ("mlp",)

    def slots(self, net: Network, layer: Scope, index: int) -> Slots:
        return super().slots(net, layer.locate("gate.weight", *self.modules), index)


@dataclass(frozen=True)
class Router(Part):
    name: Names = "gate"
    bias: bool = False

    def slots(self, net: Network, layer: Scope, index: int) -> Slots:
        name = layer.stored(self.name, ".weight")
        return linear(layer, name, "ffn_gate_inp", expert_count(net.config), net.width, bias=self.bias)


@dataclass(frozen=True)
class Experts(Part):
    """They are stored one by one, fused as transformers 5 holds them, or in a stack for each projection."""

    width: Fact[int] = EXPERT_WIDTH
    names: Mapping[str, str] = field(default_factory=GATED.copy)
    input_major: bool | None = False  # fused ones are stored [expert, in, out]; None if they may be either way
    outer_width: Fact[int] = 0  # of their inputs and outputs, if that is not the model's
    used_key: str = "num_experts_per_tok"

    def state(self, net: Network) -> None:
        count = expert_count(net.config)
        net.keys |= {
            "expert_count": count,
            "expert_used_count": net.config.integer(self.used_key, most=count),
            "expert_feed_forward_length": settle(self.width, net.config),
        }

    def slots(self, net: Network, layer: Scope, index: int) -> Slots:
        sizes = (
            expert_count(net.config),
            settle(self.outer_width, net.config) or net.width,
            settle(self.width, net.config),
        )
        return (
            self._fused(layer.scope("experts"), *sizes)
            if layer.has("experts.down_proj")
            else self._apart(layer, *sizes)
        )

    def _apart(self, moe: Scope, count: int, width: int, inner: int) -> Slots:
        is_gated = "gate" in self.names
        stacked = GATED if is_gated else {"up": "fc1", "down": "fc2"}
        stacks = moe.locate(f"{stacked['down']}.weight", *MLX_STACKS)
        # transformers 5 saves any experts under these names.
        names = GATED if is_gated and moe.has("experts.0.gate_proj.weight") else self.names
        for role, name in names.items():
            shape = count, *projection_shape(role, width, inner)
            if stacks.has(f"{stacked['down']}.weight"):
                yield f"ffn_{role}_exps.weight", stacks.take(f"{stacked[role]}.weight", *shape)
            else:
                yield f"ffn_{role}_exps.weight", moe.scope("experts").take_each(f"{name}.weight", *shape)

    def _fused(self, scope: Scope, count: int, width: int, inner: int) -> Slots:
        input_major = _is_input_major(scope, width, inner) if self.input_major is None else self.input_major

        def take(name: str, rows: int, columns: int) -> Weight:
            if input_major:
                return scope.take(name, count, columns, rows).transpose()
            return scope.take(name, count, rows, columns)

        if "gate" in self.names:
            gate, up = take("gate_up_proj", 2 * inner, width).split(inner, inner)
            yield "ffn_gate_exps.weight", gate
        else:
            up = take("up_proj", inner, width)
        yield "ffn_up_exps.weight", up
        yield "ffn_down_exps.weight", take("down_proj", width, inner)


def _is_input_major(experts: Scope, width: int, inner: int) -> bool:
    """A square stack cannot show which way round it lies, but of the two fused ones at most one is square."""
    name, shape = ("gate_up_proj", (width, 2 * inner)) if width == inner else ("down_proj", (inner, width))
    stored = experts.peek(name)
    return stored is not None and stored.shape[1:] == shape


@dataclass(frozen=True)
class JoinedExperts(Experts):
    """llama.cpp loads their gate and up projections only as one tensor."""

    def slots(self, net: Network, layer: Scope, index: int) -> Slots:
        apart = dict(super().slots(net, layer, index))
        yield "ffn_gate_up_exps.weight", concatenate([apart["ffn_gate_exps.weight"], apart["ffn_up_exps.weight"]])
        yield "ffn_down_exps.weight", apart["ffn_down_exps.weight"]


@dataclass(frozen=True)
class SharedExperts(Part):
    """As one dense block."""

    width: Fact[int]
    module: Names = "shared_experts"
    names: Mapping[str, str] = field(default_factory=GATED.copy)
    gate: str = ""  # the module that weighs their output
    states_width: bool = True  # or llama.cpp works it out

    def state(self, net: Network) -> None:
        if self.states_width:
            net.keys["expert_shared_feed_forward_length"] = settle(self.width, net.config)

    def slots(self, net: Network, layer: Scope, index: int) -> Slots:
        if self.gate:
            yield "ffn_gate_inp_shexp.weight", layer.take(f"{self.gate}.weight", 1, net.width).reshape(net.width)
        inner, module = settle(self.width, net.config), layer.stored(self.module, f".{self.names['down']}.weight")
        yield from projections(layer.scope(module), net.width, inner, self.names, suffix="_shexp")


def as_wide_as(count: Callable[[Settings], int]) -> Callable[[Settings], int]:
    """The width of so many routed experts."""
    return lambda config: count(config) * EXPERT_WIDTH(config)
