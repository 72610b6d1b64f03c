"""ComfyUI's files have ModelOpt's names, types and shapes. Only a mark on each layer says what the bytes mean."""

from collections.abc import Iterator, Mapping

from gguf_tools.errors import UnsupportedError
from gguf_tools.schemes.foreign import CONVERT_THE_ORIGINAL
from gguf_tools.storage import Reader, Settings, StoredTensor
from gguf_tools.storage.text import decode_text, parse_object

HEADER_KEY, MARK = "_quantization_metadata", ".comfy_quant"
LONGEST_MARK = 1 << 16
# Its NVFP4 has the other nibble first, and that and its MXFP8 have their scales in cuBLAS's tiles.
USUAL_FORMATS = ("float8_e4m3fn", "int8_tensorwise")
RUN_TIME_KEYS = ("format", "full_precision_matrix_mult", "orig_dtype", "orig_shape")


def check_marks(tensors: Mapping[str, StoredTensor], header_notes: list[Settings]) -> None:
    """Refuses a layer that is not laid out as everyone else's."""
    for layer, mark in _marks(tensors, header_notes):
        others = [key for key in mark if key not in RUN_TIME_KEYS and mark.values[key]]
        if mark.text("format") not in USUAL_FORMATS or others:
            kind = " with ".join([mark.text("format"), *others[:1]])
            raise UnsupportedError(
                f"{layer}: is ComfyUI's {kind}, whose values lie in an order of its own. {CONVERT_THE_ORIGINAL}"
            )


def _marks(tensors: Mapping[str, StoredTensor], header_notes: list[Settings]) -> Iterator[tuple[str, Settings]]:
    for notes in header_notes:
        if HEADER_KEY in notes:
            label = f"{notes.file}: ComfyUI's {HEADER_KEY}"
            layers = Settings(parse_object(notes.text(HEADER_KEY), label), label).section("layers")
            for name, mark in layers.values.items():
                yield name, layers.section(name) if isinstance(mark, dict) else Settings({"format": mark}, label)
    with Reader() as reader:
        for name in (name for name in tensors if name.endswith(MARK)):
            data = reader.read(tensors[name].blob, tensors[name].offset, min(tensors[name].nbytes, LONGEST_MARK))
            yield name.removesuffix(MARK), Settings(parse_object(decode_text(data, name), name), name)
