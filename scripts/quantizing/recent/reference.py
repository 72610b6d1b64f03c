"""Tokens that reach every expert and stay clear of ties, and what their logits cannot see."""

import re

import torch

from scripts.quantizing.recent.weights import TOWERS

LENGTH = 48


class RouterGaps(torch.overrides.TorchFunctionMode):
    """For each choice of experts, by token: the gap from the last one taken to the first one left, over its median."""

    def __init__(self):
        super().__init__()
        self.gaps, self.least_load = [torch.ones(LENGTH)], LENGTH

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function in (torch.topk, torch.Tensor.topk) and args[0].ndim == 2:
            k, (scores, order) = kwargs.get("k") or args[1], args[0].sort(descending=True)
            self.least_load = min(
                self.least_load, int(order[:, :k].flatten().bincount(minlength=scores.shape[1]).min())
            )
            if k < scores.shape[1]:
                gap = scores[:, k - 1] - scores[:, k]
                self.gaps.append(gap / gap.median())
        return function(*args, **kwargs)


def logits(model, tokens):
    return model(input_ids=tokens[None], use_cache=False).logits[0]


def clear_tokens(model, family, seed):
    """Random tokens, redrawn until a runtime's rounding cannot change their experts, and every expert has some."""
    ordinary, random = torch.tensor(family.vocabulary.ordinary()), torch.Generator().manual_seed(seed)
    tokens = ordinary[torch.randint(len(ordinary), (LENGTH,), generator=random)]
    for _ in range(2000):
        with RouterGaps() as watched:
            logits(model, tokens)
        close = torch.stack(watched.gaps).amin(0) < 0.3
        if not close.any():
            if watched.least_load >= 4:
                return tokens
            close[:] = True
        tokens[close] = ordinary[torch.randint(len(ordinary), (int(close.sum()),), generator=random)]
    raise RuntimeError("no tokens with clear routing")


def nmse(got, want):
    return float((got - want).square().sum() / want.square().sum())


def faint_slots(model, tokens):
    """The decoder's matrices, each expert apart, that could be twice as large without an NMSE of 1e-2."""

    def centred():
        values = logits(model, tokens)
        return values - values.mean(-1, keepdim=True)

    want, faint = centred(), {}
    for name, weight in model.named_parameters():
        if weight.ndim > 1 and not re.search(TOWERS + "|conv1d", name):
            for i, part in enumerate(weight if weight.ndim == 3 else [weight]):
                part *= 2
                if (error := nmse(centred(), want)) < 1e-2:
                    faint[re.sub(r".*layers\.|\.weight", "", name) + f"[{i}]" * (weight.ndim == 3)] = f"{error:.0e}"
                part /= 2
    return faint
