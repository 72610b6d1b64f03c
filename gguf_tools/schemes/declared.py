"""What the config says about quantization. Tensors speak for themselves, so this is only what they cannot tell."""

from dataclasses import dataclass

from gguf_tools.errors import UnsupportedError
from gguf_tools.storage import Folder, Settings

CONVERT_THE_ORIGINAL = "Convert the model's BF16, FP8 or NVFP4 release instead."

METHODS = {
    "",
    "modelopt",
    "modelopt_fp4",
    "modelopt_mixed",
    "compressed-tensors",
    "fp8",
    "fbgemm_fp8",
    "mxfp4",
    "mxfp8",
}
FOREIGN_METHODS = {
    "awq": ("AWQ (int4)", CONVERT_THE_ORIGINAL),
    "gptq": ("GPTQ (int4)", CONVERT_THE_ORIGINAL),
    "bitsandbytes": ("bitsandbytes", "Load it in transformers, call dequantize(), save it, and convert that."),
    "mlx": ("MLX", "Run `mlx_lm.convert --dequantize` on it, and convert the result."),
    "exl2": ("EXL2", CONVERT_THE_ORIGINAL),
    "exl3": ("EXL3", CONVERT_THE_ORIGINAL),
}


@dataclass(frozen=True)
class Declared:
    settings: Settings
    blocks: frozenset[tuple[int, int]]  # the rows and columns that may share a scale


def read_declared(folder: Folder, config: Settings) -> Declared:
    places = [
        place.section(key)
        for key in ("quantization_config", "compression_config")
        for place in (config, config.section("text_config"))
    ]
    settings = next(filter(None, places), places[0])
    method = _method(settings, config)
    if method not in METHODS:
        name, way_out = FOREIGN_METHODS.get(method, (method, CONVERT_THE_ORIGINAL))
        raise UnsupportedError(f"{folder.label}: is quantized with {name}, which this converter cannot read. {way_out}")

    if settings.section("transform_config").section("config_groups") or _has_other_transforms(settings):
        raise settings.unsupported("transform_config", "llama.cpp cannot apply such rotations", CONVERT_THE_ORIGINAL)
    if (sparsity := settings.section("sparsity_config")).text("format", "dense") != "dense":
        raise sparsity.unsupported("format", "only densely stored weights can be read", CONVERT_THE_ORIGINAL)
    if settings.text("format", "") in ("marlin-24", "mxfp6-pack-quantized"):
        raise settings.unsupported("format", "this converter cannot read that layout", CONVERT_THE_ORIGINAL)
    return Declared(settings, frozenset(_blocks(settings)))


def _method(settings: Settings, config: Settings) -> str:
    if "quant_method" in settings:
        return settings.text("quant_method").lower()
    if settings.values.get("load_in_4bit") or settings.values.get("load_in_8bit"):
        return "bitsandbytes"
    mlx = config.values.get("quantization")
    return "mlx" if isinstance(mlx, dict) and "bits" in mlx else ""


def _has_other_transforms(settings: Settings) -> bool:
    return any(key != "config_groups" for key in settings.section("transform_config"))


def _blocks(settings: Settings) -> list[tuple[int, int]]:
    groups = settings.section("config_groups")
    weights = [groups.section(name).section("weights") for name in groups if isinstance(groups.values[name], dict)]
    blocks = [_block(settings, "weight_block_size"), *(_block(group, "block_structure") for group in weights)]
    blocks += [(1, group.integer("group_size")) for group in weights if group.values.get("strategy") == "group"]
    return [block for block in blocks if block]


def _block(settings: Settings, key: str) -> tuple[int, int] | None:
    value = settings.values.get(key)
    if isinstance(value, str):  # "128x128", in early compressed-tensors
        sides = [int(side) if side.isdecimal() and len(side) < 9 else 0 for side in value.split("x")]
    else:
        sides = settings.list_of(key, int)
    if sides and (len(sides) != 2 or not all(0 < side < 1 << 30 for side in sides)):
        raise settings.invalid(key, "two whole numbers above zero")
    return (sides[0], sides[1]) if sides else None
