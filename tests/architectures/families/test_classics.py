"""The families from before Llama, and those built like them. The zoo has the usual model of each."""

import numpy as np
import pytest

from gguf_tools.architectures import find_family
from gguf_tools.errors import UnsupportedError
from gguf_tools.storage import Settings
from tests.support.files import edit_json, edit_tensors
from tests.support.models import build_model
from tests.support.stand_ins import shapes_of
from tests.support.variants import assert_exact, assert_exact_on_latest, assert_refused, yarn

UNGROUPED = {"num_key_value_heads": 4}
# transformers would pass over these, yet save them.
NO_SIZES = {"num_key_value_heads": None, "intermediate_size": None}
SIX_HEADS = NO_SIZES | {"hidden_size": 96, "num_attention_heads": 6}  # ALiBi's slopes are irregular then
VARIANTS = {
    "gpt2 scaled by layer": ("gpt2", NO_SIZES | {"scale_attn_weights": False, "scale_attn_by_inverse_layer_idx": True}),
    "starcoder ungrouped": ("gpt_bigcode", NO_SIZES | {"multi_query": False}),
    "starcoder2 untied": ("starcoder2", {"tie_word_embeddings": False, "norm_epsilon": 0.01}),
    "redpajama": ("gpt_neox", UNGROUPED | {"use_parallel_residual": False, "rotary_pct": 1.0}),
    "bloom with six heads": ("bloom", SIX_HEADS),
    "falcon 11b": (
        "falcon",
        NO_SIZES | {"new_decoder_architecture": True, "num_kv_heads": 2, "num_ln_in_parallel_attn": 1},
    ),
    "mpt storywriter": ("mpt", SIX_HEADS | {"attn_config": {"clip_qkv": 1.5}}),
    "stablelm 12b": ("stablelm", {"use_parallel_residual": True, "qk_layernorm": True}),
    "nemotron with biases": ("nemotron", {"attention_bias": True, "mlp_bias": True}),
    "olmo tied": ("olmo", {"tie_word_embeddings": True}),
    "olmo3 with its own gain": (
        "olmo3",
        {"num_hidden_layers": 4, "sliding_window": 8, "rope_scaling": yarn(rope_theta=5e5, attention_factor=1.5)},
    ),
}


@pytest.mark.parametrize(("model_type", "settings"), VARIANTS.values(), ids=VARIANTS)
def test_variants(model_type, settings, tmp_path, out):
    assert_exact(build_model(tmp_path, model_type, **settings), tmp_path, out)


def test_gpt2_as_published_has_no_prefix_and_stores_its_masks(tmp_path, out):
    model = build_model(tmp_path, "gpt2", **NO_SIZES)
    with edit_tensors(tmp_path) as tensors:
        for name in list(tensors):
            tensors[name.removeprefix("transformer.")] = tensors.pop(name)
        tensors["h.0.attn.bias"] = np.tri(8, dtype=np.float32)[None, None]
        tensors["h.0.attn.masked_bias"] = np.array(-1e4, np.float32)
    assert_exact(model, tmp_path, out)


def test_falcon_40b_under_its_first_config(tmp_path, out):
    model = build_model(tmp_path, "falcon", new_decoder_architecture=True, num_kv_heads=2, **NO_SIZES)
    with edit_json(tmp_path) as config:
        config.clear()
        config.update(architectures=["RWForCausalLM"], vocab_size=512, hidden_size=64, n_layer=2, n_head=4, n_head_kv=2)
    assert_exact(model, tmp_path, out)


def test_minitron_needs_the_newest_build(tmp_path, out):
    assert_exact_on_latest(build_model(tmp_path, "nemotron", head_dim=32), tmp_path, out)


def test_dbrx_as_published():
    config = {"model_type": "dbrx", "d_model": 6144, "n_heads": 48, "n_layers": 40, "vocab_size": 100352}
    config["attn_config"] = {"clip_qkv": 8, "kv_n_heads": 8, "rope_theta": 500000}
    config["ffn_config"] = {"ffn_hidden_size": 10752, "moe_num_experts": 16, "moe_top_k": 4}
    shapes = shapes_of(config)
    assert shapes["transformer.blocks.39.norm_attn_norm.attn.Wqkv.weight"] == (8192, 6144)
    assert shapes["transformer.blocks.39.ffn.experts.mlp.w2"] == (172032, 6144)


@pytest.mark.parametrize(
    ("model_type", "key", "settings"),
    [
        ("gpt2", "activation_function", {"activation_function": "relu"}),
        ("gpt2", "add_cross_attention", {"add_cross_attention": True}),
        ("gpt_bigcode", "scale_attn_weights", {"scale_attn_weights": False}),
        ("starcoder2", "use_bias", {"use_bias": False}),
        ("starcoder2", "sliding_window", {"sliding_window": 128}),
        ("gpt_neox", "attention_bias", {"attention_bias": False}),
        ("bloom", "apply_residual_connection_post_layernorm", {"apply_residual_connection_post_layernorm": True}),
        ("falcon", "alibi", {"alibi": True}),
        ("falcon", "parallel_attn", {"parallel_attn": False}),
        ("mpt", "prefix_lm", {"attn_config": {"prefix_lm": True}}),
        ("mpt", "softmax_scale", {"attn_config": {"softmax_scale": 0.5}}),
        ("mpt", "qk_ln", {"attn_config": {"qk_ln": True}}),
        ("mpt", "logit_scale", {"logit_scale": "inv_sqrt_d_model"}),
        ("mpt", "expansion_ratio", {"intermediate_size": None, "expansion_ratio": 1e30}),
        (
            "dbrx",
            "moe_normalize_expert_weights",
            {"ffn_config": {"moe_num_experts": 4, "moe_normalize_expert_weights": None}},
        ),
        ("dbrx", "rope_theta", {"attn_config": {"rope_theta": 5e5}, "rope_parameters": {"rope_theta": 1e4}}),
        ("phi", "qk_layernorm", {"qk_layernorm": True}),
        ("nemotron", "hidden_act", {"hidden_act": "silu"}),
        ("jais2", "num_key_value_heads", {"num_key_value_heads": 2}),
        ("jais2", "mlp_bias", {"mlp_bias": False}),
        ("olmoe", "norm_topk_prob", {"norm_topk_prob": True}),
        ("olmoe", "num_key_value_heads", {"num_key_value_heads": 2}),
        ("olmo3", "layer_types", {"num_hidden_layers": 2, "layer_types": ["sliding_attention", "full_attention"]}),
        ("olmo3", "rope_theta", {"rope_parameters": {"sliding_attention": {"rope_theta": 1e4}}}),
    ],
)
def test_what_llama_cpp_cannot_run_is_refused(model_type, key, settings):
    assert_refused(model_type, key, settings)


@pytest.mark.parametrize("name", ["phimoe", "BitNetForCausalLM"])
def test_an_unrunnable_architecture_cannot_be_chosen(name):
    with pytest.raises(UnsupportedError, match=rf"^--architecture: {name} .*, but llama\.cpp "):
        find_family(Settings({}, "config.json"), name)
