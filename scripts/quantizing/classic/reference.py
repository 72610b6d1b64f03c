"""The logits of transformers in float32, with the stored weights dequantized and nothing else quantized."""

import json
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers

from scripts.quantizing.classic.decoding import write_dequantized

LENGTH = 32


def load(folder, dtype, **options):
    model_class = getattr(transformers, json.loads((folder / "config.json").read_text())["architectures"][0])
    model, report = model_class.from_pretrained(folder, dtype=dtype, output_loading_info=True, **options)
    assert not any(report.values()), report
    return model.eval()


def near_ties(model, tokens):
    """The positions at which some router would pick other experts if its input were off by a tenth."""
    unsure = torch.zeros(len(tokens), dtype=torch.bool)

    def choice(output):
        outputs = output if isinstance(output, tuple) else (output,)
        picked = next((o for o in outputs if not o.is_floating_point()), None)
        if picked is None:
            picked = outputs[0].topk(model.config.get_text_config().num_experts_per_tok).indices
        return picked.reshape(len(tokens), -1).sort().values

    def probe(router, inputs, output):
        hidden, *rest = inputs
        for _ in range(32):
            noisy = hidden + 0.1 * hidden.std(-1, keepdim=True) * torch.randn_like(hidden)
            unsure.logical_or_((choice(router.forward(noisy, *rest)) != choice(output)).any(-1))

    hooks = [
        module.register_forward_hook(probe)
        for name, module in model.named_modules()
        if name.endswith((".gate", ".router"))
    ]
    model(tokens[None])
    for hook in hooks:
        hook.remove()
    return unsure


def pick_tokens(model):
    """Random ordinary tokens, redrawn until every routing decision is clear."""
    torch.manual_seed(0)
    tokens = torch.randint(16, 480, (LENGTH,))
    for _ in range(1000):
        unsure = near_ties(model, tokens)
        if not unsure.any():
            return tokens
        tokens = torch.where(unsure, torch.randint(16, 480, (LENGTH,)), tokens)
    raise RuntimeError("found no tokens with clear routing")


@torch.no_grad()
def write_reference(folder, tokens=None):
    with tempfile.TemporaryDirectory() as plain:
        write_dequantized(folder, Path(plain))
        model = load(Path(plain), torch.float32, attn_implementation="eager")
        tokens = pick_tokens(model) if tokens is None else torch.as_tensor(tokens).long()
        logits = model(tokens[None]).logits[0]
    assert logits.isfinite().all()
    np.savez(folder / "reference.npz", tokens=tokens.numpy().astype(np.int32), logits=logits.numpy())
