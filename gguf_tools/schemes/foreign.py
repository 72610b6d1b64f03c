"""Quantizations that are recognized only to be refused by name."""

from collections.abc import Iterable

from gguf_tools.errors import UnsupportedError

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


def refusal(subject: str, method: str) -> UnsupportedError:
    name, way_out = METHODS.get(method, (method, CONVERT_THE_ORIGINAL))
    return UnsupportedError(f"{subject}: is quantized with {name}, which this converter cannot read. {way_out}")


def refuse_telltales(names: Iterable[str]) -> None:
    ends = tuple(TELLTALES)
    if name := next((name for name in names if name.endswith(ends)), None):
        raise refusal(name, TELLTALES[name[name.rindex(".") :]])
