"""Checkpoints that look like ours to read, and are not: other tools' formats, rotated weights, ComfyUI's marks."""

from collections.abc import Iterable, Iterator, Mapping

from gguf_tools.errors import UnsupportedError
from gguf_tools.storage import Reader, Settings, StoredTensor
from gguf_tools.storage.text import decode_text, parse_object

CONVERT_THE_ORIGINAL = "Convert the model's BF16, FP8 or NVFP4 release instead."

METHODS = {
    "bitsandbytes": ("bitsandbytes", "Load it in transformers, call dequantize(), save it, and convert that."),
    "mlx": ("MLX", "Run `mlx_lm.convert --dequantize` on it, and convert the result."),
    "exl2": ("EXL2", CONVERT_THE_ORIGINAL),
    "exl3": ("EXL3", CONVERT_THE_ORIGINAL),
    **{name: (name, CONVERT_THE_ORIGINAL) for name in ("aqlm", "eetq", "hqq", "quanto", "torchao", "vptq")},
}
# The ends of tensor names that give a method away where the config does not.
TELLTALES = {".absmax": "bitsandbytes", ".SCB": "bitsandbytes", ".q_weight": "exl2", ".trellis": "exl3"}
# GPTQModel's, and AutoRound's.
KEYS = ("rotation", "rotation_config", "rotation_configs", "spinquant_config", "hadamard_config")
INSIDE_THE_WEIGHTS = ("weight_input", "weight_output")
WHY = "llama.cpp cannot apply such rotations while it runs"
HEADER_KEY, MARK = "_quantization_metadata", ".comfy_quant"
LONGEST_MARK = 1 << 16
# Its NVFP4 has the other nibble first, and that and its MXFP8 have their scales in cuBLAS's tiles.
USUAL_FORMATS = ("float8_e4m3fn", "int8_tensorwise")
RUN_TIME_KEYS = ("format", "full_precision_matrix_mult", "orig_dtype", "orig_shape")


def refusal(subject: str, method: str) -> UnsupportedError:
    name, way_out = METHODS.get(method, (method, CONVERT_THE_ORIGINAL))
    return UnsupportedError(f"{subject}: is quantized with {name}, which this converter cannot read. {way_out}")


def refuse_telltales(names: Iterable[str]) -> None:
    ends = tuple(TELLTALES)
    if name := next((name for name in names if name.endswith(ends)), None):
        raise refusal(name, TELLTALES[name[name.rindex(".") :]])


def refuse_run_time_rotations(settings: Settings) -> None:
    overrides = *settings.section("dynamic").objects(), *settings.section("extra_config").objects()
    for place in settings, settings.section("meta"), *overrides:
        for key in filter(place.values.get, KEYS):
            raise place.unsupported(key, WHY, CONVERT_THE_ORIGINAL)

    transforms = settings.section("transform_config")
    steps = [group.sections("apply") for group in transforms.section("config_groups").objects()]
    is_fused = all(each and all(step.values.get("location") in INSIDE_THE_WEIGHTS for step in each) for each in steps)
    if not is_fused or set(transforms) - {"config_groups"}:
        raise settings.unsupported("transform_config", WHY, CONVERT_THE_ORIGINAL)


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
