import pytest

from tests.support.files import edit_json, edit_tensors, gguf_metadata, gguf_tensors, read_tensors
from tests.support.models import build_model
from tests.support.variants import (
    assert_exact,
    assert_refused,
    cases,
)


@cases(
    plain={},
    attention_bias={"attention_bias": True},
    mlp_bias={"mlp_bias": True},
    tied={"tie_word_embeddings": True},
    wide_heads={"head_dim": 32},
    one_kv_head={"num_key_value_heads": 1},
    large_epsilon={"rms_norm_eps": 0.1},
)
def test_llama(settings, tmp_path, out):
    assert_exact(build_model(tmp_path, "llama", **settings), tmp_path, out)


def test_the_first_llama_configs_leave_keys_out(tmp_path, out):
    model = build_model(tmp_path, "llama", num_key_value_heads=4)
    with edit_json(tmp_path) as config:
        for key in "num_key_value_heads", "head_dim", "rope_parameters", "rms_norm_eps", "attention_bias", "mlp_bias":
            del config[key]
    assert_exact(model, tmp_path, out)


@pytest.mark.parametrize("is_copy", [True, False])
def test_a_tied_head_that_is_stored_is_kept_only_if_it_differs(is_copy, tmp_path, out):
    model = build_model(tmp_path, "llama", tie_word_embeddings=is_copy)
    with edit_tensors(tmp_path) as tensors:
        tensors.setdefault("lm_head.weight", tensors["model.embed_tokens.weight"])
    assert_exact(model, tmp_path, out, set={"tie_word_embeddings": True})
    assert ("output.weight" in gguf_tensors(out)) != is_copy


@pytest.mark.parametrize(
    ("model_type", "settings", "context"),
    [
        ("mistral", {"sliding_window": None, "head_dim": 32}, 32768),
        ("mistral", {"sliding_window": 4096}, 4096),
        ("mixtral", {"sliding_window": 4096, "num_local_experts": 4}, 4096),
        ("ministral", {"head_dim": 16, "layer_types": ["full_attention", "sliding_attention"]}, 4096),
        ("ministral", {"head_dim": 16, "layer_types": ["full_attention"] * 2, "sliding_window": 8}, 32768),
    ],
)
def test_the_context_ends_where_a_window_would_begin_to_slide(model_type, settings, context, tmp_path, out):
    model = build_model(tmp_path, model_type, max_position_embeddings=32768, **settings)
    report = assert_exact(model, tmp_path, out)
    assert gguf_metadata(out)["llama.context_length"] == context
    assert any("sliding window" in warning for warning in report.warnings) == (context == 4096)


@pytest.mark.parametrize("as_published", [True, False])
def test_mixtral_with_experts_apart_or_fused(as_published, tmp_path, out):
    model = build_model(tmp_path, "mixtral", num_local_experts=5, num_experts_per_tok=3)
    model.save_pretrained(tmp_path, save_original_format=as_published)
    assert any(name.endswith("gate_up_proj") for name in read_tensors(tmp_path)) != as_published
    assert_exact(model, tmp_path, out)


@pytest.mark.parametrize(
    ("model_type", "key", "value"),
    [
        ("llama", "hidden_act", "gelu"),
        ("llama", "is_causal", False),
        ("llama", "num_key_value_heads", 3),
        ("mistral", "attention_bias", True),
        ("mistral", "sliding_window", 16),
        ("mixtral", "sliding_window", 16),
        ("mixtral", "num_experts_per_tok", 5),
    ],
)
def test_what_llama_cpp_cannot_run_is_refused(model_type, key, value):
    assert_refused(model_type, key, {key: value})
