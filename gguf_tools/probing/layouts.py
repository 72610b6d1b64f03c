"""The ways in which one model may be laid out in a file."""

from collections.abc import Iterator
from dataclasses import replace

from gguf_tools.model import Model
from gguf_tools.weights import concatenate

JOINED = {"attn_qkv_gate": ("attn_qkv", "attn_gate"), "ssm_beta_alpha": ("ssm_beta", "ssm_alpha")}


def layouts(model: Model) -> Iterator[tuple[str | None, Model]]:
    """The oldest, and then each that differs from it by one feature. Some only llama.cpp's own converter writes."""
    oldest = model.falling_back(lambda _: True)
    yield None, oldest
    for kept in model.fallbacks:
        yield (
            kept.feature,
            replace(model, fallbacks=[each for each in model.fallbacks if each is not kept]).falling_back(
                lambda _: True
            ),
        )
    if model.architecture == "qwen35":
        yield "qwen35-joined-projections", _joined(oldest)
    if model.architecture == "qwen35moe":
        yield "absent-mtp", replace(model, slots=oldest.slots)
    if model.architecture.startswith("nemotron_h"):
        keys = {key: value for key, value in oldest.metadata.items() if not key.endswith("rms_epsilon")}
        yield "nemotron_h-one-epsilon", replace(oldest, metadata=keys)


def _joined(model: Model) -> Model:
    slots = dict(model.slots)
    for layer in [name.removesuffix("ssm_beta.weight") for name in slots if name.endswith("ssm_beta.weight")]:
        for slot, parts in JOINED.items():
            slots[f"{layer}{slot}.weight"] = concatenate([slots.pop(f"{layer}{part}.weight") for part in parts])
    return replace(model, slots=slots)
