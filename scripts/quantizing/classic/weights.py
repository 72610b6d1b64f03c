"""How a config becomes a random model in which every weight matters."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
import transformers

from tests.zoo.tokenizer_files import VOCAB_SIZE

SHAPE = dict(
    vocab_size=VOCAB_SIZE,
    num_hidden_layers=2,
    hidden_size=256,
    intermediate_size=512,
    num_attention_heads=4,
    num_key_value_heads=2,
    max_position_embeddings=4096,
    tie_word_embeddings=False,
)

# A norm right after a projection hides that projection's scale, unless its epsilon is as large as its input.
VISIBLE_EPS = 1e-2
BEFORE_NORM = 0.1

# Root mean square of a matrix's output for a unit input, by the end of its name. For embeddings, that of a row.
GAINS = {
    "embed_tokens": 0.5,
    "q_proj": 1.5,
    "k_proj": 0.8,
    "v_proj": 0.6,
    "o_proj": 1.8,
    "gate_proj": 1.3,
    "up_proj": 0.7,
    "gate_up_proj": 1.0,
    "down_proj": 1.1,
    "experts.down_proj": 1.8,
}


@dataclass(frozen=True)
class Family:
    model_class: str  # its name in transformers
    tokenizer: Callable  # folder -> None
    config: dict  # over SHAPE; a value of ... removes the key
    gains: dict = field(default_factory=dict)  # over GAINS; a vector named here is multiplied
    adjust: Callable | None = None  # model -> None, run last, without gradients

    def build(self, seed, **config):
        torch.manual_seed(seed)
        model_class = getattr(transformers, self.model_class)
        config = {key: value for key, value in (SHAPE | self.config | config).items() if value is not ...}
        model = model_class(model_class.config_class(**config))
        with torch.no_grad():
            randomize(model, GAINS | self.gains)
            if self.adjust:
                self.adjust(model)
        return model.to(torch.bfloat16).eval()


def spread(ratio, *shape):
    """Factors between 1/ratio and ratio."""
    return ratio ** (2 * torch.rand(shape) - 1)


def matrix(rows, columns):
    """Unit mean square. Rows, columns and 128 x 128 tiles differ in size, so a scale in the wrong place shows."""
    tiles = spread(1.6, -(-rows // 128), -(-columns // 128)).repeat_interleave(128, 0).repeat_interleave(128, 1)
    values = torch.randn(rows, columns) * spread(1.6, rows, 1) * spread(1.3, 1, columns) * tiles[:rows, :columns]
    return values / values.square().mean().sqrt()


def randomize(model, gains):
    embeddings = {module.weight for module in model.modules() if isinstance(module, torch.nn.Embedding)}
    for name, weight in model.named_parameters():
        stem = name.removesuffix(".weight").removesuffix(".bias")
        gain = gains.get(
            max((end for end in gains if stem.endswith("." + end) or stem == end), key=len, default=None), 1.0
        )
        if name.endswith("bias"):
            weight.normal_(0, 0.4 * gain)
        elif weight.ndim < 2:
            weight.add_(0.25 * torch.randn_like(weight).clamp(-2, 2)).mul_(gain)
        elif weight in embeddings:
            weight.copy_(gain * matrix(*weight.shape))
        elif weight.ndim == 3 and "experts" in name:
            ladder = 1.35 ** torch.linspace(-1, 1, len(weight))[torch.randperm(len(weight))]
            for expert, step in zip(weight, ladder, strict=True):
                expert.copy_(gain * step * matrix(*expert.shape) / expert.shape[1] ** 0.5)
        else:
            rows, columns = weight.flatten(1).shape
            weight.copy_((gain * spread(1.25) * matrix(rows, columns) / columns**0.5).view_as(weight))
