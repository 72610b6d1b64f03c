"""What a file from a newer converter may hold that older builds cannot load, and the layout that they can."""

from collections.abc import Iterator

import numpy as np

from gguf_tools.fallbacks import MTP_NOT_LOADED, fused_gemma4_experts
from gguf_tools.gguf_file import Header, Metadata
from gguf_tools.model import Fallback
from gguf_tools.weights import Weight

WITH_MTP = ("qwen35", "qwen35moe", "qwen3next", "deepseek2", "glm4moe", "nemotron_h_moe")


def older_layouts(header: Header, slots: dict[str, Weight]) -> Iterator[Fallback]:
    architecture = header.architecture
    if architecture in WITH_MTP:
        yield from without_mtp(header, slots)
    if architecture == "gemma4":
        yield from fused_gemma4_experts(slots)
    if architecture.startswith("qwen35"):
        yield from _separate_projections(slots)
    plain, rms = (f"{architecture}.attention.layer_norm{kind}_epsilon" for kind in ("", "_rms"))
    if architecture.startswith("nemotron_h") and plain in header.metadata and rms not in header.metadata:
        yield Fallback("nemotron_h-one-epsilon", frozenset(), metadata={rms: header.metadata[plain]})


def without_mtp(header: Header, slots: dict[str, Weight], why: str = MTP_NOT_LOADED) -> Iterator[Fallback]:
    architecture = header.architecture
    blocks_key, drafts_key = f"{architecture}.block_count", f"{architecture}.nextn_predict_layers"
    blocks, drafts = header.get(blocks_key), header.get(drafts_key)
    if not (type(blocks) is type(drafts) is int and 0 < drafts < blocks <= len(slots)):
        return
    layers = tuple(f"blk.{index}." for index in range(blocks - drafts, blocks))
    names = [name for name in slots if name.startswith(layers)]
    shortened: Metadata = {blocks_key: blocks - drafts}
    for key in (f"{architecture}.{name}" for name in ("attention.head_count_kv", "feed_forward_length")):
        if isinstance(per_layer := header.get(key), np.ndarray):
            shortened[key] = per_layer[: blocks - drafts]
    feature, dropped = (f"{architecture}-mtp", {why: names}) if names else ("absent-mtp", {})
    yield Fallback(feature, frozenset([*names, drafts_key]), {}, shortened, dropped)


def _separate_projections(slots: dict[str, Weight]) -> Iterator[Fallback]:
    for name, joined in slots.items():
        layer, _, slot = name.removesuffix(".weight").rpartition(".")
        if slot == "attn_qkv_gate" and (output := slots.get(f"{layer}.ssm_out.weight")):
            heights = {"attn_qkv": joined.shape[0] - output.shape[-1], "attn_gate": output.shape[-1]}
        elif slot == "ssm_beta_alpha":
            heights = dict.fromkeys(("ssm_beta", "ssm_alpha"), joined.shape[0] // 2)
        else:
            continue
        if len(joined.shape) == 2 and min(heights.values()) > 0:
            parts = zip(heights, joined.split(*heights.values()), strict=True)
            yield Fallback(
                "qwen35-joined-projections", frozenset([name]), {f"{layer}.{own}.weight": part for own, part in parts}
            )
