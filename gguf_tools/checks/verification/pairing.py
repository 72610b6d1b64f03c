"""Says what each tensor of a file stands for, however its converter joined, tied and scaled them."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from gguf_tools.checks.verification.reference import WEIGHTED
from gguf_tools.checks.verification.values import Values
from gguf_tools.findings import Fault
from gguf_tools.ggml import TensorType
from gguf_tools.gguf_file import Header
from gguf_tools.gguf_file.side_tensors import SIDES
from gguf_tools.planning.type_keys import read_history
from gguf_tools.storage import Reader
from gguf_tools.weights import Weight, concatenate, constant, matrix_count, stack

Weights = dict[str, Weight]

Joins = Mapping[str, tuple[str, ...]]
JOINED = {"attn_qkv": ("attn_q", "attn_k", "attn_v"), "ffn_gate_up_exps": ("ffn_gate_exps", "ffn_up_exps")}
CALIBRATIONS = {suffix: field for suffix, field in SIDES.items() if suffix != "scale"}


class Pair(NamedTuple):
    name: str
    expected: Weight
    found: Weight
    earlier: tuple[TensorType, ...] = ()  # that the file says it was rounded to on the way
    is_weighted: bool = False  # by an importance matrix


def pair_up(source: Weights, file: Weights, joins: Joins, reader: Reader) -> Iterator[Pair | Fault]:
    source, file = _scaled(source, reader), _scaled(file, reader)
    for one, other in (source, file), (file, source):
        _join_like(one, other, joins)
        if "output.weight" in other and "token_embd.weight" in one:  # llama.cpp ties a head that is absent
            one.setdefault("output.weight", one["token_embd.weight"])

    for name, found in file.items():
        expected = source.get(name) or _calibration(name, source, found, reader)
        if expected is None:
            yield Fault(name, "surplus tensor", "the source has nothing that belongs there")
        elif _sides(expected) != _sides(found):
            yield Fault(name, "wrong shape", f"is {list(found.shape)}, and should be {list(expected.shape)}")
        else:
            yield Pair(name, expected, found)
    for name in source:
        if name not in file and name.rpartition(".")[2] not in CALIBRATIONS:
            yield Fault(name, "missing tensor", f"the source has it, as {source[name].name}")


def with_history(pairs: list[Pair], header: Header) -> list[Pair]:
    history = {kind: set(names) for kind, names in read_history(header.metadata).items()}
    return [
        pair._replace(
            earlier=tuple(kind for kind in history if pair.name in history[kind]),
            is_weighted=WEIGHTED in header.metadata,
        )
        for pair in pairs
    ]


def _scaled(weights: Mapping[str, Weight], reader: Reader) -> Weights:
    """With each `X.scale` multiplied into `X.weight`, once, be it a global scale or a parameter of the model."""
    scaled = dict(weights)
    for name, side in weights.items():
        target = name.removesuffix("scale") + "weight"
        if name.endswith(".scale") and (weight := weights.get(target)) and side.size in (1, matrix_count(weight.shape)):
            scales = Values(scaled.pop(name), reader).read(0, side.size).tolist()
            parts = zip(weight.unstack(), scales, strict=True) if side.size > 1 else None
            scaled[target] = stack(part.times(scale) for part, scale in parts) if parts else weight.times(scales[0])
    return scaled


def _join_like(weights: Weights, other: Weights, joins: Joins) -> None:
    """Joins the tensors that the other side has as one."""
    for name in other.keys() - weights.keys():
        stem, _, suffix = name.rpartition(".")
        layer, _, slot = stem.rpartition(".")
        parts = [f"{layer}.{part}.{suffix}" for part in joins.get(slot, ())]
        if parts and suffix not in CALIBRATIONS and all(part in weights for part in parts):
            shapes = {(weights[part].shape[:-2], weights[part].shape[1:][-1:]) for part in parts}
            if len(shapes) == 1:
                weights[name] = concatenate([weights.pop(part) for part in parts])


def _calibration(name: str, source: Weights, found: Weight, reader: Reader) -> Weight | None:
    """An input scale or a cache's scale. Where the source gives none, any finite value will do."""
    stem, _, suffix = name.rpartition(".")
    weight = source.get(f"{stem}.weight")
    if suffix not in CALIBRATIONS or weight is None or found.size not in (1, matrix_count(weight.shape)):
        return None
    parts = weight.unstack() if found.size > 1 else [weight]
    stated = [getattr(part.pieces[0].matrix, CALIBRATIONS[suffix]) for part in parts]
    written = np.nan_to_num(Values(found, reader).read(0, found.size))
    return constant(name, [value or default for value, default in zip(stated, written, strict=True)])


def _sides(weight: Weight) -> list[int]:
    return [side for side in weight.shape if side > 1]
