"""Steps that towers of any kind are made of."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import TypeAlias, TypeVar

from gguf_tools.architectures.encoder import Sense, Step
from gguf_tools.architectures.parts.part import linear, norm
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.weights import Selection, concatenate

T = TypeVar("T")
Trait: TypeAlias = T | Callable[[Sense], T]  # the same in all of a family's towers, or read from the config
BlockStep = Callable[[Sense, Scope], Slots]  # gives one block's tensors, without `v.blk.N.`

# ggml's GELU is the approximation by tanh. Without either key, libmtmd takes quick GELU.
GELU = "gelu", "gelu_pytorch_tanh", "gelu_new"
ACTIVATION_KEYS = {**dict.fromkeys(GELU, "use_gelu"), "silu": "use_silu", "swish": "use_silu", "quick_gelu": None}


def settled(trait: Trait[T], sense: Sense) -> T:
    return trait(sense) if callable(trait) else trait


def fixed(**allowed: object) -> Step:
    """Values of the tower's config that libmtmd takes for granted. A tuple gives several."""

    def step(sense: Sense) -> None:
        for key, values in allowed.items():
            sense.config.expect(key, *(values if isinstance(values, tuple) else [values]))

    return step


def if_stored(witness: str, steps: Sequence[Step], otherwise: Sequence[Step]) -> Step:
    """For a tower with two sets of names. `witness` is a module that only the first has."""

    def step(sense: Sense) -> Slots:
        for chosen in steps if sense.body.scope(witness).holds_any() else otherwise:
            yield from chosen(sense) or ()

    return step


def has_bias(sense: Sense) -> bool:
    return sense.config.flag("attention_bias")


def activation(sense: Sense) -> None:
    sense.config.expect("hidden_act", *ACTIVATION_KEYS)
    if key := ACTIVATION_KEYS[sense.config.text("hidden_act")]:
        sense.flags[key] = True


def fixed_rope(base: int) -> Step:
    def step(sense: Sense) -> None:
        for settings in sense.config, sense.config.section("rope_parameters"):
            settings.expect("rope_theta", base)
            settings.expect("rope_type", "default", "axial")
        sense.config.expect("head_dim", sense.width // sense.heads)
        if sense.width // sense.heads % 4:
            raise sense.config.invalid("num_attention_heads", "such that a head's size is a multiple of 4")

    return step


def query_and_key_norms(attention: Scope, width: int) -> Slots:
    for name in "q_norm", "k_norm":
        yield from norm(attention, name, f"attn_{name}", width, bias=False)


def perceptron(scope: Scope, names: Mapping[str, str], *widths: int, bias: bool = True) -> Slots:
    """Projections from each width to the next. `names` has their slots, and the stored modules."""
    for (slot, name), columns, rows in zip(names.items(), widths, widths[1:], strict=False):
        yield from linear(scope, name, slot, rows, columns, bias=bias)


@dataclass(frozen=True)
class Norms:
    """Of the tower's width: in a block, or as a step of their own."""

    names: Mapping[str, str]  # each slot's stored module
    bias: Trait[bool] = True

    def __call__(self, sense: Sense, block: Scope | None = None) -> Slots:
        for slot, name in self.names.items():
            yield from norm(block or sense.body, name, slot, sense.width, bias=settled(self.bias, sense))


@dataclass(frozen=True)
class Blocks:
    place: str
    steps: Sequence[BlockStep]

    def __call__(self, sense: Sense) -> Slots:
        for index in range(sense.depth):
            block = sense.body.scope(f"{self.place}.{index}")
            for step in self.steps:
                yield from ((f"{sense.kind[0]}.blk.{index}.{name}", weight) for name, weight in step(sense, block))


@dataclass(frozen=True)
class Attention:
    projections: str | tuple[str, str, str]  # of queries, keys and values: one that is fused, or each
    output: str
    bias: Trait[bool] = True
    output_bias: Trait[bool] = True
    stays_fused: bool = False
    order: Callable[[int, int], Selection] | None = None  # of the queries' and keys' rows, by heads and their size

    def __call__(self, sense: Sense, block: Scope) -> Slots:
        width, heads, bias = sense.width, sense.heads, settled(self.bias, sense)
        straight = range(width)
        turned = self.order(heads, width // heads) if self.order else straight
        orders = {"attn_q": turned, "attn_k": turned, "attn_v": straight}
        if not isinstance(self.projections, str):
            for name, (slot, order) in zip(self.projections, orders.items(), strict=True):
                yield from linear(block, name, slot, width, width, bias=bias, order=order)
        else:
            for name, fused in linear(block, self.projections, "attn_qkv", 3 * width, width, bias=bias):
                parts = [
                    part.rows(order) for part, order in zip(fused.split(*[width] * 3), orders.values(), strict=True)
                ]
                if self.stays_fused:
                    yield name, concatenate(parts)
                else:
                    yield from zip((name.replace("attn_qkv", slot) for slot in orders), parts, strict=True)
        yield from linear(block, self.output, "attn_out", width, width, bias=settled(self.output_bias, sense))


@dataclass(frozen=True)
class FeedForward:
    up: str
    down: str
    gate: str = ""
    bias: Trait[bool] = True
    inner_width: Trait[int] = attrgetter("inner_width")

    def __call__(self, sense: Sense, block: Scope) -> Slots:
        inner, bias = settled(self.inner_width, sense), settled(self.bias, sense)
        if self.gate:
            yield from linear(block, self.gate, "ffn_gate", inner, sense.width, bias=bias)
        yield from perceptron(
            block, {"ffn_up": self.up, "ffn_down": self.down}, sense.width, inner, sense.width, bias=bias
        )


@dataclass(frozen=True)
class BranchScales:
    """A learned factor for each value that attention and the feed-forward add."""

    attention: str
    feed_forward: str

    def __call__(self, sense: Sense, block: Scope) -> Slots:
        yield "ls1.weight", block.take(self.attention, sense.width)
        yield "ls2.weight", block.take(self.feed_forward, sense.width)


def no_square_feed_forward(sense: Sense) -> None:
    """libmtmd takes that shape for the sign of an old file, in which the two projections had each other's names."""
    if sense.inner_width == sense.width:
        raise sense.config.unsupported("intermediate_size", "llama.cpp misreads this tower if that equals its width")
