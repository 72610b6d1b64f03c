import pytest

from tests.support.hybrids import assert_right_on_every_build, build
from tests.support.variants import assert_refused, cases, yarn

FALCON = {"mamba_d_ssm": 96, "mamba_n_heads": 6, "mamba_d_state": 16, "mamba_chunk_size": 16, "head_dim": 32} | {
    "attention_in_multiplier": 1.2,
    "attention_out_multiplier": 0.75,
    "embedding_multiplier": 5.7,
    "key_multiplier": 0.4,
    "lm_head_multiplier": 0.3,
    "mlp_multipliers": [0.8, 0.6],
    "ssm_in_multiplier": 1.25,
    "ssm_multipliers": [0.7, 1.3, 0.6, 1.4, 0.8],
    "ssm_out_multiplier": 0.65,
}


@cases(
    tied_and_without_a_norm={"tie_word_embeddings": True, "mlp_bias": True},
    groups={"mamba_rms_norm": True, "mamba_norm_before_gate": False, "mamba_n_groups": 2, "rope_parameters": yarn()},
    expanded={"mamba_d_ssm": None, "mamba_expand": 3, "mamba_conv_bias": False},
)
def test_falcon_h1(settings, tmp_path, out):
    model = build(tmp_path / "model", "falcon_h1", FALCON | settings, {"mamba_d_head": "auto"})
    assert_right_on_every_build(model, tmp_path / "model", out)


@pytest.mark.parametrize(
    "changes",
    [
        {"mamba_norm_before_gate": True},
        {"mamba_use_mlp": False},
        {"projectors_bias": True},
        {"attention_bias": True},
        {"key_multiplier": 1e30},
        {"ssm_multipliers": [1.0]},
        {"mlp_multipliers": [1.0, float("nan")]},
    ],
    ids=str,
)
def test_what_llama_cpp_cannot_run_is_refused(changes):
    assert_refused("falcon_h1", *changes, changes)
