"""Random weights, each of which reaches the logits."""

import re

import torch

from tests.zoo.table import SHAPE

CONSTANTS = ".eps", ".beta", "inv_freq"


def matrix(*shape):
    """Unit mean square, with rows of different sizes."""
    values = torch.randn(shape) * 1.5 ** (2 * torch.rand(*shape[:-1], 1) - 1)
    return values / values.square().mean().sqrt()


def randomize(network, gains, norm_gain=1.0):
    """No stored tensor keeps a constant, so that one that is dropped, shifted or misplaced changes the logits.

    `gains` are pairs of a pattern and a factor, of which the first that matches a tensor's name applies.
    `norm_gain` is a further factor for the norms inside the layers.
    """
    tables = {module.weight.data_ptr() for module in network.modules() if isinstance(module, torch.nn.Embedding)}
    done = set()
    for name, tensor in network.state_dict().items():
        if tensor.data_ptr() in done or not tensor.numel():
            continue
        done.add(tensor.data_ptr())
        gain = next((gain for pattern, gain in gains if re.search(pattern, name)), 1.0)
        if name.endswith("tid2eid"):  # DeepSeek V4's experts by token
            tensor.copy_(torch.rand(len(tensor), SHAPE["n_routed_experts"]).argsort()[:, : tensor.shape[1]])
        elif not tensor.is_floating_point() or not tensor.isfinite().all() or name.endswith(CONSTANTS):
            continue
        elif name.endswith("A_log"):
            tensor.uniform_(-2.5, 0.5)
        elif re.search(r"dt_bias$|dt_proj\.bias$", name):
            tensor.uniform_(-2, 0)
        elif name.endswith(".sinks"):
            tensor.uniform_(0, 5)
        elif re.search(r"correction_bias|expert_bias|balancing_bias", name):
            tensor.normal_(0, 0.1 * gain)
        elif name.endswith("bias"):
            tensor.normal_(0, 0.3 * gain)
        elif tensor.ndim < 2 or (tensor.squeeze().ndim < 2 and "norm" in name) or name.endswith("norm.weight"):
            gain *= norm_gain if re.search(r"\.\d+\..*norm", name) else 1
            offset = float("norm" in name and not tensor.any())  # some norms are stored minus one
            tensor.add_(offset + 0.25 * torch.randn_like(tensor).clamp(-2, 2)).mul_(gain).sub_(offset)
        elif tensor.data_ptr() in tables:
            tensor.copy_(0.5 * gain * matrix(*tensor.shape))
        else:
            inputs = tensor.shape[-1] if "expert" in name or "moe" in name else tensor[0].numel()
            tensor.copy_(gain * matrix(*tensor.shape) / inputs**0.5)
