"""E2M1 codes, two to a byte."""

import torch

from tests.zoo.layouts import E2M1


def fp4(codes):
    """Their values, low nibble first."""
    return torch.cat([E2M1, -E2M1])[torch.stack([codes & 15, codes >> 4], -1).flatten(-2).long()]
