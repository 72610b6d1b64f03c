"""From the files that save_pretrained writes to those that are published, where the two differ."""

import torch

from tests.zoo.layouts import renamed

in_vision_model = renamed((r"vision_tower\.(?!vision_model)", "vision_tower.vision_model."))
kimi_names = renamed((r"encoder\.patch_embed", "patch_embed"))
_internvl_names = renamed(
    (r"^vision_tower", "vision_model"),
    (r"\.layer\.", ".layers."),
    (r"attention\.projection_layer", "attn.proj"),
    ("lambda_", "ls"),
    ("layernorm_before", "norm1"),
    ("layernorm_after", "norm2"),
    ("cls_token", "class_embedding"),
    ("position_embeddings", "position_embedding"),
    (r"patch_embeddings\.projection", "patch_embedding"),
    (r"multi_modal_projector\.layer_norm", "mlp1.0"),
    (r"multi_modal_projector\.linear_1", "mlp1.1"),
    (r"multi_modal_projector\.linear_2", "mlp1.3"),
)
_SIZES = "hidden_size", "intermediate_size", "num_attention_heads", "num_hidden_layers"


def moonshot(tensors, config):
    """Kimi K2.5 has config keys of its own."""
    saved, text = config["vision_config"], config["text_config"]
    vision = {f"vt_{key}": saved[key] for key in _SIZES} | {
        "init_pos_emb_height": saved["pos_emb_height"],
        "init_pos_emb_width": saved["pos_emb_width"],
        "init_pos_emb_time": 4,
        "pos_emb_type": "divided_fixed",
        "patch_size": 14,
        "merge_kernel_size": [2, 2],
        "merge_type": "sd2_tpool",
        "mm_hidden_size": config["projection_hidden_size"],
        "mm_projector_type": "patchmerger",
        "projector_hidden_act": "gelu",
        "projector_ln_eps": 1e-5,
        "text_hidden_size": text["hidden_size"],
        "video_attn_type": "spatial_temporal",
    }
    return tensors, {key: config[key] for key in ("architectures", "model_type", "dtype", "tie_word_embeddings")} | {
        "media_placeholder_token_id": config["image_token_id"],
        "text_config": text | {"architectures": ["DeepseekV3ForCausalLM"], "model_type": "kimi_k2"},
        "vision_config": vision,
    }


def opengvlab(tensors, config):
    """InternVL has its own class and names, and Q, K and V in one tensor."""
    tensors = dict(tensors)
    for name in [name for name in tensors if "attention.q_proj" in name]:
        parts = [tensors.pop(name.replace("q_proj", f"{part}_proj")) for part in "qkv"]
        tensors[name.replace("attention.q_proj", "attn.qkv")] = torch.cat(parts)
    saved = config["vision_config"]
    vision = {key: saved[key] for key in (*_SIZES, "hidden_act", "layer_norm_eps", "norm_type")} | {
        "architectures": ["InternVisionModel"],
        "model_type": "intern_vit_6b",
        "image_size": saved["image_size"][0],
        "patch_size": saved["patch_size"][0],
        "num_channels": 3,
        "qk_normalization": saved["use_qk_norm"],
        "qkv_bias": saved["attention_bias"],
    }
    return _internvl_names(tensors), {
        "architectures": ["InternVLChatModel"],
        "model_type": "internvl_chat",
        "torch_dtype": "bfloat16",
        "llm_config": config["text_config"],
        "vision_config": vision,
        "downsample_ratio": config["downsample_ratio"],
        "force_image_size": vision["image_size"],
        "dynamic_image_size": True,
        "min_dynamic_patch": 1,
        "max_dynamic_patch": 12,
        "use_thumbnail": True,
        "ps_version": "v2",
        "select_layer": -1,
    }
