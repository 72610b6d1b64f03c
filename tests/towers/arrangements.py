"""How a family's tower takes an image's pixels, and how libmtmd lays out the rows that come back."""

import torch

# ---- From normalized pixels [3, height, width] to the network's arguments


def _patches(pixels, size):
    """[rows, columns, channel, y, x]"""
    return pixels.unfold(1, size, size).unfold(2, size, size).permute(1, 2, 0, 3, 4)


def _flat_patches(pixels, size):
    """The grid's shape, and [1, patches, (y, x, channel)]."""
    grid = _patches(pixels, size).permute(0, 1, 3, 4, 2)
    return grid.shape[:2], grid.flatten(2).flatten(0, 1)[None]


def one_tile(pixels):
    return {"pixel_values": pixels[None]}


def gemma4_unified_patches(pixels):
    shape, patches = _flat_patches(pixels, 48)
    places = torch.cartesian_prod(*map(torch.arange, shape)).flip(-1)
    return {"pixel_values": patches, "image_position_ids": places[None]}


def kimi_patches(pixels):
    grid = _patches(pixels, 14)
    return {"pixel_values": grid.flatten(0, 1), "image_grid_thw": torch.tensor([[1, *grid.shape[:2]]])}


def lfm2_patches(pixels):
    shape, patches = _flat_patches(pixels, 16)
    mask = torch.ones(patches.shape[:2], dtype=torch.int32)
    return {"pixel_values": patches, "spatial_shapes": torch.tensor([shape]), "pixel_attention_mask": mask}


# ---- From the tower's output to [rows, width]. `embedding(token)` is the decoder's row for a token.


def in_order(output, embedding):
    return torch.cat([part.reshape(-1, part.shape[-1]) for part in output.pooler_output])


def with_deepstack(output, embedding):
    """The features for the decoder's first layers are further columns."""
    return torch.cat([torch.cat(list(part)) for part in (output.pooler_output, *output.deepstack_features)], -1)


def in_four_broken_lines(output, embedding):
    lines = in_order(output, embedding).unflatten(0, (4, -1))
    breaks = embedding("[IMG_BREAK]").expand(4, 1, -1)
    return torch.cat([lines, breaks], 1).flatten(0, 1)[:-1]


def in_four_columns(output, embedding):
    """libmtmd gives Llama 4's tile column by column, whatever the file holds."""
    return in_order(output, embedding).unflatten(0, (4, -1)).transpose(0, 1).flatten(0, 1)


def twice(output, embedding):
    """libmtmd encodes Idefics3's lone tile, and then the whole image, which is that tile again."""
    return in_order(output, embedding).repeat(2, 1)
