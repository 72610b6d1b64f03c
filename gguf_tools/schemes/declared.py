"""What the config says about quantization. Tensors speak for themselves, so this is only what they cannot tell."""

from dataclasses import dataclass

from gguf_tools.schemes.foreign import CONVERT_THE_ORIGINAL, refusal
from gguf_tools.storage import Folder, Settings

METHODS = {
    *("", "modelopt", "modelopt_fp4", "modelopt_mixed", "compressed-tensors"),
    *("fp8", "fbgemm_fp8", "mxfp4", "mxfp8", "awq", "gptq"),
}
# Where the settings were kept before transformers had a place for them.
OWN_FILES = {"gptq": "quantize_config.json", "awq": "quant_config.json"}


@dataclass(frozen=True)
class Declared:
    settings: Settings
    method: str
    blocks: frozenset[tuple[int, int]]  # the rows and columns that may share a scale
    integer_bits: frozenset[int] = frozenset()
    symmetric: bool | None = None  # of all integer weights; None if they differ, or it is not said
    zeros_minus_one: bool = False
    needs_group_tables: bool = False


def read_declared(folder: Folder, config: Settings) -> Declared:
    places = [
        place.section(key)
        for key in ("quantization_config", "compression_config")
        for place in (config, config.section("text_config"))
    ]
    settings = next(filter(None, places), places[0])
    method = _method(settings, config)
    for owner, file in OWN_FILES.items():
        if method in ("", owner) and (own := folder.read_settings(file)) and _is_of(own, owner):
            method = owner
            settings = Settings({**own.values, **settings.values}, settings.file, settings.path) if settings else own
    if method not in METHODS:
        raise refusal(folder.label, method)
    _refuse_other_layouts(settings)
    if method == "awq":
        return _awq(settings)
    return _gptq(settings) if method == "gptq" else _in_config_groups(settings, method)


def _is_of(settings: Settings, method: str) -> bool:
    return settings.text("quant_method", method).lower() == method and ("bits" in settings or "w_bit" in settings)


def _refuse_other_layouts(settings: Settings) -> None:
    if settings.section("transform_config").section("config_groups") or _has_other_transforms(settings):
        raise settings.unsupported("transform_config", "llama.cpp cannot apply such rotations", CONVERT_THE_ORIGINAL)
    if (sparsity := settings.section("sparsity_config")).text("format", "dense") != "dense":
        raise sparsity.unsupported("format", "only densely stored weights can be read", CONVERT_THE_ORIGINAL)
    if settings.text("format", "") in ("marlin-24", "mxfp6-pack-quantized"):
        raise settings.unsupported("format", "this converter cannot read that layout", CONVERT_THE_ORIGINAL)


def _method(settings: Settings, config: Settings) -> str:
    if "quant_method" in settings:
        return settings.text("quant_method").lower()
    if settings.values.get("load_in_4bit") or settings.values.get("load_in_8bit"):
        return "bitsandbytes"
    mlx = config.values.get("quantization")
    return "mlx" if isinstance(mlx, dict) and "bits" in mlx else ""


def _has_other_transforms(settings: Settings) -> bool:
    return any(key != "config_groups" for key in settings.section("transform_config"))


def _in_config_groups(settings: Settings, method: str) -> Declared:
    weights = [group.section("weights") for group in _objects(settings.section("config_groups"))]
    blocks = [_block(settings, "weight_block_size"), *(_block(group, "block_structure") for group in weights)]
    blocks += [(1, group.integer("group_size")) for group in weights if group.values.get("strategy") == "group"]
    integers = [group for group in weights if group.values.get("type") == "int"]
    bits = frozenset(group.integer("num_bits", 8) for group in integers)
    symmetric = _agreed({group.flag("symmetric", True) for group in integers})
    return Declared(settings, method, frozenset(filter(None, blocks)), bits, symmetric)


def _awq(settings: Settings) -> Declared:
    for key in ("version", "format", "checkpoint_format"):
        if settings.text(key, "gemm").lower() != "gemm":
            raise settings.unsupported(key, "only AWQ's GEMM layout can be read", CONVERT_THE_ORIGINAL)
    if settings.text("backend", "").lower() == "llm-awq":
        raise settings.unsupported("backend", "only AutoAWQ's layout can be read", CONVERT_THE_ORIGINAL)
    return Declared(settings, "awq", _group_sizes([settings]))


def _gptq(settings: Settings) -> Declared:
    key = settings.spelling("checkpoint_format", "format")
    layout = settings.text(key, "gptq").lower()
    if layout not in ("gptq", "gptq_v2") or settings.flag("is_marlin_format", False):
        key = "is_marlin_format" if layout in ("gptq", "gptq_v2") else key
        raise settings.unsupported(key, "only the layouts gptq and gptq_v2 can be read", CONVERT_THE_ORIGINAL)
    # Some modules may have settings of their own. Their tensors tell which, except for symmetry.
    overrides = _objects(settings.section("dynamic"))
    symmetric = settings.flag("sym", False)
    reordered = settings.flag("desc_act", False) and not settings.flag("static_groups", False)
    return Declared(
        settings,
        "gptq",
        _group_sizes([settings, *overrides]),
        symmetric=_agreed({symmetric, *(each.flag("sym", symmetric) for each in overrides)}),
        zeros_minus_one=layout == "gptq",
        needs_group_tables=reordered,
    )


def _group_sizes(places: list[Settings]) -> frozenset[tuple[int, int]]:
    sizes = (place.integer(place.spelling("group_size", "q_group_size"), -1, least=-1) for place in places)
    return frozenset((1, size) for size in sizes if size > 0)


def _objects(section: Settings) -> list[Settings]:
    return [section.section(name) for name in section if isinstance(section.values[name], dict)]


def _agreed(answers: set[bool]) -> bool | None:
    return answers.pop() if len(answers) == 1 else None


def _block(settings: Settings, key: str) -> tuple[int, int] | None:
    value = settings.values.get(key)
    if isinstance(value, str):  # "128x128", in early compressed-tensors
        sides = [int(side) if side.isdecimal() and len(side) < 9 else 0 for side in value.split("x")]
    else:
        sides = settings.list_of(key, int)
    if sides and (len(sides) != 2 or not all(0 < side < 1 << 30 for side in sides)):
        raise settings.invalid(key, "two whole numbers above zero")
    return (sides[0], sides[1]) if sides else None
