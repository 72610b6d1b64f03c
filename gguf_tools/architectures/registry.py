"""Finds the family of a config."""

import difflib
import pkgutil
from importlib import import_module

from gguf_tools.architectures import families
from gguf_tools.architectures.family import Family
from gguf_tools.errors import OptionError, UnsupportedError
from gguf_tools.storage import Settings

# Their names suggest a supported family, but --architecture would not make them one.
RELATIVES = {
    "DeepseekV2ForCausalLM": "DeepSeek V3, it picks its experts by softmax",
    "DeepseekV32ForCausalLM": "DeepSeek V3, it has sparse attention with an indexer",
    "DeepseekV4ForCausalLM": "DeepSeek V3, it has compressed attention and hyper-connections",
    "Glm4ForCausalLM": "GLM-4 MoE, it is dense and has norms after its blocks",
    "Glm4MoeLiteForCausalLM": "GLM-4 MoE, it has latent attention",
    "GlmMoeDsaForCausalLM": "GLM-4 MoE, it has sparse latent attention with an indexer",
    "GraniteMoeForCausalLM": "Granite, it has experts",
    "GraniteMoeHybridForCausalLM": "Granite, it has Mamba layers",
    "MiniMaxForCausalLM": "MiniMax-M2, it has linear attention",
    "Mistral4ForCausalLM": "Mistral 3, it has latent attention and experts",
    "Olmo3ForCausalLM": "OLMo 2, it has sliding layers with a rope of their own",
    "OlmoForCausalLM": "OLMo 2, it has norms without weights",
    "PhiForCausalLM": "Phi-3, it runs attention and feed-forward side by side",
    "PhimoeForCausalLM": "Phi-3, it has experts",
    "Qwen2MoeForCausalLM": "Qwen3-MoE, it has a gated shared expert",
}


def all_families() -> list[Family]:
    modules = (
        import_module(f"{families.__name__}.{module.name}") for module in pkgutil.iter_modules(families.__path__)
    )
    return [family for module in modules for family in module.FAMILIES]


def find_family(config: Settings, chosen: str | None = None) -> Family:
    """`chosen` is the user's word for it: a class, a model type or a family's name."""
    known = all_families()
    by_class = {name: family for family in known for name in family.classes}
    by_type = {name: family for family in known for name in family.model_types}
    if chosen is not None:
        names = {family.name: family for family in known} | by_type | by_class
        if family := {name.lower(): family for name, family in names.items()}.get(chosen.lower()):
            return family
        raise OptionError(f"--architecture: {chosen} is unknown. The nearest known one is {_nearest(chosen, names)}.")

    classes, model_type = config.list_of("architectures", str), config.text("model_type", "")
    if family := next((by_class[name] for name in classes if name in by_class), None):
        return family
    # A bare backbone, such as LlamaModel, is complete if its head is tied; the accounting will tell.
    if model_type in by_type and all(f"{name.removesuffix('Model')}ForCausalLM" in by_class for name in classes):
        return by_type[model_type]
    if not classes and not model_type:
        raise UnsupportedError("config.json: names no architectures and no model_type. Pass --architecture NAME.")
    name = classes[0] if classes else model_type
    refusal = (
        f"config.json: the architecture {name} is not supported; `gguf-convert architectures` lists those that are."
    )
    if name in RELATIVES:
        raise UnsupportedError(f"{refusal} Unlike the nearest, {RELATIVES[name]}. Try llama.cpp's own converter.")
    nearest = (
        by_type[model_type].classes[0] if model_type in by_type else _nearest(name, by_class if classes else by_type)
    )
    raise UnsupportedError(
        f"{refusal} The nearest is {nearest}: if this model is only that one renamed, pass --architecture {nearest}."
    )


def _nearest(name: str, names: dict[str, Family]) -> str:
    return difflib.get_close_matches(name[:100], names, 1, 0)[0]
