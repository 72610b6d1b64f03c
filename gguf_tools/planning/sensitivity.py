"""How much KL divergence each tensor's error causes, as far as that can be told without running the model.

The numbers are for a relative squared error of 1 in all of a slot's layers together. They are rounded from the Fisher
information of SmolLM2 and GPT-2, which `scripts/sensitivity.py` prints. Only their proportions count. They do not grow
with a tensor's size, which is why small tensors get many bits and stacks of experts few.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import median_low
from typing import NamedTuple

import numpy as np

from gguf_tools.model import Model, layer_of, slot_of
from gguf_tools.planning.mixes import EMBEDDINGS, HEAD
from gguf_tools.storage import Reader


class Prior(NamedTuple):
    slots: str
    total: float
    first: float = 1  # factors for the first layer,
    last: float = 1  # for the last,
    middle: float = 1  # and for the middle, from which the factor falls to 1 towards both ends


PRIORS = (  # the first that matches counts
    Prior(r"attn_[qk](_[ab])?$", 0.75, first=0.5, middle=2.5),
    Prior(r"attn_v(_b)?$", 3.5, middle=1.5),
    Prior(r"attn_qkv|attn_kv|ssm_in", 4.5, middle=2),
    Prior(r"attn_output|ssm_out", 1.3, first=3),
    Prior(r"ffn_gate_up", 5.5, first=1.5, last=3),
    Prior(r"ffn_gate", 2.4, first=1.5, last=2.5),
    Prior(r"ffn_up", 3.2, first=1.5, last=3),
    Prior(r"ffn_down", 3.2, first=2, last=3),
    Prior(r"", 3),
)
OF_HEAD, OF_EMBEDDING, OF_OTHERS = 9.0, 0.7, 3.0
NEIGHBOURS = 4  # layers on each side


def sensitivities(model: Model, names: Sequence[str], loudness: Mapping[str, float]) -> dict[str, float]:
    """`loudness` is the mean square of a tensor's inputs, where an importance matrix tells it."""
    layers = max(1, model.count("block_count"), *(layer_of(name) + 1 for name in names))
    found = {name: _in_layer(name, layers, model) if layer_of(name) >= 0 else _outside(name, model) for name in names}
    return found | {name: found[name] * factor for name, factor in _spikes(loudness).items()}


def _in_layer(name: str, layers: int, model: Model) -> float:
    slot, layer = slot_of(name), layer_of(name)
    if slot.startswith("ffn_up") and name.replace("ffn_up", "ffn_gate") not in model.slots:
        slot = "ffn_gate_up"  # it does the work of both
    prior = next(prior for prior in PRIORS if re.match(prior.slots, slot))
    hump = 1 + (prior.middle - 1) * (1 - abs(2 * (layer + 0.5) / layers - 1))
    return prior.total / layers * hump * (prior.first if layer == 0 else prior.last if layer == layers - 1 else 1)


def _outside(name: str, model: Model) -> float:
    is_head = name == HEAD or (name == EMBEDDINGS[0] and HEAD not in model.slots and not model.traits.only_embeds)
    as_input = OF_EMBEDDING if name in EMBEDDINGS and not model.traits.only_embeds else OF_OTHERS * (name != HEAD)
    return as_input + (OF_HEAD * _peakedness(model) if is_head else 0)


def _peakedness(model: Model) -> float:
    """1 if the last norm's gains are alike. A few large ones mark columns whose errors drown the logits."""
    if (norm := model.slots.get("output_norm.weight")) is None:
        return 1
    with Reader() as reader:
        squares = np.square(norm.load(reader), dtype=np.float64)
    return float(np.square(squares).mean() / squares.mean() ** 2) if squares.any() else 1


def _spikes(loudness: Mapping[str, float]) -> dict[str, float]:
    """A layer whose inputs are far louder than its neighbours' makes the huge activations that all later ones need."""
    by_slot: dict[str, list[str]] = defaultdict(list)
    for name in sorted(loudness, key=layer_of):
        by_slot[slot_of(name)].append(name)
    factors = {}
    for names in by_slot.values():
        for index, name in enumerate(names):
            usual = median_low(loudness[each] for each in names[max(0, index - NEIGHBOURS) : index + NEIGHBOURS + 1])
            factors[name] = max(1, loudness[name] / usual) ** 0.5 if usual else 1
    return factors
