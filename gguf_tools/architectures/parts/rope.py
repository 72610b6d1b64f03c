"""Rotary position embeddings, from the config spellings of transformers 4 and 5."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gguf_tools.architectures.parts.attention import Heads
from gguf_tools.architectures.parts.part import Fact, Network, Part, settle
from gguf_tools.gguf_file import Metadata
from gguf_tools.storage import Array, Settings
from gguf_tools.weights import Weight, constant

COMMON_KEYS = {"rope_type", "type", "rope_theta", "partial_rotary_factor", "original_max_position_embeddings"}
LARGEST_FACTOR = 1e30
LARGEST_MSCALE = 100


@dataclass
class Rope:
    """`metadata` goes under the architecture's name. Settings in `parameters` are the config's own."""

    parameters: Settings
    config: Settings
    base: float
    width: int  # the rotated part of a head
    metadata: Metadata = field(default_factory=dict)
    slots: dict[str, Weight] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @property
    def frequencies(self) -> Array:
        return np.asarray(self.base ** -(np.arange(0, self.width, 2) / self.width))

    @property
    def original_context(self) -> int:
        key = "original_max_position_embeddings"
        # transformers prefers the one at the top of the config.
        source = self.config if key in self.config else self.parameters
        return source.integer(key, self.context, most=1 << 31)

    @property
    def context(self) -> int:
        return self.config.integer("max_position_embeddings", most=1 << 31)

    def add_to(self, net: Network) -> None:
        net.keys |= self.metadata
        net.slots |= self.slots
        net.source.ledger.warnings += self.warnings


@dataclass(frozen=True)
class Scaling:
    apply: Callable[[Rope], None]
    keys: Collection[str]  # that it reads


def rope_parameters(config: Settings) -> Settings:
    """Where both are given, transformers takes rope_scaling: model cards tell people to add it."""
    return config.section("rope_scaling") or config.section("rope_parameters")


def read_rope(
    config: Settings,
    head_size: int,
    scalings: Mapping[str, Scaling],
    *,
    parameters: Settings,
    partial: bool = False,
    also: Collection[str] = (),
) -> Rope:
    places = parameters, config.section("rope_parameters"), config

    def holder(key: str) -> Settings:
        return next((place for place in places if key in place), config)

    share = holder("partial_rotary_factor")
    if not partial:
        share.expect("partial_rotary_factor", 1)
    width = int(head_size * share.number("partial_rotary_factor", 1.0))
    if width % 2 or not 0 < width <= head_size:
        raise share.invalid("partial_rotary_factor", f"such that an even part of a head's {head_size} values rotates")
    base = holder("rope_theta").number("rope_theta")
    if base <= 1:
        raise holder("rope_theta").invalid("rope_theta", "above 1")
    rope = Rope(parameters, config, base, width, {"rope.freq_base": base, "rope.dimension_count": width})

    type_key = parameters.spelling("rope_type", "type")
    # Dynamic scaling sets in only beyond max_position_embeddings, which is the file's context length.
    scalings = {"default": UNSCALED, "dynamic": UNSCALED, **scalings}
    scaling = scalings.get(parameters.text(type_key, "default"))
    if scaling is None:
        raise parameters.unsupported(type_key, f"llama.cpp runs this architecture only with {', '.join(scalings)}")
    for key in parameters:
        if key not in COMMON_KEYS and key not in scaling.keys and key not in also:
            way_out = f"If it changes nothing, pass --set {parameters.path}{key}=null."
            raise parameters.unsupported(key, "its effect on this kind of rope is unknown", way_out)
    scaling.apply(rope)
    return rope


def _linear(rope: Rope) -> None:
    rope.metadata |= {"rope.scaling.type": "linear", "rope.scaling.factor": rope.parameters.number("factor")}


def _llama3(rope: Rope) -> None:
    factor, low, high = map(rope.parameters.number, ("factor", "low_freq_factor", "high_freq_factor"))
    turns = rope.original_context * rope.frequencies / (2 * math.pi)
    kept = np.clip((turns - low) / (high - low), 0, 1) if high > low else turns >= low
    rope.slots["rope_freqs.weight"] = constant("config.json", 1 / (kept + (1 - kept) / factor))


def _longrope(rope: Rope) -> None:
    parameters, original = rope.parameters, rope.original_context
    for length in "long", "short":
        factors = parameters.list_of(f"{length}_factor", float)
        if len(factors) != rope.width // 2 or not all(0 < factor < LARGEST_FACTOR for factor in factors):
            raise parameters.invalid(f"{length}_factor", f"a list of {rope.width // 2} numbers above zero")
        rope.slots[f"rope_factors_{length}.weight"] = constant("config.json", np.array(factors, np.float32))
    gain = math.sqrt(1 + math.log(max(yarn_factor(rope), 1), max(original, 2)))
    rope.metadata |= {
        "rope.scaling.type": "longrope",
        "rope.scaling.original_context_length": original,
        "rope.scaling.attn_factor": parameters.number("attention_factor", gain),
    }


def yarn_gain(factor: float, mscale: float = 1) -> float:
    return 0.1 * mscale * math.log(factor) + 1 if factor > 1 else 1.0


def yarn_factor(rope: Rope) -> float:
    return rope.parameters.number("factor", rope.context / rope.original_context)


def yarn_mscale(rope: Rope, key: str) -> float:
    """0 if it is absent."""
    mscale = rope.parameters.number(key, 0.0, positive=False)
    if not 0 <= mscale <= LARGEST_MSCALE:
        raise rope.parameters.invalid(key, f"from 0 to {LARGEST_MSCALE}")
    return mscale


def yarn_attention_factor(rope: Rope) -> float:
    """What transformers multiplies the rotated queries and keys by."""
    factor = yarn_factor(rope)
    mscale, all_dims = yarn_mscale(rope, "mscale"), yarn_mscale(rope, "mscale_all_dim")
    implied = yarn_gain(factor, mscale) / yarn_gain(factor, all_dims) if mscale and all_dims else yarn_gain(factor)
    return rope.parameters.number("attention_factor", implied)


class _Ramp(NamedTuple):
    beta_fast: float
    beta_slow: float
    truncate: bool

    def over(self, rope: Rope) -> Array:
        """For each frequency, how far it goes from unchanged (0) to divided by the factor (1)."""
        low, high = (
            rope.width * math.log(rope.original_context / (2 * math.pi * beta), rope.base) / 2
            for beta in (self.beta_fast, self.beta_slow)
        )
        if self.truncate:
            low, high = math.floor(low), math.ceil(high)
        low, high = max(low, 0), min(high, rope.width - 1)
        return np.asarray(np.clip((np.arange(rope.width // 2) - low) / (high - low or 0.001), 0, 1))


FIXED_RAMP = _Ramp(32.0, 1.0, True)  # llama.cpp's


def yarn(rope: Rope, *, has_frequency_slot: bool = False, tolerated: Collection[str] = ()) -> None:
    """`tolerated` keys are those that published models set and llama.cpp does not read. The user is warned of them."""
    parameters, factor, gain = rope.parameters, yarn_factor(rope), yarn_attention_factor(rope)
    parameters.expect("extrapolation_factor", 1)
    if (disputed := parameters.number("attn_factor", 1.0)) != 1:
        way_out = (
            f"For transformers' maths, pass --set {parameters.path}attn_factor=null; for vLLM's, also --set "
            f"{parameters.path}attention_factor={disputed * yarn_gain(factor):.8g}."
        )
        raise parameters.unsupported("attn_factor", "some runtimes apply it and others do not", way_out)
    if factor < 1:
        raise parameters.invalid("factor", "1 or more")
    wanted = _Ramp(
        parameters.number("beta_fast", FIXED_RAMP.beta_fast),
        parameters.number("beta_slow", FIXED_RAMP.beta_slow),
        parameters.flag("truncate", FIXED_RAMP.truncate),
    )
    ramp = wanted.over(rope)
    is_fixed = factor == 1 or np.array_equal(ramp, FIXED_RAMP.over(rope))

    if has_frequency_slot and not is_fixed:
        rope.slots["rope_freqs.weight"] = constant("config.json", 1 / (1 - ramp + ramp / factor))
    else:
        for key, value, fixed in zip(_Ramp._fields, wanted, FIXED_RAMP, strict=True):
            if is_fixed or value == fixed:
                continue
            if key not in tolerated:
                raise parameters.unsupported(key, "llama.cpp's YaRN has beta_fast 32 and beta_slow 1, and truncates")
            rope.metadata[f"rope.scaling.yarn_{key}"] = value
            rope.warnings.append(_unread(key, value))
        rope.metadata |= {
            "rope.scaling.type": "yarn",
            "rope.scaling.factor": factor,
            "rope.scaling.original_context_length": rope.original_context,
        }
        gain /= yarn_gain(factor)  # which llama.cpp applies by itself
    if not math.isclose(gain, 1):
        rope.metadata["rope.scaling.attn_factor"] = gain


def _unread(key: str, value: float) -> str:
    if key == "truncate":
        return (
            "The config asks for YaRN without truncation, which llama.cpp does not have. Some rotary frequencies "
            "differ from the source's, as in every GGUF of this model."
        )
    return (
        f"Run this model with --yarn-{key.replace('_', '-')} {value:g}. The file records that value, but llama.cpp "
        "does not read it for this architecture, and would rotate positions differently from the source."
    )


YARN_KEYS = {
    *("factor", "attention_factor", "beta_fast", "beta_slow", "mscale", "mscale_all_dim", "truncate"),
    *("extrapolation_factor", "attn_factor", "finetuned"),
}
UNSCALED = Scaling(lambda _: None, {"factor"})
LONGROPE = Scaling(_longrope, {"factor", "attention_factor", "long_factor", "short_factor"})

# What every architecture can run, and what those with a `rope_freqs` slot can.
BASIC_SCALINGS = {"linear": Scaling(_linear, {"factor"}), "yarn": Scaling(yarn, YARN_KEYS)}
FREQUENCY_SCALINGS = BASIC_SCALINGS | {
    "yarn": Scaling(lambda rope: yarn(rope, has_frequency_slot=True), YARN_KEYS),
    "llama3": Scaling(_llama3, {"factor", "low_freq_factor", "high_freq_factor"}),
}


@dataclass(frozen=True)
class Rotary(Part):
    scalings: Mapping[str, Scaling] = field(default_factory=BASIC_SCALINGS.copy)  # that the architecture can run
    partial: bool = False
    default: Mapping[str, Any] = field(default_factory=dict)  # the parameters of a config that has none
    also: Collection[str] = ()  # parameters that `then` deals with
    then: Callable[[Network, Rope], None] = lambda *_: None
    size: Fact[int] = lambda config: Heads.read(config).size

    def read(self, config: Settings) -> Rope:
        parameters = rope_parameters(config) or Settings(self.default, config.file, f"{config.path}rope_parameters.")
        size = settle(self.size, config)
        return read_rope(config, size, self.scalings, parameters=parameters, partial=self.partial, also=self.also)

    def state(self, net: Network) -> None:
        rope = self.read(net.config)
        rope.add_to(net)
        self.then(net, rope)
