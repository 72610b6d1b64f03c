"""The cases of table.py, and the towers that came after b9222 or stand before another decoder."""

from dataclasses import replace

import torch

from tests.towers import arrangements, table
from tests.towers.table import (
    CLIP,
    DEPTH,
    FFN,
    GLM_IDS,
    HALF,
    HEADS,
    HIDDEN,
    MERGED,
    MERGING,
    STEPS,
    VIT,
    WIDTH,
    all_experts,
    decoder,
)
from tests.towers.tower import Tower
from tests.zoo.layouts import renamed
from tests.zoo.model import LATEST

# ---- Pixels


def in_merged_order(pixels):
    """Squares of 2 x 2 patches one after another, each patch as (channel, frame, y, x)."""
    grid = pixels.unfold(1, 14, 14).unfold(2, 14, 14)
    squares = grid.unflatten(2, (-1, 2)).unflatten(1, (-1, 2)).permute(1, 3, 2, 4, 0, 5, 6).flatten(0, 3)
    frames = torch.stack([squares, squares], 2)
    return {"pixel_values": frames.flatten(1), "image_grid_thw": torch.tensor([[1, *grid.shape[1:3]]])}


def frame_by_frame(pixels):
    inputs = arrangements.kimi_patches(pixels)
    return inputs | {"pixel_values": inputs["pixel_values"].flatten(1).repeat(1, 2)}


# ---- Tensors, by the names of transformers' modules, as a quantizer may save them

minimax_modules = renamed(
    (r"^vision_tower\.vision_model(\.encoder)?", "model.vision_tower"),
    ("patch_embedding", "proj"),
    (r"^multi_modal_projector", "model.multi_modal_projector"),
    (r"^patch_merge_mlp\.", "model.multi_modal_projector.merge_"),
)
_step_names = renamed(
    (r"^vision_model", "model.vision_model"),
    (r"^vit_large_projector", "model.multi_modal_projector"),
    ("conv1", "embeddings.patch_embedding"),
    ("positional_embedding", "embeddings.position_embedding.weight"),
    (r"transformer\.resblocks", "layers"),
    ("ln_pre", "pre_layernorm"),
    ("vit_downsampler", "downsampler"),
    (r"ls_(\d)\.gamma", r"lambda_\1"),
    ("c_fc", "fc1"),
    ("c_proj", "fc2"),
    (r"\.attn\.", ".self_attn."),
    ("ln_1", "layernorm_before"),
    ("ln_2", "layernorm_after"),
)


def step_modules(tensors):
    tensors = _step_names(tensors)
    for name in [name for name in tensors if "in_proj_" in name]:
        for letter, part in zip("qkv", tensors.pop(name).chunk(3), strict=True):
            tensors[name.replace("in_proj_", f"{letter}_proj.")] = part.clone()
    return tensors


def without_rim(tensors):
    """Where Muse's position table is stretched, its rim is the one place in which libmtmd differs."""
    name = next(name for name in tensors if "position_embedding_table" in name)
    inside = tensors[name].unflatten(0, (TABLE, TABLE))[1:-1, 1:-1]
    return tensors | {name: torch.nn.functional.pad(inside, (0, 0, 1, 1, 1, 1)).flatten(0, 1)}


# ---- The families

# fmt: off

TABLE = 8  # the side of Muse's position table, and so of its windows
MINIMAX_IMAGE = "]<]start of image[>[", "]<]image[>[", "]<]end of image[>["
MUSE_IMAGE = "<|image_start|>", "<|patch|>", "<|image_end|>"
STEP_IMAGE = "<im_start>", "<im_patch>", "<im_end>"

MINIMAX = Tower(decoder("minimax_m3_vl", **all_experts("num_local_experts")),
    dict(projector_hidden_size=128, projector_hidden_act="gelu", vision_feature_layer=-1,
        vision_feature_select_strategy="full", multimodal_projector_bias=True,
        vision_config=VIT | dict(model_type="clip_vision_model", image_size=2016, patch_size=14, hidden_act="gelu",
            position_embedding_type="rope", rope_mode="3d", rope_theta=10000.0,
            img_token_compression_config=dict(spatial_merge_size=2, temporal_patch_size=2))),
    dict(image_token_index=MINIMAX_IMAGE[1]),
    CLIP | MERGED | dict(patch_size=14, size=[672, 672], resample=3),
    (140, 196), LATEST, markers=MINIMAX_IMAGE, around_image=MINIMAX_IMAGE, inputs=in_merged_order)
