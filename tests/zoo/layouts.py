"""From the tensors that save_pretrained writes to those that are published, where the two differ."""

import re

import torch

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
V4_EXPERT = r"\.ffn\.experts\.\d+\.w\d\.weight$"


def renamed(*rules):
    """Each rule is a pattern and its replacement."""

    def rename(name):
        for pattern, replacement in rules:
            name = re.sub(pattern, replacement, name)
        return name

    return lambda tensors: {rename(name): tensor for name, tensor in tensors.items()}


def experts_transposed(tensors):
    """Qwen3-VL-MoE's are [expert, in, out]."""
    return {name: tensor.mT if ".mlp.experts." in name else tensor for name, tensor in tensors.items()}


def with_unused_kv(tensors):
    """Gemma 3n stores K and V for the layers that borrow another's cache."""
    for name in [name for name in tensors if name.endswith(".q_proj.weight")]:
        for part in ("k_proj", "v_proj", "k_norm"):
            unused = torch.randn_like(tensors[f"model.layers.0.self_attn.{part}.weight"])
            tensors.setdefault(name.replace("q_proj", part), unused)
    return tensors


def to_mxfp4(weight):
    """Signed indices into E2M1, and an exponent for every 32 of them."""
    blocks = weight.float().unflatten(-1, (-1, 32))
    exponents = blocks.abs().amax(-1, keepdim=True).log2().floor() - 2
    return blocks < 0, torch.bucketize(blocks.abs() / 2**exponents, (E2M1[1:] + E2M1[:-1]) / 2), exponents


def deepseek_v4(tensors):
    """DeepSeek's own names, and experts that MXFP4 holds exactly."""
    tensors = deepseek_v4_names(tensors)
    for name in [name for name in tensors if re.search(V4_EXPERT, name)]:
        negative, indices, exponents = to_mxfp4(tensors[name])
        tensors[name] = (E2M1[indices] * 2**exponents * (1 - 2 * negative)).flatten(-2).bfloat16()
    return tensors


def deepseek_v4_packed(tensors):
    tensors = dict(tensors)
    for name in [name for name in tensors if re.search(V4_EXPERT, name)]:
        negative, indices, exponents = to_mxfp4(tensors[name])
        codes = (indices + 8 * negative).flatten(-2).to(torch.uint8)
        tensors[name] = (codes[:, 0::2] | codes[:, 1::2] << 4).view(torch.int8)
        scales = (exponents[..., 0] + 127).to(torch.uint8)
        tensors[name.removesuffix("weight") + "scale"] = scales.view(torch.float8_e8m0fnu)
    return tensors


deepseek_v4_names = renamed(
    (r"^model\.", ""), ("^embed_tokens", "embed"), (r"^hc_head\.hc", "hc_head"), (r"\.attn\.norm\.", ".attn.kv_norm.")
)
kimi_k25 = renamed(
    (r"^language_model\.model\.blocks", "language_model.model.layers"), (r"^model\.mm_projector", "mm_projector")
)
kimi_linear = renamed((r"\.block_sparse_moe\.((gate|up|down)_proj)", r".mlp.\1"))
hy_v4 = renamed(
    (r"\.hc_pre\.hc_head", ".hc_head"),
    (r"\.hc_pre\.(hc_\w+_layer)", r".\1.hc_pre"),
    (r"(mlp|experts)\.linear_gate", r"\1.gate_proj"),
)


def never_skipping(tensors):
    """As it loads ZAYA1, transformers overwrites the bias of the choice to skip the experts with this one."""
    for name, tensor in tensors.items():
        if name.endswith("balancing_biases"):
            tensor[-1] = -1
    return tensors
