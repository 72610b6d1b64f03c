"""The parts that most layers are made of. Each yields GGUF names, without `blk.N.`, and their weights."""

from collections.abc import Mapping
from dataclasses import dataclass

from gguf_tools import limits
from gguf_tools.architectures.rope import paired_halves
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.gguf_file import Metadata
from gguf_tools.storage import Settings
from gguf_tools.weights import Selection, Weight

PROJECTIONS = {"gate": "gate_proj", "up": "up_proj", "down": "down_proj"}
NUMBERED_PROJECTIONS = {"gate": "w1", "up": "w3", "down": "w2"}
MLX_STACKS = "switch_mlp", "experts.switch_glu", "experts"
SIGMOID_GATING = 2  # llama.cpp's number for it


@dataclass(frozen=True)
class Heads:
    count: int
    kv_count: int
    size: int

    @classmethod
    def read(cls, config: Settings) -> "Heads":
        count = config.integer("num_attention_heads", most=4096)
        size = config.integer("head_dim", config.integer("hidden_size") // count, most=4096)
        kv_count = config.integer("num_key_value_heads", count)
        if count % kv_count:
            raise config.invalid("num_key_value_heads", f"a divisor of num_attention_heads ({count})")
        return cls(count, kv_count, size)

    @classmethod
    def read_dividing(cls, config: Settings) -> "Heads":
        """For the architectures in which llama.cpp knows no other head size than the width over the count."""
        heads = cls.read(config)
        if heads.width != config.integer("hidden_size"):
            raise config.unsupported("head_dim", "llama.cpp needs this model's heads to add up to hidden_size")
        return heads

    @property
    def width(self) -> int:
        return self.count * self.size

    @property
    def kv_width(self) -> int:
        return self.kv_count * self.size

    @property
    def metadata(self) -> Metadata:
        return {
            "attention.head_count": self.count,
            "attention.head_count_kv": self.kv_count,
            "attention.key_length": self.size,
            "attention.value_length": self.size,
        }


@dataclass(frozen=True)
class Experts:
    count: int
    used: int
    width: int

    @classmethod
    def read(cls, config: Settings, width_key: str, used_key: str = "num_experts_per_tok") -> "Experts":
        count = config.integer(
            config.spelling("num_experts", "num_local_experts", "n_routed_experts"), most=limits.EXPERTS
        )
        return cls(count, config.integer(used_key, most=count), config.integer(width_key))

    @property
    def metadata(self) -> Metadata:
        return {"expert_count": self.count, "expert_used_count": self.used, "expert_feed_forward_length": self.width}

    def groups(self, config: Settings) -> Metadata:
        """For a router that first picks groups of experts."""
        count = config.integer("n_group", 1)
        used = config.integer("topk_group", count, most=count)
        size, rest = divmod(self.count, count)
        if used == count:  # which llama.cpp takes only as one group
            count = used = 1
        elif rest or size < 2:
            raise config.invalid("n_group", f"such that {self.count} experts form equal groups of 2 or more")
        elif used * size < self.used:
            raise config.invalid("topk_group", f"enough groups to hold {self.used} experts")
        return {"expert_group_count": count, "expert_group_used_count": used}


def norms(scope: Scope, width: int, **names: str) -> Slots:
    """Each keyword is a slot, and its value the stored module."""
    for slot, name in names.items():
        yield f"{slot}.weight", scope.take(f"{name}.weight", width)


def linear(
    scope: Scope, name: str, slot: str, rows: int, columns: int, *, bias: bool = False, order: Selection | None = None
) -> Slots:
    """A projection and its bias, with their rows in `order`."""
    for part, shape in {"weight": (rows, columns), **({"bias": (rows,)} if bias else {})}.items():
        weight = scope.take(f"{name}.{part}", *shape)
        yield f"{slot}.{part}", weight if order is None else weight.rows(order)


def attention(
    scope: Scope, width: int, heads: Heads, *, bias: bool = False, output_bias: bool = False, pair_halves: bool = False
) -> Slots:
    """`pair_halves` is for the architectures in which llama.cpp rotates neighbouring rows."""
    for letter, count in ("q", heads.count), ("k", heads.kv_count):
        order = paired_halves(count, heads.size) if pair_halves else None
        yield from linear(scope, f"{letter}_proj", f"attn_{letter}", count * heads.size, width, bias=bias, order=order)
    yield from linear(scope, "v_proj", "attn_v", heads.kv_width, width, bias=bias)
    yield from linear(scope, "o_proj", "attn_output", width, heads.width, bias=output_bias)


def feed_forward(
    scope: Scope,
    width: int,
    inner: int,
    *,
    bias: bool = False,
    suffix: str = "",
    names: Mapping[str, str] = PROJECTIONS,
) -> Slots:
    for role, name in names.items():
        yield from linear(scope, name, f"ffn_{role}{suffix}", *_shape(role, width, inner), bias=bias)


def routed_experts(moe: Scope, width: int, experts: Experts, names: Mapping[str, str] = PROJECTIONS) -> Slots:
    """Experts that are stored one by one, fused as transformers 5 holds them, or in a stack for each projection."""
    scope = moe.scope("experts")
    if not scope.has("down_proj"):
        stacked = PROJECTIONS if "gate" in names else {"up": "fc1", "down": "fc2"}
        stacks = moe.locate(f"{stacked['down']}.weight", *MLX_STACKS)
        for role, name in names.items():
            shape = experts.count, *_shape(role, width, experts.width)
            if stacks.has(f"{stacked['down']}.weight"):
                yield f"ffn_{role}_exps.weight", stacks.take(f"{stacked[role]}.weight", *shape)
            else:
                yield f"ffn_{role}_exps.weight", scope.take_each(f"{name}.weight", *shape)
        return
    if "gate" in names:
        gate, up = scope.take("gate_up_proj", experts.count, 2 * experts.width, width).split(
            experts.width, experts.width
        )
        yield "ffn_gate_exps.weight", gate
    else:
        up = scope.take("up_proj", experts.count, experts.width, width)
    yield "ffn_up_exps.weight", up
    yield "ffn_down_exps.weight", scope.take("down_proj", experts.count, width, experts.width)


def numbered_mixture(moe: Scope, width: int, experts: Experts) -> Slots:
    """A router and experts in Mixtral's names, or in those that transformers 5 gives them."""
    yield from linear(moe, "gate", "ffn_gate_inp", experts.count, width)
    names = PROJECTIONS if moe.has("experts.0.gate_proj.weight") else NUMBERED_PROJECTIONS
    yield from routed_experts(moe, width, experts, names)


def convolution(scope: Scope, channels: int, kernel: int) -> Weight:
    """Of each channel alone. MLX stores the last two axes the other way round."""
    shape = (kernel, 1) if is_from_mlx(scope) else (1, kernel)
    return scope.take("conv1d.weight", channels, *shape).reshape(channels, kernel)


def is_from_mlx(mixer: Scope) -> bool:
    stored = mixer.peek("conv1d.weight")
    return stored is not None and stored.shape[-1] == 1


def full_width_norms(scope: Scope, heads: Heads) -> Slots:
    """Query and key norms that span all heads."""
    yield from norms(scope, heads.width, attn_q_norm="q_norm")
    yield from norms(scope, heads.kv_width, attn_k_norm="k_norm")


def untied(ends: dict[str, Weight]) -> dict[str, Weight]:
    """For the architectures in which llama.cpp cannot use the embedding as the head."""
    return ends | {"output.weight": ends.get("output.weight", ends["token_embd.weight"])}


def _shape(role: str, width: int, inner: int) -> tuple[int, int]:
    return (width, inner) if role == "down" else (inner, width)