STEP = Tower(decoder("step3p7", moe_num_experts=4, moe_top_k=4),
    dict(understand_projector_stride=2, projector_bias=False, vision_config=dict(model_type="perception_encoder",
        width=WIDTH, layers=DEPTH, heads=HEADS, mlp_ratio=FFN / WIDTH, image_size=224, patch_size=14,
        hidden_act="quick_gelu", use_cls_token=False, use_ln_post=False, ls_init_value=0.1)),
    dict(image_token_id=STEP_IMAGE[1]), CLIP, (224, 224),
    markers=(*STEP_IMAGE, "<patch_start>", "<patch_end>", "<patch_newline>"), around_image=STEP_IMAGE,
    inputs=arrangements.one_tile)
MUSE = Tower(decoder("muse_glimmer", qk_scale_factor=1.0),
    dict(out_hidden_size=4 * WIDTH, projector_hidden_size=128, vision_config=VIT | dict(num_hidden_layers=6,
        pos_emb_height=TABLE, pos_emb_width=TABLE, patch_size=14, patch_temporal=2, merge_size=2, layer_norm_eps=1e-5)),
    dict(image_token_id=MUSE_IMAGE[1]),
    STEPS | HALF | MERGED | dict(patch_size=14, resample=1, max_image_tokens=4096),
    (56, 84), LATEST, markers=MUSE_IMAGE, around_image=MUSE_IMAGE, nested=True, inputs=frame_by_frame,
    last_module="vision_projection")
QWEN4_TEXT = table.QWEN35_TEXT | all_experts("num_experts") | dict(ple_layer_ids=[1])
MISTRAL3 = table.TOWERS["mistral3"]

TOWERS = {
    "glm5_next": Tower(decoder("glm5_next", **all_experts("n_routed_experts")),
        dict(vision_config=MERGING | dict(hidden_size=WIDTH, intermediate_size=FFN, out_hidden_size=HIDDEN,
            projection_intermediate_size=160, swiglu_limit=1.0, image_size=448, patch_size=14)),
        GLM_IDS,
        STEPS | CLIP | MERGED | dict(patch_size=14, min_image_tokens=16, max_image_tokens=8000,
            image_processor_type="Glm5NextImageProcessor"),
        (130, 190), LATEST, around_image=tuple(GLM_IDS.values()), nested=True),  # both pad this size
    "minimax_m3_vl": MINIMAX,
    "minimax_m3_vl_modules": replace(MINIMAX, stored=minimax_modules),
    "step3p7": STEP,
    "step3p7_modules": replace(STEP, stored=step_modules),
    "muse_glimmer": MUSE,
    "muse_glimmer_windows": replace(MUSE, image_size=(140, 280), stored=without_rim),
    "qwen4_exp": replace(table.qwen3("qwen4_exp", QWEN4_TEXT), right_on=LATEST),
    "mistral4": replace(MISTRAL3, decoder=decoder("mistral4", **all_experts("n_routed_experts"))),
    "pixtral": replace(MISTRAL3, decoder=decoder("llava", model_type="mistral", head_dim=128, sliding_window=None),
        config=dict(vision_feature_layer=-1, vision_feature_select_strategy="full", projector_hidden_act="gelu",
            vision_config=MISTRAL3.config["vision_config"] | dict(image_size=1024, patch_size=16)),
        processor=MISTRAL3.processor | dict(patch_size=16, size=dict(longest_edge=1024)), image_size=(64, 160)),
}
QUANTIZED = [f"{name}-modelopt-nvfp4" for name in ("glm5_next", "minimax_m3_vl", "step3p7_modules", "muse_glimmer")]
CASES = table.CASES | {case: TOWERS[case.partition("-")[0]] for case in [*TOWERS, *QUANTIZED]}
