"""Gemma 3's tower: SigLIP, whose patches are averaged in squares, normed and projected."""

from gguf_tools.architectures.encoder import Encoder, Sense
from gguf_tools.architectures.parts.pictures import grid_side, merging, square_side
from gguf_tools.architectures.parts.siglip import SIGLIP_BODIES, SIGLIP_DEFAULTS, siglip
from gguf_tools.architectures.parts.tower_steps import no_square_feed_forward
from gguf_tools.architectures.scope import Slots


def projector(sense: Sense) -> Slots:
    whole, key = sense.whole.with_defaults(mm_tokens_per_image=256), "mm_tokens_per_image"
    merging(sense, whole, key, grid_side(sense) // square_side(whole, key))
    stored = sense.module("multi_modal_projector")
    yield "mm.soft_emb_norm.weight", stored.take("mm_soft_emb_norm.weight", sense.width).map(lambda values: values + 1)
    yield "mm.input_projection.weight", stored.take("mm_input_projection_weight", sense.width, sense.text.width)


GEMMA3_VISION = Encoder(
    "gemma3", SIGLIP_BODIES, defaults=SIGLIP_DEFAULTS, steps=[no_square_feed_forward, *siglip(), projector]
)
