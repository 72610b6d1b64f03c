import subprocess

import pytest

import gguf_tools
from tests.support.files import edit_json, edit_tensors, gguf_tensors
from tests.support.models import EXACT_NMSE
from tests.support.runtimes import logit_nmse, need
from tests.support.variants import (
    assert_exact,
    assert_refused,
    build_routed,
    build_wrapped,
    cases,
    yarn,
)

SHAPE = {
    "num_key_value_heads": 4,
    "q_lora_rank": 48,
    "kv_lora_rank": 32,
    "qk_nope_head_dim": 24,
    "qk_rope_head_dim": 16,
    "v_head_dim": 40,
    "first_k_dense_replace": 1,
    "moe_intermediate_size": 32,
    "n_routed_experts": 12,
    "num_experts_per_tok": 3,
    "n_group": 4,
    "topk_group": 2,
}
PUBLISHED = yarn(mscale=1.0, mscale_all_dim=1.0)


def build(folder, **settings):
    return build_routed(folder, "deepseek_v3", **SHAPE | settings)


@cases(
    v3={},
    kimi={"n_group": 1, "topk_group": 1, "routed_scaling_factor": 2.827},
    every_group={"topk_group": 4},
    direct_queries={"q_lora_rank": None, "n_shared_experts": 2},
    halves_rotate={"rope_interleave": False},
    raw_weights={"norm_topk_prob": False, "first_k_dense_replace": 0, "tie_word_embeddings": True},
)
def test_deepseek_v3(settings, tmp_path, out):
    assert_exact(build(tmp_path, **settings), tmp_path, out)


@cases(
    published=PUBLISHED,
    v2=yarn(mscale=0.707, mscale_all_dim=0.707),
    unequal=yarn(mscale=1.0, mscale_all_dim=0.5),
    all_dims_alone=yarn(mscale_all_dim=1.0),
    no_mscale=yarn(),
    no_gain=yarn(attention_factor=1.0),
)
def test_yarn_gains(settings, tmp_path, out):
    report = assert_exact(build(tmp_path, rope_parameters=dict(settings)), tmp_path, out, 300)
    assert not any("yarn" in warning for warning in report.warnings)


def test_kimi_k2_is_exact_with_the_flag_that_the_warning_names(tmp_path, out):
    import torch

    tools = need("b9222").home / "bin"
    model = build(tmp_path, rope_parameters=PUBLISHED | {"beta_fast": 1.0})
    report = gguf_tools.convert(tmp_path, out, sync=False)
    assert any("--yarn-beta-fast 1." in warning for warning in report.warnings)

    def error(*flags):
        results = tmp_path / "results.gguf"
        exact = ["-c", "512", "-t", "1", "-fa", "off", "-ctk", "f32", "-ctv", "f32"]
        command = [tools / "llama-results", "-m", out, "-p", "Rotate these words. " * 8, "-o", results, *exact, *flags]
        subprocess.run(command, check=True, capture_output=True)
        tensors = gguf_tensors(results)
        ids = tensors["tokens"].data.tolist()
        reference = model(torch.tensor([ids])).logits[0].detach().numpy()
        return logit_nmse(tensors["logits"].data.reshape(len(ids), -1), reference)

    assert error("--yarn-beta-fast", "1") <= EXACT_NMSE < error()


@pytest.mark.parametrize("layers", ["layers", "blocks"], ids=["as published", "as transformers saves it"])
def test_kimi_k25_converts_its_language_model(layers, tmp_path, out):
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = SHAPE | {"model_type": "kimi_k2", "rms_norm_eps": 1e-5, "rope_parameters": dict(PUBLISHED)}
    model = build_wrapped(tmp_path, "kimi_k25", text, vision, tie_word_embeddings=False, projection_hidden_size=16)
    with edit_tensors(tmp_path) as tensors:
        for name in list(tensors):
            tensors[name.replace("model.blocks.", f"model.{layers}.")] = tensors.pop(name)
    report = assert_exact(model, tmp_path, out)
    assert any("vision tower" in reason for reason in report.dropped)


def test_kimi_vl_is_a_lite_model_under_a_tower(tmp_path, out):
    model = build(tmp_path, q_lora_rank=None, n_shared_experts=2, n_group=1, topk_group=1)
    with edit_tensors(tmp_path) as tensors:
        for name in list(tensors):
            tensors[f"language_model.{name}"] = tensors.pop(name)
        towers = "vision_tower.encoder.final_layernorm.weight", "multi_modal_projector.pre_norm.weight"
        tensors |= dict.fromkeys(towers, tensors["language_model.model.norm.weight"])
    with edit_json(tmp_path) as config:
        text = {key: config.pop(key) for key in list(config)}
        del text["architectures"], text["model_type"]
        config.update(architectures=["KimiVLForConditionalGeneration"], model_type="kimi_vl", text_config=text)
    assert any("vision tower" in reason for reason in assert_exact(model, tmp_path, out).dropped)


@pytest.mark.parametrize(
    ("key", "settings"),
    [
        ("norm_topk_prob", {"norm_topk_prob": True}),
        ("topk_method", {"topk_method": "group_limited_greedy", "n_group": 2, "topk_group": 1}),
    ],
)
def test_routers_of_v2_that_llama_cpp_lacks_are_refused(key, settings):
    assert_refused("deepseek_v2", key, settings)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("attention_bias", True),
        ("index_topk", 2048),
        ("moe_layer_freq", 2),
        ("n_group", 3),
        ("n_group", 4),
        ("rms_norm_eps", 0.01),
        ("scoring_func", "softmax"),
        ("topk_group", 2),
        ("topk_method", "greedy"),
    ],
)
def test_what_llama_cpp_cannot_run_is_refused(key, value):
    assert_refused("deepseek_v3", key, {key: value})


@pytest.mark.parametrize(
    ("key", "settings"),
    [
        ("q_lora_rank", {"num_hidden_layers": 27}),
        ("topk_group", {"n_group": 2, "num_experts_per_tok": 3}),
        ("rope_type", {"rope_parameters": {"rope_type": "linear", "factor": 2}}),
        ("truncate", {"rope_parameters": yarn(truncate=False)}),
    ],
)
def test_settings_that_do_not_go_together_are_refused(key, settings):
    assert_refused("deepseek_v3", key, settings)
