"""Random weights: the zoo's, but for the kinds of tensor that only towers have."""

import re

import torch

from tests.zoo.weights import randomize

TOWER = r"visual|vision_|audio_|embed_vision|embed_audio|projector|connector"
POSITIONS = r"pos_emb|position\w*_emb|class_emb|cls_token"


def randomize_with_towers(network, tower_gains, decoder_gains, norm_gain):
    """The decoder's gains are kept from the towers, whose tensors have many of the same names."""
    inside = [(f"(?:{TOWER}).*{pattern}", gain) for pattern, gain in tower_gains.items()]
    randomize(network, [*inside, (TOWER, 1.0), *decoder_gains], norm_gain)
    for name, tensor in network.state_dict().items():
        if name.endswith(("_min", "_max")):  # Gemma 4's clipping, tight enough to matter
            tensor.uniform_(1.2, 2.2).mul_(-1 if name.endswith("_min") else 1)
        elif re.search(r"lambda_\d$", name):  # InternVL's factors on each branch, which begin near zero
            tensor.copy_(1 + 0.25 * torch.randn_like(tensor))
        elif re.search(POSITIONS, name):
            tensor.normal_(0, 0.7)
