"""The outtypes below 8 bits. Each gives some slots other types: the same ones as llama-quantize does under its name."""

import re
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gguf_tools import ggml
from gguf_tools.model import Model, layer_of
from gguf_tools.output_types import MIXES
from gguf_tools.planning.types import float_type, must_be_f32

EMBEDDINGS = ("token_embd.weight", "per_layer_token_embd.weight")
HEAD = "output.weight"
# Small or delicate, so they stay floats.
LEFT_ALONE = re.compile(r"per_layer_model_proj|altup|laurel|attn_rel_b|time_mix_(?!key|value|receptance|gate|output)")
ROLE = re.compile(
    r"(?P<value>attn_(v|qkv|qkv_gate|kv_b)\.)|(?P<key>attn_k\.)|(?P<query>attn_q\.)|(?P<output>attn_output\.)"
    r"|(?P<up>ffn_up)|(?P<gate>ffn_gate)|(?P<down>ffn_down)"
)


class Place(NamedTuple):
    """A tensor's, among those of its role; and the model's facts that the rules ask for."""

    rank: int
    total: int
    group: int  # of query heads that share their keys and values
    experts: int
    is_70b: bool
    is_falcon: bool
    is_guided: bool  # by an importance matrix

    def in_first(self, parts: int) -> bool:
        return self.rank < self.total // parts

    @property
    def is_inner(self) -> bool:
        return self.total // 8 <= self.rank < 7 * self.total // 8

    @property
    def is_sensitive(self) -> bool:
        """The first and the last eighth, and every third between them."""
        return not self.is_inner or (self.rank - self.total // 8) % 3 == 2


class Rule(NamedTuple):
    outtypes: str
    type: str
    holds: Callable[[Place], bool] = lambda _: True


SMALLEST = "iq1_s iq1_m iq2_xxs iq2_xs"
SMALL = "iq2_s iq2_m"
LARGER = " ".join(outtype for outtype in MIXES if outtype not in f"{SMALLEST} {SMALL}".split())
K_QUANTS = "q3_k_s q3_k_m q4_k_s q4_k_m"  # of 3 and 4 bits, but for the large one

# For each role, the first rule that holds decides. With 8 experts, as in Mixtral, the attention is small beside them;
# so are the values where many heads share them.
RULES = {
    "head": [Rule(f"{SMALLEST} {SMALL} iq3_xxs", "Q5_K"), Rule(LARGER, "Q6_K")],
    "embedding": [Rule(SMALLEST, "Q2_K"), Rule(f"{SMALL} iq3_xxs", "IQ3_S"), Rule("tq1_0 tq2_0 q2_0", "Q4_K")],
    "value": [
        Rule(LARGER, "Q8_0", lambda at: at.experts == 8),
        Rule(f"{SMALLEST} {SMALL}", "Q4_K", lambda at: at.group >= 4 or at.experts >= 4),
        Rule(SMALLEST, "Q2_K"),
        Rule(SMALL, "IQ3_S"),
        Rule("q4_k_m q5_k_m", "Q6_K", lambda at: at.is_sensitive),
        Rule(f"{K_QUANTS} q2_k iq3_m", "Q5_K", lambda at: at.is_70b),
        Rule("q2_k_s iq3_xxs iq3_xs iq3_s", "Q5_K", lambda at: at.is_70b and at.group >= 4),
        Rule("q2_k q2_k_s iq3_xxs iq3_xs iq3_s", "Q4_K", lambda at: at.group >= 4),
        Rule("iq4_nl iq4_xs", "Q5_K", lambda at: at.group >= 4),
        Rule("q2_k", "Q3_K"),
        Rule("iq3_xxs", "IQ3_S", lambda at: not at.is_guided),
        Rule("q3_k_m", "Q5_K", lambda at: at.rank < 2),
        Rule("q4_k_s", "Q5_K", lambda at: at.rank < 4),
        Rule("q3_k_m iq3_m", "Q4_K"),
        Rule("q3_k_l", "Q5_K"),
    ],
    "key": [
        Rule(LARGER, "Q8_0", lambda at: at.experts == 8),
        Rule(f"{SMALLEST} {SMALL}", "Q4_K", lambda at: at.experts == 8),
        Rule("iq3_xs", "IQ3_XXS"),
        Rule("iq3_xxs", "IQ2_S"),
    ],
    "query": [Rule("iq3_xs", "IQ3_XXS"), Rule("iq3_xxs", "IQ2_S")],
    "output": [
        Rule(
            f"{SMALLEST} {SMALL} {K_QUANTS} q2_k iq3_xxs iq3_xs iq3_s iq3_m iq4_nl iq4_xs",
            "Q5_K",
            lambda at: at.experts == 8,
        ),
        Rule("iq1_s iq1_m", "IQ2_XXS"),
        Rule(SMALL, "IQ3_S"),
        Rule("q3_k_l", "Q4_K", lambda at: at.is_falcon),
        Rule("q3_k_l", "Q5_K", lambda at: at.experts != 8),
        Rule("q3_k_m iq3_m", "Q4_K", lambda at: not at.is_falcon),
        Rule("iq3_xxs", "IQ3_S", lambda at: not at.is_falcon),
        Rule("q2_k", "Q3_K", lambda at: not at.is_falcon),
    ],
    "up": [Rule("iq3_xs", "IQ3_XXS", lambda at: at.is_inner)],
    "gate": [Rule("iq3_xs", "IQ3_XXS", lambda at: at.is_inner)],
    "down": [
        Rule(SMALLEST, "Q2_K", lambda at: at.in_first(8)),
        Rule(SMALL, "IQ3_S", lambda at: at.in_first(8)),
        Rule("q2_k", "Q3_K"),
        Rule("q2_k_s iq3_m", "Q4_K", lambda at: at.in_first(8)),
        Rule("iq3_m", "Q4_K", lambda at: at.experts == 8 and at.is_sensitive),
        Rule("iq3_xxs", "Q4_K", lambda at: not at.is_guided and at.in_first(8)),
        Rule("iq3_xxs", "Q3_K", lambda at: not at.is_guided),
        Rule("q3_k_m", "Q5_K", lambda at: at.in_first(16)),
        Rule("q3_k_m", "Q4_K", lambda at: not at.is_falcon or at.is_sensitive),
        Rule("q3_k_l", "Q4_K", lambda at: at.is_falcon),
        Rule("q3_k_l", "Q5_K"),
        Rule("q4_k_m", "Q5_K", lambda at: at.is_falcon and at.is_sensitive and not at.in_first(16)),
        Rule("q4_k_m q5_k_m", "Q6_K", lambda at: at.is_sensitive),
        Rule("q4_k_s", "Q5_K", lambda at: not at.is_falcon and at.in_first(8)),
        Rule("iq4_nl iq4_xs", "Q5_K", lambda at: not at.is_guided and at.in_first(8)),
        Rule("q4_0", "Q4_1", lambda at: at.is_guided and at.in_first(8)),
        Rule("q5_0", "Q5_1", lambda at: at.is_guided and at.in_first(8)),
    ],
}


def mix_types(model: Model, outtype: str, has_imatrix: bool) -> dict[str, ggml.TensorType]:
    """For every slot that may be quantized, whatever its width."""
    names = [name for name, weight in model.slots.items() if not must_be_f32(name, weight)]
    kinds = dict.fromkeys(names, MIXES[outtype])
    if outtype == "mxfp4_moe":
        kinds |= {name: "Q8_0" for name in names if "exps." not in name}
    elif outtype != "nvfp4":
        kinds |= _exceptions(model, names, outtype, has_imatrix)
    return {
        name: float_type(model.slots[name]) if LEFT_ALONE.search(name) else ggml.TYPES[kind]
        for name, kind in kinds.items()
    }


def role_of(name: str, model: Model) -> str | None:
    """An embedding is the head too, where there is no other."""
    if name in (HEAD, *EMBEDDINGS):
        return "embedding" if name != HEAD and HEAD in model.slots else "head"
    return found.lastgroup if (found := ROLE.search(name)) else None


def _exceptions(model: Model, names: list[str], outtype: str, has_imatrix: bool) -> dict[str, str]:
    by_role: dict[str | None, list[str]] = defaultdict(list)
    for name in sorted(names, key=lambda name: (layer_of(name), name)):
        by_role[role_of(name, model)].append(name)
    layers, experts, is_falcon = model.count("block_count"), model.count("expert_count"), model.traits.has_own_mixes
    facts = _group(model), experts, model.traits.is_70b(model), is_falcon, has_imatrix
    kinds = {}
    for role, rules in RULES.items():
        # The smallest mixes count tensors even where a layer has several, for its shared experts.
        counts_layers = role != "value" and experts > 1 and outtype in LARGER.split()
        for index, name in enumerate(by_role[role]):
            total = len(by_role[role]) if role == "value" else layers
            place = Place(layer_of(name) if counts_layers else index, total, *facts)
            if rule := next((rule for rule in rules if outtype in rule.outtypes.split() and rule.holds(place)), None):
                kinds[name] = rule.type
    usual = ggml.TYPES[MIXES[outtype]]
    wide_heads = (name for name in by_role["head"] if is_falcon or not usual.fits(model.slots[name].shape[-1]))
    return kinds | dict.fromkeys(wide_heads, "Q8_0")


def _group(model: Model) -> int:
    """In the first layer; 0 if that has no attention."""

    def heads(key: str) -> int | None:
        counts = np.ravel(model.value(f"attention.{key}"))
        return int(counts[0]) if counts.size and counts.dtype.kind in "iu" else None

    queries, keys = heads("head_count") or 0, heads("head_count_kv")
    return 1 if keys is None else keys and queries // keys
