"""The families: a decoder of the zoo, its towers, and the settings of its processor."""

from dataclasses import replace

from tests.towers import arrangements, layouts
from tests.towers.tower import Tower
from tests.zoo.model import BOTH, LATEST, NOWHERE, Model
from tests.zoo.table import MODELS, SHAPE, mrope, rope

# fmt: off

VOCAB_SIZE = 544  # the zoo's tokens, and room for markers
HIDDEN = SHAPE["hidden_size"]
# The feed-forward width is a multiple of 16 but not of 32, like the 4304 of Qwen3.5, Gemma 4 and Kimi K2.5.
WIDTH, FFN, HEADS, DEPTH = 64, 144, 2, 4
VIT = dict(hidden_size=WIDTH, intermediate_size=FFN, num_attention_heads=HEADS, num_hidden_layers=DEPTH)
SIGLIP = VIT | dict(hidden_act="gelu_pytorch_tanh", layer_norm_eps=1e-6, num_channels=3, vision_use_head=False)

HALF = dict(image_mean=[0.5] * 3, image_std=[0.5] * 3)
CLIP = dict(image_mean=[0.48145466, 0.4578275, 0.40821073], image_std=[0.26862954, 0.26130258, 0.27577711])
IMAGENET = dict(image_mean=[0.485, 0.456, 0.406], image_std=[0.229, 0.224, 0.225])
STEPS = dict(do_convert_rgb=True, do_resize=True, do_rescale=True, do_normalize=True, rescale_factor=1 / 255,
    resample=3)


def decoder(name, **config):
    return replace(MODELS[name], config=MODELS[name].config | dict(vocab_size=VOCAB_SIZE) | config)


def all_experts(key):
    """Every token takes each of them, so that no router is ever near a tie."""
    return {key: 4, "num_experts_per_tok": 4}


# ---- Qwen and GLM

THETA = 30.0  # so low that M-RoPE's sections for height and width turn within a small image
MERGING = dict(depth=DEPTH, num_heads=HEADS, spatial_merge_size=2, temporal_patch_size=2)
MERGED = dict(merge_size=2, temporal_patch_size=2)
QWEN_IDS = dict(vision_start_token_id="<|vision_start|>", image_token_id="<|image_pad|>",
    vision_end_token_id="<|vision_end|>", video_token_id="<|video_pad|>")
QWEN_IMAGE = "<|vision_start|>", "<|image_pad|>", "<|vision_end|>"
GLM_IDS = dict(image_start_token_id="<|begin_of_image|>", image_token_id="<|image|>",
    image_end_token_id="<|end_of_image|>")
QWEN35_TEXT = rope(THETA, mrope_section=[11, 11, 10], mrope_interleaved=True, partial_rotary_factor=0.25) | dict(
    num_hidden_layers=2, full_attention_interval=2)
QWEN3_TEXT = mrope(THETA, [11, 11, 10], mrope_interleaved=True) | dict(head_dim=64, num_hidden_layers=3)


def qwen2(name, processor_class, **vision):
    vision = MERGING | dict(in_chans=3, patch_size=14, spatial_patch_size=14) | vision
    processor = CLIP | MERGED | dict(min_pixels=3136, max_pixels=12845056, patch_size=14,
        image_processor_type="Qwen2VLImageProcessor", processor_class=processor_class)
    text = decoder(name, rope_theta=THETA, rope_scaling=dict(type="mrope", mrope_section=[8, 12, 12]))
    return Tower(text, dict(vision_config=vision), QWEN_IDS, processor, (168, 280), around_image=QWEN_IMAGE)


def qwen3(name, text, deepstack=(), ffn=FFN):
    vision = MERGING | dict(model_type=name, hidden_size=WIDTH, intermediate_size=ffn, out_hidden_size=HIDDEN,
        hidden_act="gelu_pytorch_tanh", in_channels=3, patch_size=16, num_position_embeddings=256,
        deepstack_visual_indexes=list(deepstack))
    processor = HALF | MERGED | dict(size=dict(longest_edge=16777216, shortest_edge=65536), patch_size=16,
        image_processor_type="Qwen2VLImageProcessorFast", processor_class="Qwen3VLProcessor")
    # The image has the grid of the position table, which b9222 resamples in its own way.
    return Tower(decoder(name, **text), dict(vision_config=vision), QWEN_IDS, processor, (256, 256),
        around_image=QWEN_IMAGE, rows=arrangements.with_deepstack if deepstack else arrangements.in_order)


