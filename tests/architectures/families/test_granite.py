import pytest

from tests.support.files import edit_tensors
from tests.support.hybrids import assert_right_on_every_build, build
from tests.support.models import build_model
from tests.support.variants import (
    assert_exact,
    assert_exact_on_latest,
    assert_refused,
    cases,
    yarn,
)

MULTIPLIERS = {
    "attention_multiplier": 0.1,
    "embedding_multiplier": 12,
    "residual_multiplier": 0.22,
    "logits_scaling": 8,
}
MAMBA = {"num_hidden_layers": 3, "mamba_n_heads": 8, "mamba_d_state": 16, "mamba_chunk_size": 16}
HYBRID = MULTIPLIERS | MAMBA | {"layer_types": ["mamba", "attention", "mamba"], "shared_intermediate_size": 48}
DENSE = {"num_local_experts": 0, "num_experts_per_tok": 0}
ATTENDING, ROPE = {"layer_types": ["attention"] * 3}, {"position_embedding_type": "rope"}


@cases(
    no_multipliers={},
    published=MULTIPLIERS | {"tie_word_embeddings": True},
    biases=MULTIPLIERS | {"attention_bias": True, "mlp_bias": True},
    yarn=MULTIPLIERS | {"rope_parameters": yarn()},
)
def test_granite(settings, tmp_path, out):
    assert_exact(build_model(tmp_path, "granite", **settings), tmp_path, out)


def test_a_multiplier_of_zero_is_refused():
    """llama.cpp would take it for absent."""
    assert_refused("granite", "residual_multiplier", {"residual_multiplier": 0})


@cases(
    dense=DENSE | {"position_embedding_type": "nope", "mamba_n_groups": 2, "mamba_conv_bias": False},
    with_a_rope=ROPE | {"attention_bias": True, "rope_parameters": yarn()},
    only_attention=ATTENDING | ROPE,
)
def test_granite_4(settings, tmp_path, out):
    model = build(tmp_path / "model", "granitemoehybrid", HYBRID | settings, {"mamba_d_head": "auto"})
    assert_right_on_every_build(model, tmp_path / "model", out)


def test_experts_as_transformers_holds_them(tmp_path, out):
    model = build(folder := tmp_path / "model", "granitemoeshared", MULTIPLIERS)
    with edit_tensors(folder) as tensors:
        tensors.clear()
        tensors |= {name: tensor.numpy() for name, tensor in model.state_dict().items()}
        assert "model.layers.0.block_sparse_moe.experts.gate_up_proj" in tensors
    assert_right_on_every_build(model, folder, out)


@cases(
    biases={"attention_bias": True, "mlp_bias": True},
    divided_frequencies={"rope_parameters": yarn(beta_fast=4.0, partial_rotary_factor=0.25)},
)
def test_bamba(settings, tmp_path, out):
    model = build(tmp_path / "model", "bamba", MAMBA | {"attn_layer_indices": [1]} | settings)
    assert_right_on_every_build(model, tmp_path / "model", out)


@pytest.mark.parametrize(
    ("family", "settings", "spelled"),
    [
        ("granite_swa", {"layer_rope_theta": [0, 500.0], "attention_bias": True, "mlp_bias": True}, {}),
        ("granite_swa", {"rope_parameters": yarn()}, {"layer_types": None, "layer_rope_theta": None}),
        ("granitemoe_swa", {"layer_types": ["sliding_attention"] * 2}, {}),
    ],
)
def test_sliding_windows(family, settings, spelled, tmp_path, out):
    model = build(tmp_path / "model", family, MULTIPLIERS | {"sliding_window": 8} | settings, spelled)
    assert_exact_on_latest(model, tmp_path / "model", out)


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("granite_swa", {"layer_rope_theta": [1e4, 1e6]}),
        ("granite_swa", {"layer_rope_theta": [1e4]}),
        ("granite_swa", {"layer_types": ["full_attention"] * 2}),
        ("granitemoehybrid", {"layer_types": ["attention"] * 2}),
        ("granite_swa", {"layer_rope_theta": [1e4, -1]}),
        ("granitemoehybrid", {"position_embedding_type": "alibi"}),
        ("granitemoehybrid", {"layer_types": ["mamba", "sliding_attention"]}),
        ("granitemoehybrid", {"layer_types": ["attention"]} | ROPE),
        ("granitemoehybrid", {"mamba_expand": 3}),
        ("granitemoehybrid", {"mamba_d_head": 32}),
        ("granitemoehybrid", {"mamba_n_heads": 6, "mamba_d_head": "auto"}),
        ("granitemoehybrid", {"mamba_proj_bias": True}),
        ("bamba", {"attn_layer_indices": [-1]}),
        ("bamba", {"attn_layer_indices": [0, 1]}),
        ("bamba", {"attn_layer_indices": None}),
        ("bamba", {"attn_rotary_emb": 64}),
    ],
    ids=str,
)
def test_what_llama_cpp_cannot_run_is_refused(family, changes):
    assert_refused(family, next(iter(changes)), changes)
