import pytest

from tests.support.files import edit_json, read_tensors
from tests.support.models import build_model
from tests.support.variants import (
    assert_exact,
    assert_refused,
    cases,
)

EXPERTS = {"num_experts": 6, "num_experts_per_tok": 3, "moe_intermediate_size": 32, "norm_topk_prob": True}
WINDOW = {"use_sliding_window": True, "sliding_window": 8}


@pytest.mark.parametrize("model_type", ["qwen2", "qwen3"])
@cases(
    plain={},
    tied={"tie_word_embeddings": True},
    window_off=WINDOW | {"use_sliding_window": False, "max_window_layers": 0},
    window_in_no_layer=WINDOW | {"max_window_layers": 2},
)
def test_dense(settings, model_type, tmp_path, out):
    model = build_model(tmp_path, model_type, **settings)
    with edit_json(tmp_path) as config:  # as transformers 4 wrote it
        del config["layer_types"]
        config.update(settings)
    assert_exact(model, tmp_path, out)


@pytest.mark.parametrize("as_published", [True, False])
def test_moe_with_experts_apart_or_fused(as_published, tmp_path, out):
    model = build_model(tmp_path, "qwen3_moe", head_dim=32, **EXPERTS)
    model.save_pretrained(tmp_path, save_original_format=as_published)
    assert any(name.endswith("gate_up_proj") for name in read_tensors(tmp_path)) != as_published
    assert_exact(model, tmp_path, out)


@pytest.mark.parametrize(
    ("model_type", "key", "settings"),
    [
        ("qwen2", "head_dim", {"head_dim": 32}),
        ("qwen2", "hidden_act", {"hidden_act": "relu"}),
        ("qwen2", "sliding_window", WINDOW | {"max_window_layers": 0}),
        ("qwen2_moe", "norm_topk_prob", {"norm_topk_prob": True}),
        ("qwen2_moe", "sliding_window", WINDOW),
        ("qwen3", "sliding_window", WINDOW | {"layer_types": ["sliding_attention"]}),
        ("qwen3", "attention_bias", {"attention_bias": True}),
        ("qwen3_moe", "sliding_window", WINDOW),
        ("qwen3_moe", "norm_topk_prob", {"norm_topk_prob": False}),
        ("qwen3_moe", "decoder_sparse_step", {"decoder_sparse_step": 2}),
        ("qwen3_moe", "mlp_only_layers", {"mlp_only_layers": [0]}),
    ],
)
def test_what_llama_cpp_cannot_run_is_refused(model_type, key, settings):
    assert_refused(model_type, key, settings)