def glm(name, sections, **text):
    vision = MERGING | dict(model_type=name, hidden_size=WIDTH, intermediate_size=FFN, out_hidden_size=HIDDEN,
        hidden_act="silu", attention_bias=False, in_channels=3, image_size=112, patch_size=14, rms_norm_eps=1e-5)
    processor = CLIP | MERGED | dict(size=dict(shortest_edge=12544, longest_edge=9633792), do_rescale=True,
        patch_size=14, image_processor_type="Glm4vImageProcessor", processor_class="Glm4vProcessor")
    text |= rope(THETA, mrope_section=sections, partial_rotary_factor=0.5)
    return Tower(decoder(name, **text), dict(vision_config=vision), GLM_IDS, processor, (140, 196),
        around_image=tuple(GLM_IDS.values()))


# ---- Gemma 4

GEMMA4_IDS = dict(boi_token_id="<|image>", image_token_id="<|image|>", eoi_token_id="<image|>",
    boa_token_id="<|audio>", audio_token_id="<|audio|>", eoa_token_index="<audio|>", video_token_id="<|video|>")
GEMMA4_VISION = VIT | dict(model_type="gemma4_vision", num_hidden_layers=2, num_key_value_heads=HEADS,
    head_dim=WIDTH // HEADS, patch_size=16, pooling_kernel_size=3, position_embedding_size=128, rms_norm_eps=1e-6,
    hidden_activation="gelu_pytorch_tanh") | rope(100.0)
GEMMA4_CONFORMER = dict(model_type="gemma4_audio", hidden_size=WIDTH, num_hidden_layers=2, num_attention_heads=HEADS,
    subsampling_conv_channels=[128, 32], output_proj_dims=96, conv_kernel_size=5, attention_chunk_size=12,
    attention_context_left=13, attention_context_right=0, attention_logit_cap=50.0, residual_weight=0.5,
    rms_norm_eps=1e-6, use_clipped_linears=True)


def gemma4(name, kind, vision, audio=None, **more):
    processor = STEPS | dict(do_normalize=False, image_mean=[0.0] * 3, image_std=[1.0] * 3, image_seq_length=280,
        max_soft_tokens=280, patch_size=16, pooling_kernel_size=3, image_processor_type=f"{kind}ImageProcessor")
    sound = audio and dict(feature_extractor_type=f"{kind}AudioFeatureExtractor", sampling_rate=16000)
    return Tower(decoder(name, vocab_size_per_layer_input=VOCAB_SIZE), dict(vision_config=vision, audio_config=audio),
        GEMMA4_IDS, processor, (14 * 48, 20 * 48), LATEST, sound=sound, nested=True, gains={"[qk]_norm": 0.6}, **more)


# ---- All of them

INTERNVL = Tower(
    Model("InternVLForConditionalGeneration", 2, BOTH,
        dict(model_type="qwen2", architectures=["Qwen2ForCausalLM"], rope_theta=1e6, vocab_size=VOCAB_SIZE), "qwen2"),
    dict(downsample_ratio=0.5, image_seq_length=16, projector_hidden_act="gelu", vision_config=VIT | dict(
        model_type="internvl_vision", attention_bias=True, hidden_act="gelu", image_size=[112, 112],
        patch_size=[14, 14], layer_norm_eps=1e-6, norm_type="layer_norm", use_qk_norm=False, use_mean_pooling=True)),
    dict(image_token_id="<IMG_CONTEXT>"),
    STEPS | IMAGENET | dict(size=dict(height=112, width=112), crop_to_patches=False, min_patches=1, max_patches=12,
        image_processor_type="GotOcr2ImageProcessorFast", processor_class="InternVLProcessor"),
    (112, 112), markers=("<img>", "</img>"))

