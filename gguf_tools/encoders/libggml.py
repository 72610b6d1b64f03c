"""The codebook and ternary types, which ggml's own quantizer makes: that of the user's llama.cpp."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from gguf_tools import ggml
from gguf_tools.errors import OptionError, some_of
from gguf_tools.options import PathLike
from gguf_tools.output_types import OUTPUT_TYPES
from gguf_tools.storage import Array, Reader
from gguf_tools.targets.installed import PACKAGE, find_file, installed_package, library_names
from gguf_tools.weights import Loss, OutOfRangeError
from gguf_tools.weights.floats import reaches

WAY_OUT = f"Give --runtime the folder of llama.cpp's binaries, with libggml-base in it; or run pip install {PACKAGE}."
# ggml ends the process on NaN, where its sums overflow, and where a block's importance is 0, which never comes here.
TOO_LARGE = 0x47800000  # the bits of 2¹⁶, which no fp16 scale holds


@dataclass(frozen=True)
class GgmlQuantizer:
    """Called as `searches.search` is."""

    library: Path

    def __call__(
        self,
        kind: ggml.TensorType,
        rows: Array,
        importance: Array | None,
        out: Array,
        reader: Reader,
        halvings: int = 0,
    ) -> Loss:
        if reaches(rows, TOO_LARGE):
            raise OutOfRangeError
        if importance is not None:
            importance = np.ascontiguousarray(importance, np.float32)
        elif OUTPUT_TYPES[kind.name].needs_imatrix:  # an embedding, or an expert that the text never reached
            importance = np.ones(rows.shape[1], np.float32)
        guide = None if importance is None else importance.ctypes
        library, rows = _load(self.library), np.ascontiguousarray(rows)
        out.fill(0)
        library.ggml_quantize_chunk(kind.id, rows.ctypes, out.ctypes, *map(ctypes.c_int64, (0, *rows.shape)), guide)
        rounded = reader.array(rows.shape, np.float32)
        library[_decoder(kind)](out.ctypes, rounded.ctypes, ctypes.c_int64(rows.size))
        loss = Loss.between(rows, rounded)
        if not np.isfinite(loss.error):
            raise OutOfRangeError
        return loss


def find_quantizer(runtime: PathLike | None, kinds: Sequence[ggml.TensorType]) -> GgmlQuantizer:
    """Without a runtime, that of the extra. It has all these types."""
    if runtime is None and installed_package() is None:
        raise OptionError(f"{some_of(kinds)}: only llama.cpp's own quantizer makes this, and none is given. {WAY_OUT}")
    path = find_file(PACKAGE if runtime is None else runtime, library_names("ggml-base"), "libggml-base", WAY_OUT)
    try:
        library = _load(path)
    except (OSError, AttributeError) as error:
        raise OptionError(f"{path}: cannot be loaded into this Python ({error}). {WAY_OUT}") from error
    if lacking := [kind for kind in kinds if not _has(library, kind)]:
        raise OptionError(f"{path}: has no {some_of(lacking)}. Give --runtime a newer llama.cpp.")
    return GgmlQuantizer(path)


@cache
def _load(path: Path) -> ctypes.CDLL:
    library = ctypes.CDLL(str(path))
    library.ggml_quantize_chunk.restype = library.ggml_type_size.restype = ctypes.c_size_t
    library.ggml_type_name.restype = ctypes.c_char_p
    return library


def _has(library: ctypes.CDLL, kind: ggml.TensorType) -> bool:
    """Asking about a number that it does not know would end the process; and a fork may number types otherwise."""
    return (
        hasattr(library, _decoder(kind))
        and (library.ggml_type_name(kind.id) or b"").upper() == kind.name.encode()
        and library.ggml_type_size(kind.id) == kind.block_bytes
    )


def _decoder(kind: ggml.TensorType) -> str:
    return f"dequantize_row_{kind.name.lower()}"
