"""A tiny random model of a family, which can be written with any of its matrices scaled.

Every matrix holds E2M1 values times a power of two, and every scale is a power of two. So F32, F8 and NVFP4 hold the
same numbers, and a scale that is applied once gives the very bits that a folded one gives.
"""

import zlib
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from gguf import TokenType

from gguf_tools import ggml
from gguf_tools.architectures import Family, map_model, source_shapes
from gguf_tools.gguf_file import Entry, Metadata, pack_header, padded
from gguf_tools.model import Model, slot_of
from gguf_tools.options import Reading
from gguf_tools.planning.types import must_be_f32
from gguf_tools.storage import Array, Folder, Reader, Settings
from gguf_tools.weights import Inventory, Weight, computed, matrix_count
from gguf_tools.weights.indices import I32, Indices

PROMPT = "hbgcfdea"  # a token for each letter
EPSILON = 0.5  # with a usual one, a norm after a projection would hide its scale
FAINT_NORMS = {"attn_norm": 2.0**-12, "ffn_norm": 2.0**-6}  # a gated block squares its factor
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6], np.float32)
E2M1_AS_E4M3 = np.array(
    [0, 0x30, 0x38, 0x3C, 0x40, 0x44, 0x48, 0x4C, 0x80, 0xB0, 0xB8, 0xBC, 0xC0, 0xC4, 0xC8, 0xCC], np.uint8
)
E4M3_ONE, E4M3_OCTAVE = 0x38, 8
MATRIX_EXPONENT, EMBEDDING_EXPONENT = -5, -1  # keep activations near 1
HEADER_STEP = 1 << 16  # a header is filled up to a multiple of this, so that side tensors do not move the data
FILLER = "gguf_tools.filler"


class Tensor(NamedTuple):
    entry: Entry
    data: Array


Tensors = dict[str, Tensor]


def tiny_model(family: Family) -> Model:
    config = Settings(family.tiny, "config.json")
    weights = {name: _random(name, shape) for name, shape in source_shapes(family, config).items()}
    return map_model(family, Inventory(dict(weights)), Folder("", "", {}), config, Reading())


def quietened(model: Model) -> Model:
    """With blocks so faint that a norm after them shows their scales, though llama.cpp fixes its epsilon."""
    norms = {name: weight for name, weight in model.slots.items() if slot_of(name) in FAINT_NORMS}
    faint = {name: weight.times(FAINT_NORMS[slot_of(name)]) for name, weight in norms.items()}
    return replace(model, slots=model.slots | faint)


class Specimen:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.metadata: Metadata = {
            "general.architecture": model.architecture,
            **{key: EPSILON if key.endswith("epsilon") else value for key, value in model.metadata.items()},
            **vocabulary(model.vocabulary_size),
        }
        self.slots: dict[str, list[str]] = {}  # the matrices that may be quantized, by slot
        self._codes: dict[str, Array] = {}
        self.tensors: Tensors = {}
        with Reader() as reader:
            for name, weight in model.slots.items():
                if isinstance(encoding := weight.encodings[0], Indices):
                    self.tensors[name] = _table(name, weight.shape, encoding.count or 1)
                elif must_be_f32(name, weight) or name in model.traits.allowed_types or model.only_drafts(name):
                    self.tensors[name] = floats(name, weight.load(reader))
                else:
                    self.slots.setdefault(slot_of(name), []).append(name)
                    self._codes[name] = _generator(name).integers(16, size=weight.shape, dtype=np.uint8)
                    self.tensors[name] = self.matrix(name, ggml.F32)

    def scales(self, name: str) -> Array:
        """The scale of a matrix, or of each in a stack. Neighbouring experts differ."""
        shape = self._codes[name].shape
        return np.array([2, 4] * shape[0], np.float32)[: matrix_count(shape)]

    def matrix(self, name: str, kind: ggml.TensorType, power: int = 0) -> Tensor:
        """With its scales multiplied in `power` times. It stays F32 if its rows are not whole blocks."""
        codes = self._codes[name]
        base = EMBEDDING_EXPONENT if "token_embd" in name else MATRIX_EXPONENT
        exponents = base + power * np.log2(self.scales(name)).astype(np.int8)[:, None]
        flat = codes.reshape(len(exponents), -1)
        data: Array
        if kind == ggml.F8_E4M3:
            data = np.where(flat & 7, E2M1_AS_E4M3[flat] + E4M3_OCTAVE * exponents, 0).astype(np.uint8)
        elif kind == ggml.NVFP4 and kind.fits(codes.shape[-1]):
            data = np.empty((len(flat), flat.shape[1] // kind.block_values, kind.block_bytes), np.uint8)
            halves = flat.reshape(*data.shape[:2], 4, 2, 8)
            data[..., :4] = (E4M3_ONE + E4M3_OCTAVE * exponents)[..., None]
            data[..., 4:] = (halves[..., 0, :] | halves[..., 1, :] << 4).reshape(*data.shape[:2], -1)
        else:
            kind, data = ggml.F32, E2M1.take(flat) * np.exp2(exponents, dtype=np.float32)
        return Tensor(Entry(name, codes.shape, kind), data)


def floats(name: str, values: Array) -> Tensor:
    return Tensor(Entry(name, values.shape, ggml.F32), np.ascontiguousarray(values, np.float32))


def _table(name: str, shape: tuple[int, ...], count: int) -> Tensor:
    """Neighbours differ, as a token's experts must."""
    return Tensor(Entry(name, shape, I32), np.resize(np.arange(count, dtype=np.int32), shape))


def _generator(name: str) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(name.encode()))


def _random(name: str, shape: tuple[int, ...]) -> Weight:
    mean, spread = (0, shape[-1] ** -0.5) if len(shape) > 1 else (0.8, 0.2)
    if name.endswith("bias"):
        mean, spread = 0, 0.5
    return computed(name, shape, lambda _: _generator(name).normal(mean, spread, shape))


def vocabulary(size: int, markers: Collection[str] = ()) -> Metadata:
    """llama-results takes only text."""
    types = {"<unk>": TokenType.UNKNOWN, "<s>": TokenType.CONTROL, "</s>": TokenType.CONTROL, "<0x0A>": TokenType.BYTE}
    types |= dict.fromkeys(markers, TokenType.CONTROL)
    tokens = [*types, *sorted(PROMPT)]
    tokens += [f"[PAD{number}]" for number in range(len(tokens), size)]
    keys: Metadata = {
        "model": "llama",
        "tokens": tokens,
        "token_type": [int(types.get(token, TokenType.NORMAL)) for token in tokens],
        "add_bos_token": False,
        "add_space_prefix": False,
    }
    return {f"tokenizer.ggml.{key}": value for key, value in keys.items()}


class ScratchFile:
    """What a runtime is given. One model differs little from the last, so only the difference is written."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._held: dict[int, Array] = {}  # by offset
        path.write_bytes(b"")

    def write(self, metadata: Metadata, tensors: Collection[Tensor]) -> None:
        entries = [tensor.entry for tensor in tensors]
        room = -len(pack_header(metadata | {FILLER: ""}, entries)) % HEADER_STEP
        before, self._held = self._held, {}
        with self.path.open("r+b") as file:
            offset = file.write(pack_header(metadata | {FILLER: " " * room}, entries))
            for _, data in tensors:
                if before.get(offset) is not data:
                    file.seek(offset)
                    file.write(data.data)
                self._held[offset] = data
                offset += padded(data.nbytes)
            file.truncate(offset)
