"""Older layouts that a model is offered in alike, whether it comes from a checkpoint or from a GGUF file."""

from gguf_tools.model import Fallback
from gguf_tools.weights import Weight, concatenate

MTP_NOT_LOADED = "the MTP layer, which only drafts tokens, and which the target cannot load. --target latest keeps it"


def fused_gemma4_experts(slots: dict[str, Weight]) -> list[Fallback]:
    """Older builds load the experts' gate and up projections only as one tensor, which takes no scale."""
    removed: set[str] = set()
    fused = {}
    for name, gate in slots.items():
        up_name = name.replace("ffn_gate_exps", "ffn_up_exps")
        if up_name != name and up_name in slots and slots[up_name].shape == gate.shape and len(gate.shape) == 3:
            fused[name.replace("ffn_gate_exps", "ffn_gate_up_exps")] = concatenate([gate, slots[up_name]])
            removed |= {name, up_name}
    return [Fallback("gemma4-separate-experts", frozenset(removed), fused)] if fused else []