TOWERS = {
    "qwen2_vl": qwen2("qwen2_vl", "Qwen2VLProcessor", embed_dim=WIDTH, mlp_ratio=4, hidden_size=HIDDEN),
    "qwen2_5_vl": qwen2("qwen2_5_vl", "Qwen2_5_VLProcessor", hidden_size=WIDTH, intermediate_size=FFN,
        out_hidden_size=HIDDEN, hidden_act="silu", window_size=112, fullatt_block_indexes=[1, 3], tokens_per_second=2),
    "qwen3_vl": qwen3("qwen3_vl", QWEN3_TEXT, deepstack=[0, 2]),
    "qwen3_vl_moe": qwen3("qwen3_vl_moe", QWEN3_TEXT | all_experts("num_experts"), deepstack=[0, 2]),
    "qwen3_5": qwen3("qwen3_5", QWEN35_TEXT),
    "qwen3_5_even": qwen3("qwen3_5", QWEN35_TEXT, ffn=128),  # every row is whole NVFP4 blocks of 64
    "qwen3_5_moe": qwen3("qwen3_5_moe", QWEN35_TEXT | all_experts("num_experts")),
    "glm4v": glm("glm4v", [4, 6, 6]),
    "glm4v_moe": glm("glm4v_moe", [8, 12, 12], **all_experts("n_routed_experts")),
    "gemma3": Tower(decoder("gemma3"),
        dict(mm_tokens_per_image=16,
            vision_config=SIGLIP | dict(model_type="siglip_vision_model", image_size=112, patch_size=14)),
        dict(boi_token_index="<start_of_image>", eoi_token_index="<end_of_image>",
            image_token_index="<image_soft_token>"),
        STEPS | HALF | dict(resample=2, image_seq_length=16, size=dict(height=112, width=112), do_pan_and_scan=None,
            image_processor_type="Gemma3ImageProcessor", processor_class="Gemma3Processor"),
        (112, 112), stored=layouts.in_vision_model),
    "gemma4": gemma4("gemma4", "Gemma4", GEMMA4_VISION | dict(standardize=True, use_clipped_linears=False)),
    "gemma4_e": gemma4("gemma4.e", "Gemma4", GEMMA4_VISION | dict(standardize=False, use_clipped_linears=True),
        GEMMA4_CONFORMER),
    "gemma4_unified": gemma4("gemma4_unified", "Gemma4Unified",
        dict(model_type="gemma4_unified_vision", patch_size=16, pooling_kernel_size=3, mm_embed_dim=HIDDEN,
            mm_posemb_size=32, output_proj_dims=HIDDEN, rms_norm_eps=1e-6),
        dict(model_type="gemma4_unified_audio", audio_embed_dim=640, rms_norm_eps=1e-6),
        inputs=arrangements.gemma4_unified_patches),
    "mistral3": Tower(decoder("mistral3"),
        dict(spatial_merge_size=2, vision_config=VIT | dict(model_type="pixtral", head_dim=WIDTH // HEADS,
            image_size=1540, patch_size=14, num_channels=3, hidden_act="silu", rope_theta=10000.0)),
        dict(image_token_index="[IMG]"),
        STEPS | CLIP | dict(patch_size=14, size=dict(longest_edge=1540),
            image_processor_type="PixtralImageProcessorFast", processor_class="PixtralProcessor"),
        (112, 168), markers=("[IMG_END]", "[IMG_BREAK]"), rows=arrangements.in_four_broken_lines),
    "llama4": Tower(decoder("llama4", **all_experts("num_local_experts")),
        dict(vision_config=VIT | dict(model_type="llama4_vision_model", intermediate_size=4 * WIDTH, image_size=112,
            patch_size=14, vision_output_dim=128, projector_input_dim=128, projector_output_dim=128, hidden_act="gelu",
            norm_eps=1e-5, pixel_shuffle_ratio=0.5, num_channels=3, multi_modal_projector_bias=False,
            rope_theta=10000)),
        dict(boi_token_index="<|image_start|>", eoi_token_index="<|image_end|>", image_token_index="<|patch|>"),
        STEPS | HALF | dict(resample=2, max_patches=16, resize_to_max_canvas=False, size=dict(height=112, width=112),
            image_processor_type="Llama4ImageProcessorFast", processor_class="Llama4Processor"),
        (112, 112), inputs=arrangements.one_tile, rows=arrangements.in_four_columns),
    "kimi_k25": Tower(decoder("kimi_k25", **all_experts("n_routed_experts")),
        dict(projection_hidden_size=WIDTH, vision_config=VIT | dict(pos_emb_height=8, pos_emb_width=8)),
        dict(image_token_id="<|media_pad|>"),
        dict(media_proc_cfg=HALF | dict(in_patch_limit=16384, patch_size=14, merge_kernel_size=2,
            patch_limit_on_one_side=512)),
        (140, 196), markers=("<|media_begin|>", "<|media_content|>", "<|media_end|>"),
        inputs=arrangements.kimi_patches, stored=layouts.kimi_names, published=layouts.moonshot),
    "idefics3": Tower(decoder("idefics3"),
        dict(scale_factor=2, vision_config=SIGLIP | dict(model_type="idefics3", image_size=128, patch_size=16)),
        dict(image_token_id="<image>"),
        STEPS | HALF | dict(resample=1, do_image_splitting=True, do_pad=True, max_image_size=dict(longest_edge=128),
            size=dict(longest_edge=128), image_processor_type="Idefics3ImageProcessor",
            processor_class="Idefics3Processor"),
        (128, 128), markers=("<fake_token_around_image>", "<global-img>", "<row_1_col_1>"), rows=arrangements.twice),
    "lfm2_vl": Tower(decoder("lfm2_vl"),
        dict(downsample_factor=2, projector_hidden_size=128, projector_bias=True, projector_hidden_act="gelu",
            vision_config=SIGLIP | dict(model_type="siglip2_vision_model", num_patches=256, patch_size=16)),
        dict(image_token_id="<image>"),
        STEPS | HALF | dict(resample=2, do_image_splitting=True, downsample_factor=2, encoder_patch_size=16,
            min_tiles=2, max_tiles=10, min_image_tokens=64, max_image_tokens=256, max_pixels_tolerance=2.0,
            tile_size=512, use_thumbnail=True, image_processor_type="Lfm2VlImageProcessorFast"),
        (224, 320), markers=("<|image_start|>", "<|image_end|>", "<|img_thumbnail|>"), nested=True,
        inputs=arrangements.lfm2_patches, stored=layouts.in_vision_model),
    "internvl": replace(INTERNVL, published=layouts.opengvlab),
    "internvl_hf": INTERNVL,
    "llava": Tower(decoder("llava"),
        dict(projector_hidden_act="gelu", vision_feature_layer=-2, vision_feature_select_strategy="default",
            vision_config=VIT | dict(model_type="clip_vision_model", image_size=112, patch_size=14, projection_dim=48)),
        dict(image_token_index="<image>"),
        STEPS | CLIP | dict(do_center_crop=True, crop_size=dict(height=112, width=112), size=dict(shortest_edge=112),
            image_processor_type="CLIPImageProcessor", processor_class="LlavaProcessor"),
        (112, 112), NOWHERE, stored=layouts.in_vision_model),
}

# A case is a family, and after a hyphen a recipe of quantize.py.
QUANTIZED = ["qwen3_5-modelopt-nvfp4-text", "qwen3_5-modelopt-nvfp4", "qwen3_5_even-modelopt-nvfp4",
    "qwen3_5-modelopt-fp8", "qwen3_5-ct-fp8", "gemma3-ct-nvfp4", "gemma3-ct-fp8", "gemma4-modelopt-nvfp4-text",
    "gemma4-modelopt-nvfp4", "mistral3-modelopt-nvfp4"]
CASES = {case: TOWERS[case.partition("-")[0]] for case in [*TOWERS, *QUANTIZED] if case != "qwen3_5_even"}
