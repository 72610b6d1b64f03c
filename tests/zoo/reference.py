"""The logits of transformers, for tokens on which rounding cannot change a router's choice."""

import numpy as np
import torch


class Margins(torch.overrides.TorchFunctionMode):
    """Records, for each token, its closest call in any top-k: routers and sparse attention's indexers."""

    def __init__(self, length):
        super().__init__()
        self.closest = torch.full((length,), torch.inf)

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if function in (torch.topk, torch.Tensor.topk):
            scores, taken = args[0].float(), result[0].shape[-1]
            if scores.numel() == len(self.closest) * scores.shape[-1] and taken < scores.shape[-1]:
                scores = scores.reshape(len(self.closest), -1).sort(descending=True).values
                margins = (scores[:, taken - 1] - scores[:, taken]) / scores[scores.abs() < 1e9].std()
                self.closest = self.closest.minimum(margins.where(scores[:, taken] > -1e9, torch.inf))
        return result


def reference(network, length, margin, redraws):
    """Ordinary tokens and their logits. Tokens near a tie are redrawn, and the clearest attempt is kept."""
    tokens, attempts = torch.randint(16, 480, (length,)), []
    for _ in range(redraws):
        with Margins(length) as margins:
            logits = network(input_ids=tokens[None], use_cache=False).logits[0]
        attempts.append((margins.closest.min().item(), tokens, logits))
        unsure = margins.closest < margin
        if not unsure.any():
            break
        tokens = torch.where(unsure, torch.randint(16, 480, (length,)), tokens)
    _, tokens, logits = max(attempts, key=lambda attempt: attempt[0])
    if not logits.isfinite().all():
        raise ValueError("the logits are not finite")
    return {"tokens": tokens.numpy().astype(np.int32), "logits": logits.float().numpy()}
