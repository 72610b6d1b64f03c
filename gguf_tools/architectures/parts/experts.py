"""A mixture of experts: a router, the routed experts, and perhaps shared ones."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from gguf_tools import limits
from gguf_tools.architectures.parts.feed_forward import GATED, FeedForward, projection_shape, projections
from gguf_tools.architectures.parts.general import ByLayer, Fixed, Keys
from gguf_tools.architectures.parts.part import (
    Fact,
    Group,
    Network,
    Part,
    Rule,
    Tensors,
    flag,
    integer,
    linear,
    number,
    settle,
)
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.storage import Settings
from gguf_tools.weights import Weight

Names = str | Sequence[str]  # of several, the stored one counts

MLX_STACKS = "switch_mlp", "experts.switch_glu", "experts"
SIGMOID_GATING = 2  # llama.cpp's number for it
EXPERT_WIDTH = integer("moe_intermediate_size")


def expert_count(config: Settings) -> int:
    return config.integer(config.spelling("num_experts", "num_local_experts", "n_routed_experts"), most=limits.EXPERTS)


def _stored(scope: Scope, names: Names, ending: str = "") -> str:
    return names if isinstance(names, str) else next((name for name in names if scope.has(name + ending)), names[0])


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
        name = _stored(layer, self.name, ".weight")
        return linear(layer, name, "ffn_gate_inp", expert_count(net.config), net.width, bias=self.bias)


def choice_bias(name: Names = "gate.e_score_correction_bias", slot: str = "exp_probs_b.bias") -> Part:
    """It decides which experts are picked, but not their weights. Some store it as a matrix of one row."""

    def take(net: Network, layer: Scope, index: int) -> Slots:
        stored, count = _stored(layer, name), expert_count(net.config)
        is_row = (weight := layer.peek(stored)) and weight.shape == (1, count)
        yield slot, layer.take(stored, 1, count).reshape(count) if is_row else layer.take(stored, count)

    return Tensors(take)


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
        inner, module = settle(self.width, net.config), _stored(layer, self.module, f".{self.names['down']}.weight")
        yield from projections(layer.scope(module), net.width, inner, self.names, suffix="_shexp")


@Rule
def expert_groups(net: Network) -> None:
    """For a router that first picks groups of experts."""
    config, experts, picked = net.config, expert_count(net.config), net.config.integer("num_experts_per_tok")
    count = config.integer("n_group", 1)
    used = config.integer("topk_group", count, most=count)
    size, rest = divmod(experts, count)
    if used == count:  # which llama.cpp takes only as one group
        count = used = 1
    elif rest or size < 2:
        raise config.invalid("n_group", f"such that {experts} experts form equal groups of 2 or more")
    elif used * size < picked:
        raise config.invalid("topk_group", f"enough groups to hold {picked} experts")
    net.keys |= {"expert_group_count": count, "expert_group_used_count": used}


def dense_first(count: Callable[[Settings], int], dense: Part, mixture: Part) -> Part:
    """So many dense layers, and experts in the rest."""
    leading = Keys({"leading_dense_block_count": count})
    return ByLayer(lambda net, index: index < count(net.config), {True: [dense, leading], False: [mixture]})


SHARED_COUNT = integer("n_shared_experts", most=limits.EXPERTS)
# DeepSeek V3's, which many have taken over: shared experts beside routed ones that are picked by a biased sigmoid.
SIGMOID_MIXTURE = dense_first(
    integer("first_k_dense_replace", least=0, most=limits.LAYERS),
    FeedForward(),
    Mixture(
        [
            Fixed(scoring_func="sigmoid", topk_method="noaux_tc", moe_layer_freq=1, swiglu_limit=None),
            Router(),
            choice_bias(("gate.e_score_correction_bias", "e_score_correction_bias")),
            Experts(),
            SharedExperts(lambda config: SHARED_COUNT(config) * EXPERT_WIDTH(config), states_width=False),
            Keys({"expert_shared_count": SHARED_COUNT}),
            expert_groups,
            Keys(
                {
                    "expert_gating_func": SIGMOID_GATING,
                    "expert_weights_scale": number("routed_scaling_factor"),
                    "expert_weights_norm": flag("norm_topk_prob"),
                }
            ),
        ]
    ),
)
# Qwen's configs can ask for dense layers among these, and for weights that are not normalized.
ALL_LAYERS_ROUTE = Fixed(norm_topk_prob=True, decoder_sparse_step=1, mlp_only_layers=[])
