"""LFM2-VL's tower: SigLIP 2 on pictures of any shape, whose patches are joined in squares for a perceptron."""

from gguf_tools import limits
from gguf_tools.architectures.encoder import Encoder, Sense
from gguf_tools.architectures.parts.part import norm
from gguf_tools.architectures.parts.pictures import merging, square_side
from gguf_tools.architectures.parts.siglip import SIGLIP_BODIES, SIGLIP_DEFAULTS, siglip
from gguf_tools.architectures.parts.tower_steps import GELU, perceptron
from gguf_tools.architectures.scope import Slots
from gguf_tools.storage import Settings

RESAMPLING = {1: "lanczos", 2: "bilinear", 3: "bicubic"}  # by Pillow's numbers


def size_of_position_table(config: Settings) -> int:
    return square_side(config, "num_patches") * config.integer("patch_size")


def unused_blocks(sense: Sense) -> None:
    """The first release stores a last block that its own code does not build."""
    unused = -1 - sense.whole.integer("vision_feature_layer", -1, least=-sense.depth, most=-1)
    for index in range(sense.depth - unused, sense.depth):
        sense.body.drop(f"encoder.layers.{index}.", "the tower's blocks after vision_feature_layer")
    sense.config = sense.config.with_values(num_hidden_layers=sense.depth - unused)


def tiles(sense: Sense) -> None:
    processor = sense.processor
    processor.expect("resample", *RESAMPLING)
    least = processor.integer("min_tiles", 2, most=limits.TILES)
    most = processor.integer("max_tiles", 10, least=least, most=limits.TILES)
    splits = processor.flag("do_image_splitting", True)
    sense.keys |= {
        "image_resize_algo": RESAMPLING[processor.integer("resample", 2)],
        "preproc_min_tiles": least if splits else 1,
        "preproc_max_tiles": most if splits else 1,
        "preproc_tile_size": processor.integer("tile_size", 512, most=limits.PICTURE),
        "preproc_max_pixels_tolerance": processor.number("max_pixels_tolerance", 2.0),
    }


def projector(sense: Sense) -> Slots:
    whole, stored = sense.whole, sense.module("multi_modal_projector")
    whole.expect("projector_hidden_act", *GELU)
    whole.expect("projector_bias", True)
    joined = merging(sense, whole, "downsample_factor", whole.integer("downsample_factor", 2))
    if whole.flag("projector_use_layernorm", True):
        yield from norm(stored, "layer_norm", "mm.input_norm", joined, bias=True)
    inner = whole.integer("projector_hidden_size", 2560)
    yield from perceptron(stored, {"mm.1": "linear_1", "mm.2": "linear_2"}, joined, inner, sense.text.width)


LFM2_VISION = Encoder(
    "lfm2",
    SIGLIP_BODIES,
    defaults=SIGLIP_DEFAULTS | {"num_patches": 256, "image_size": size_of_position_table},
    steps=[unused_blocks, *siglip(patches_are_a_matrix=True), tiles, projector],
)
