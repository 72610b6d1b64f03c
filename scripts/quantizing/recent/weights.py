"""Random models, and the stored tensors for which transformers has no module."""

import json
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
import transformers

from scripts.quantizing.recent.vocabularies import Vocabulary

HIDDEN = 256
TOWERS = r"visual|vision_|audio_tower|embed_vision|embed_audio|multi_modal_projector|embed_tokens_extend"


class Dice:
    """Random weights whose largest values, and so whose scales, differ from tensor to tensor and tile to tile."""

    def __init__(self, seed):
        self.generator, self.count = torch.Generator().manual_seed(seed), seed

    def normal(self, *shape):
        return torch.randn(*shape, generator=self.generator)

    def uniform(self, low, high, *shape):
        return low + (high - low) * torch.rand(shape, generator=self.generator)

    def spaced(self, low, high, count):
        return torch.linspace(low, high, count)[torch.randperm(count, generator=self.generator)]

    def matrix(self, rows, columns, gain=1.0):
        self.count += 1
        peak = 4.5 * 4 ** (self.count * 0.618 % 1)
        values = (self.normal(rows, columns) * self.uniform(0.7, 1.3, rows, 1)).clamp(-4, 4)
        tiles = [(r, c) for r in range(0, rows, 128) for c in range(0, columns, 128)]
        for i, (r, c) in enumerate(tiles):
            tile = values[r : r + 128, c : c + 128]
            row, column = (int(self.uniform(0, n, 1)) for n in tile.shape)
            tile[row, column] = peak * (1 if i == 0 else -self.uniform(0.3, 1, 1).item())
        return values * gain / math.sqrt(columns)

    def like(self, name, tensor, family):
        shape, gain = tensor.shape, next((g for pattern, g in family.gains.items() if re.search(pattern, name)), 1.0)
        if tensor.ndim == 0:
            return tensor
        if re.search(TOWERS, name):
            return 0.02 * self.normal(*shape) + ("norm" in name and "bias" not in name)
        if name.endswith("A_log"):
            return self.uniform(0.05, 1.0, *shape).log()
        if name.endswith("dt_bias"):
            return self.uniform(-1.5, 0.5, *shape)
        if name.endswith("e_score_correction_bias"):
            return self.spaced(-0.13, 0.13, *shape)
        if name.endswith("bias"):
            return 0.3 * self.normal(*shape)
        if name.endswith("sinks"):
            return 2 + self.normal(*shape)
        if name.endswith("layer_scalar"):
            return self.uniform(0.6, 0.9, *shape)
        if name.endswith("per_expert_scale"):
            return self.spaced(0.5, 2, *shape)
        if name.endswith("router.scale"):
            return math.sqrt(shape[0]) * self.uniform(0.6, 1.4, *shape)
        if name.endswith("_gate") and tensor.ndim == 1:
            return self.uniform(0.5, 1, *shape)
        if tensor.ndim == 1:
            return gain * (float(tensor.mean().round()) + 0.25 * self.normal(*shape))
        if "conv1d" in name:
            return 0.5 * self.normal(*shape)
        if re.search(r"embed_tokens|embeddings", name):
            return 0.7 * gain * self.normal(*shape)
        if tensor.ndim == 2:
            return self.matrix(*shape, gain)
        if family.experts_transposed:
            return torch.stack([self.matrix(shape[2], shape[1], gain).T for _ in range(shape[0])])
        return torch.stack([self.matrix(*shape[1:], gain) for _ in range(shape[0])])


@dataclass
class Family:
    """`extras` makes the stored tensors that transformers has no module for; `ignored` matches them."""

    config: dict
    vocabulary: Vocabulary
    extras: Callable | None = None
    ignored: str = "^$"
    gains: dict = field(default_factory=dict)
    experts_transposed: bool = False
    experts_fused: bool = False
    float32: str = "e_score_correction_bias"

    @property
    def model_class(self):
        return getattr(transformers, self.config["architectures"][0])

    def build(self, seed):
        config = self.model_class.config_class.from_dict(json.loads(json.dumps(self.config)))
        model, dice = self.model_class(config).float().eval(), Dice(seed)
        seen = set()
        for name, tensor in model.state_dict().items():
            if tensor.is_floating_point() and tensor.data_ptr() not in seen:
                seen.add(tensor.data_ptr())
                tensor.copy_(dice.like(name, tensor, self).bfloat16())
        return model


def layer_like(tensors, source, target, dice):
    def fresh(tensor):
        values = (
            dice.matrix(*tensor.shape)
            if tensor.ndim == 2
            else tensor.float() + 0.1 * dice.normal(*tensor.shape) / tensor.ndim**2
        )
        return values.to(tensor.dtype)

    return {target + name[len(source) :]: fresh(tensor) for name, tensor in tensors.items() if name.startswith(source)}


def qwen_mtp(last_layer):
    def extras(tensors, dice):
        norms = {
            f"mtp.{name}.weight": 0.2 * dice.normal(HIDDEN)
            for name in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden")
        }
        return {
            **layer_like(tensors, last_layer, "mtp.layers.0.", dice),
            **norms,
            "mtp.fc.weight": dice.matrix(HIDDEN, 2 * HIDDEN),
        }

    return extras


def trailing_mtp(layers, embeddings):
    def extras(tensors, dice):
        prefix = f"model.layers.{layers}."
        own = {f"{name}.weight": 1 + 0.2 * dice.normal(HIDDEN) for name in ("enorm", "hnorm", "shared_head.norm")}
        own["eh_proj.weight"] = dice.matrix(HIDDEN, 2 * HIDDEN)
        if embeddings:
            own["embed_tokens.weight"] = tensors["model.embed_tokens.weight"].clone()
            own["shared_head.head.weight"] = tensors["lm_head.weight"].clone()
        return layer_like(tensors, f"model.layers.{layers - 1}.", prefix, dice) | {
            prefix + k: v for k, v in own.items()
        }

    return extras
