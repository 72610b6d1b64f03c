"""Models that come with code of their own. Each is made of its twin in transformers, whose logits it must have."""

import json
import re
from copy import deepcopy

import numpy as np
import pytest

import gguf_tools
from tests.support.files import edit_tensors, gguf_metadata
from tests.support.models import SMALL, build_model
from tests.support.variants import assert_exact, assert_refused, cases

UNGROUPED = {"num_key_value_heads": 4}
GPT2_NAMES = {
    "^model": "transformer",
    "embed_tokens": "wte",
    "layers": "h",
    "input_layernorm": "ln_1",
    "post_attention_layernorm": "ln_2",
    r"\.norm": ".ln_f",
}


def republish(folder, name, config, renames=None):
    """Under a class of this name. `renames` maps patterns to their replacements."""
    (folder / "config.json").write_text(json.dumps({"architectures": [name], **config}))
    with edit_tensors(folder) as tensors:
        for pattern, replacement in (renames or {}).items():
            for old in list(tensors):
                tensors[re.sub(pattern, replacement, old)] = tensors.pop(old)


def fuse_qkv(folder, module, groups=1):
    """Each group has its queries, then its keys, then its values."""
    with edit_tensors(folder) as tensors:
        for name in [name for name in tensors if "q_proj" in name]:
            three = [tensors.pop(name.replace("q_proj", f"{letter}_proj")) for letter in "qkv"]
            fused = np.concatenate([each.reshape(groups, -1) for each in three], axis=1)
            tensors[name.replace("q_proj", module)] = fused.reshape(-1, *three[0].shape[1:])


def test_internlm2(tmp_path, out):
    model = build_model(tmp_path, "llama", rope_theta=1e6)
    fuse_qkv(tmp_path, "wqkv", groups=2)
    config = SMALL | {"bias": False, "rope_theta": 1e6, "rope_scaling": {"type": "dynamic", "factor": 2.0}}
    renames = {"embed_tokens": "tok_embeddings", "lm_head": "output", "self_attn": "attention", "mlp": "feed_forward"}
    renames |= {"input_layernorm": "attention_norm", "post_attention_layernorm": "ffn_norm"}
    renames |= {"o_proj": "wo", "gate_proj": "w1", "up_proj": "w3", "down_proj": "w2"}
    republish(tmp_path, "InternLM2ForCausalLM", config, renames)
    assert_exact(model, tmp_path, out)


def test_internlm3(tmp_path, out):
    model = build_model(tmp_path, "llama", attention_bias=True, mlp_bias=True, head_dim=32)
    republish(tmp_path, "InternLM3ForCausalLM", SMALL | {"qkv_bias": True, "bias": True, "head_dim": 32})
    assert_exact(model, tmp_path, out)


def test_exaone3(tmp_path, out):
    scaling = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    scaling |= {"original_max_position_embeddings": 64}
    model = build_model(tmp_path, "llama", rope_scaling=dict(scaling), rms_norm_eps=0.01, tie_word_embeddings=True)
    config = SMALL | {"num_hidden_layers": None, "num_layers": 2, "layer_norm_epsilon": 0.01, "rope_scaling": scaling}
    renames = {"self_attn": "attn.attention", "o_proj": "out_proj"}
    renames |= {"gate_proj": "c_fc_0", "up_proj": "c_fc_1", "down_proj": "c_proj"}
    republish(tmp_path, "ExaoneForCausalLM", config, GPT2_NAMES | renames)
    assert_exact(model, tmp_path, out)


def test_qwen1(tmp_path, out):
    model = build_model(tmp_path, "qwen2", **UNGROUPED)
    fuse_qkv(tmp_path, "c_attn")
    config = SMALL | {"num_key_value_heads": None, "intermediate_size": 192, "kv_channels": 16, "seq_length": 512}
    renames = {"self_attn": "attn", "o_proj|down_proj": "c_proj", "gate_proj": "w2", "up_proj": "w1"}
    republish(tmp_path, "QWenLMHeadModel", config, GPT2_NAMES | renames)
    report = assert_exact(model, tmp_path, out)
    assert any("context length is 512, not 1,024" in warning for warning in report.warnings)


LONGROPE = {
    "rope_type": "longrope",
    "long_factor": [1.0 + index for index in range(8)],
    "short_factor": [1.0 + index for index in range(8)],
    "original_max_position_embeddings": 1024,
}


@cases(first={}, fourth={"rope_scaling": LONGROPE})
def test_minicpm(settings, tmp_path, out):
    multipliers = {"embedding_multiplier": 12.0, "residual_multiplier": 1.4 / 2**0.5, "logits_scaling": 4.0}
    model = build_model(tmp_path, "granite", attention_multiplier=0.25, **multipliers, **deepcopy(settings))
    config = SMALL | {"scale_emb": 12, "scale_depth": 1.4, "dim_model_base": 16, "tie_word_embeddings": False}
    republish(tmp_path, "MiniCPMForCausalLM", config | settings)
    assert_exact(model, tmp_path, out)


def test_minicpm_with_experts(tmp_path, out):
    model = build_model(tmp_path, "mixtral", num_local_experts=4, rms_norm_eps=1e-6, rope_theta=1e4)
    config = SMALL | {"scale_depth": 2**0.5, "dim_model_base": 64, "num_experts": 4, "num_experts_per_tok": 2}
    republish(tmp_path, "MiniCPMForCausalLM", config | {"tie_word_embeddings": False}, {"block_sparse_moe": "mlp"})
    assert_exact(model, tmp_path, out)


