"""The tower of Idefics3 and SmolVLM: SigLIP, whose patches are joined in squares and projected."""

from gguf_tools import limits
from gguf_tools.architectures.encoder import Encoder, Sense
from gguf_tools.architectures.parts.part import linear
from gguf_tools.architectures.parts.pictures import merging
from gguf_tools.architectures.parts.siglip import SIGLIP_BODIES, SIGLIP_DEFAULTS, siglip
from gguf_tools.architectures.parts.tower_steps import no_square_feed_forward
from gguf_tools.architectures.scope import Slots

TILES_ON_A_SIDE = 4  # by default


def tiles(sense: Sense) -> None:
    """A picture is scaled to a longest edge, and cut into tiles of the tower's size."""
    processor, tile = sense.processor, sense.config.integer("image_size")
    processor.section("max_image_size").expect("longest_edge", tile)
    longest = processor.section("size").integer("longest_edge", TILES_ON_A_SIDE * tile, most=limits.PICTURE)
    sense.keys["preproc_image_size"] = longest if processor.flag("do_image_splitting", True) else tile


def connector(sense: Sense) -> Slots:
    joined = merging(sense, sense.whole, "scale_factor", sense.whole.integer("scale_factor", 2))
    yield from linear(sense.module("connector"), "modality_projection.proj", "mm.model.fc", sense.text.width, joined)


IDEFICS3_VISION = Encoder(
    "idefics3",
    SIGLIP_BODIES,
    defaults=SIGLIP_DEFAULTS | {"hidden_size": 1152, "num_attention_heads": 16, "patch_size": 32},
    steps=[no_square_feed_forward, *siglip(), tiles, connector],
)
