"""Mistral's own format: params.json beside consolidated.safetensors. This restates its files and its quantization."""

import re
from dataclasses import replace
from functools import reduce

from gguf_tools.errors import SourceError, UnsupportedError
from gguf_tools.storage import Folder, Settings, StoredTensor

PARAMS, STEM = "params.json", "consolidated"
VERSIONED_TOKENIZER = re.compile(r"tokenizer\.model\.v\d+(m\d+)?")
SCALE_NAMES = {
    re.compile(r"\.(q|k|v|kv)_fake_quantizer\.qscale_act$"): r".\1_scale",
    re.compile(r"\.qscale_act$"): ".input_scale",
    re.compile(r"\.qscale_weight$"): ".weight_scale",
}


def is_consolidated(folder: Folder) -> bool:
    """Of a model in both formats, transformers' counts, unless the user names a file of the other."""
    kinds = {name.startswith(STEM) for name in folder.files if name.endswith(".safetensors")}
    is_chosen = (folder.chosen or "").startswith(STEM)
    return PARAMS in folder and ("config.json" not in folder or kinds == {True} or is_chosen)


def with_usual_tokenizer(folder: Folder) -> Folder:
    versions = sorted(filter(VERSIONED_TOKENIZER.fullmatch, folder.files))
    if len(versions) != 1 or "tokenizer.model" in folder:
        return folder
    return replace(folder, files={**folder.files, "tokenizer.model": folder.files[versions[0]]})


def as_config(params: Settings) -> Settings:
    """With a model type, and with its quantization where transformers has it."""
    if "hidden_dim" not in params:
        raise UnsupportedError(
            f"{PARAMS}: has no hidden_dim, so it is not Mistral's; Meta's own layout has such a file too. "
            "Convert the model's transformers release instead."
        )
    config, stated = params.with_defaults(model_type="transformer"), params.section("quantization")
    if "qformat_weight" not in stated:
        return config.with_values(quantization=None, quantization_config=stated.values) if stated else config
    stated.expect("qformat_weight", "fp8_e4m3")
    block = [stated.integer(f"block_size_{side}") for side in ("out", "in") if f"block_size_{side}" in stated]
    return config.with_values(
        quantization=None, quantization_config={"quant_method": "fp8", "weight_block_size": block or None}
    )


def with_usual_scales(tensors: dict[str, StoredTensor]) -> dict[str, StoredTensor]:
    def usual(name: str) -> str:
        return (
            reduce(lambda text, rule: rule[0].sub(rule[1], text), SCALE_NAMES.items(), name)
            if "qscale" in name
            else name
        )

    renamed = {usual(name): tensor for name, tensor in tensors.items()}
    if len(renamed) < len(tensors):
        raise SourceError(f"{STEM}.safetensors: has a scale under two names. Export the checkpoint again.")
    return renamed