CHATGLM = {
    "padded_vocab_size": 512,
    "hidden_size": 64,
    "ffn_hidden_size": 96,
    "num_layers": 2,
    "num_attention_heads": 4,
    "kv_channels": 16,
    "layernorm_epsilon": 1.5625e-7,
    "add_qkv_bias": True,
    "eos_token_id": 511,
}
CHATGLM_NAMES = {
    "model.embed_tokens": "transformer.embedding.word_embeddings",
    "model.layers": "transformer.encoder.layers",
    "model.norm": "transformer.encoder.final_layernorm",
    "lm_head": "transformer.output_layer",
    "self_attn": "self_attention",
    "o_proj": "dense",
    "gate_up_proj": "dense_h_to_4h",
    "down_proj": "dense_4h_to_h",
}


@pytest.mark.parametrize(
    ("twin", "config", "groups"),
    [
        ({"rope_theta": 5e6}, {"multi_query_attention": True, "multi_query_group_num": 2, "rope_ratio": 500}, 1),
        (UNGROUPED, {}, 4),
        (
            {"vocab_size": 65024, "rope_scaling": {"rope_type": "linear", "factor": 16.0}},
            {"multi_query_attention": True, "multi_query_group_num": 2, "rope_ratio": 16, "padded_vocab_size": 65024},
            1,
        ),
    ],
    ids=["GLM-4", "ungrouped", "ChatGLM2-32K"],
)
def test_chatglm(twin, config, groups, tmp_path, out):
    model = build_model(tmp_path, "glm", head_dim=16, **twin)
    fuse_qkv(tmp_path, "query_key_value", groups)
    with edit_tensors(tmp_path) as tensors:
        tensors["transformer.rotary_pos_emb.inv_freq"] = np.ones(4, np.float32)
    republish(tmp_path, "ChatGLMModel", CHATGLM | config, CHATGLM_NAMES)
    assert_exact(model, tmp_path, out)


def test_mpt_with_biases_and_learned_positions(tmp_path, out):
    """transformers' class of it has neither."""
    model = build_model(tmp_path, "gpt_bigcode", n_inner=128)
    config = {"vocab_size": 512, "d_model": 64, "n_heads": 4, "n_layers": 2, "max_seq_len": 1024, "no_bias": False}
    config |= {"expansion_ratio": 2, "attn_config": {"alibi": False, "attn_type": "multiquery_attention"}}
    renames = {r"\.h\.": ".blocks.", "ln_": "norm_", "c_attn": "Wqkv", "attn.c_proj": "attn.out_proj"}
    renames |= {"mlp.c_fc": "ffn.up_proj", "mlp.c_proj": "ffn.down_proj"}
    republish(tmp_path, "MPTForCausalLM", config, renames)
    assert_exact(model, tmp_path, out)


def build_baichuan(folder, **settings):
    """Quiet, as it is deep."""
    model = build_model(folder, "llama", **UNGROUPED, **settings)
    for layer in model.model.layers:
        layer.self_attn.o_proj.weight.data *= 0.05
        layer.mlp.down_proj.weight.data *= 0.05
    model.save_pretrained(folder)
    fuse_qkv(folder, "W_pack")
    config = {"num_key_value_heads": None, "max_position_embeddings": None, "model_max_length": 2048}
    republish(folder, "BaichuanForCausalLM", SMALL | config | settings)
    return model


def test_baichuan2_normalizes_its_head(tmp_path, out):
    model = build_baichuan(tmp_path, num_hidden_layers=32, vocab_size=125696)
    model.lm_head.weight.data /= model.lm_head.weight.data.norm(dim=1, keepdim=True)
    assert_exact(model, tmp_path, out)


def test_baichuan_13b_has_alibi(tmp_path, out):
    import torch

    model = build_baichuan(tmp_path, num_hidden_layers=40)
    model.model.rotary_emb.inv_freq.zero_()
    slopes = 0.25 ** torch.arange(1.0, 5.0)
    mask = slopes.view(1, 4, 1, 1) * torch.arange(48) + torch.full((48, 48), -torch.inf).triu(1)
    model.register_forward_pre_hook(lambda _, ids, named: (ids, named | {"attention_mask": mask}), with_kwargs=True)
    assert_exact(model, tmp_path, out)
    assert gguf_metadata(out)["baichuan.context_length"] == 2048


def test_glm_4v_leaves_out_its_tower(tmp_path):
    build_model(tmp_path, "glm", head_dim=16, **UNGROUPED)
    fuse_qkv(tmp_path, "query_key_value", 4)
    with edit_tensors(tmp_path) as tensors:
        tensors["transformer.vision.boi"] = np.ones(64, np.float32)
    republish(tmp_path, "ChatGLMModel", CHATGLM | {"vision_config": {"hidden_size": 8}}, CHATGLM_NAMES)
    assert "vision tower" in str(gguf_tools.plan(tmp_path).dropped)
    with pytest.raises(gguf_tools.ConversionError, match="the vision tower of ChatGLM"):
        gguf_tools.plan(tmp_path, only_mmproj=True)


@pytest.mark.parametrize(
    ("model_type", "key", "value"),
    [
        ("baichuan", "num_hidden_layers", 24),
        ("chatglm", "position_encoding_2d", True),
        ("chatglm", "rmsnorm", False),
        ("chatglm", "add_bias_linear", True),
        ("chatglm", "pre_seq_len", 128),
        ("chatglm", "quantization_bit", 4),
        ("chatglm", "kv_channels", 32),
        ("exaone", "activation_function", "gelu"),
        ("internlm2", "bias", True),
        ("minicpm", "sparse_config", {"topk": 64}),
        ("qwen", "no_bias", False),
    ],
)
def test_what_llama_cpp_cannot_run_is_refused(model_type, key, value):
    assert_refused(model_type, key, {key: value})
