import pytest

from tests.support.variants import assert_refused, cases, yarn
from tests.support.zoo_variants import assert_gives_its_reference, planned_at_full_size, varied

FULL, SLIDING = "full_attention", "sliding_attention"
PLAIN = {"rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 1.0}
YARN = yarn(rope_theta=5e5, factor=64.0, original_max_position_embeddings=4096, beta_fast=64.0, beta_slow=1.0)
HALF_YARN = YARN | {"partial_rotary_factor": 0.5, "attention_factor": 1.4158883083359672}
XS_2 = {
    "model_type": "laguna",
    "vocab_size": 100352,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 40,
    "num_attention_heads": 48,
    "num_attention_heads_per_layer": [48, 64, 64, 64] * 10,
    "layer_types": [FULL, SLIDING, SLIDING, SLIDING] * 10,
    "max_position_embeddings": 262144,
    "partial_rotary_factor": 0.5,
    "rope_parameters": {FULL: HALF_YARN, SLIDING: PLAIN, "original_max_position_embeddings": 4096},
    "gating": True,
    "num_experts": 256,
    "moe_intermediate_size": 512,
    "moe_routed_scaling_factor": 2.5,
}


@cases(
    yarn_with_its_own_ramp={"rope_parameters": {FULL: HALF_YARN, SLIDING: PLAIN}},
    yarn_without_gain={"rope_parameters": {FULL: HALF_YARN | {"attention_factor": 1.0}, SLIDING: PLAIN}},
    no_window_and_a_gate_for_each_value={
        "layer_types": [FULL] * 4,
        "num_attention_heads_per_layer": [4] * 4,
        "gating": "per-element",
        "rope_parameters": {FULL: YARN | {"partial_rotary_factor": 1.0}},
    },
)
def test_variants(settings, tmp_path, out):
    report = assert_gives_its_reference(varied("laguna", tmp_path, **settings), out)
    assert not any("--yarn" in warning for warning in report.warnings)


def test_xs_2_at_full_size(tmp_path):
    keys, billions = planned_at_full_size(XS_2, tmp_path)
    assert billions == pytest.approx(33.4, rel=0.02)
    assert keys["attention.head_count"] == XS_2["num_attention_heads_per_layer"]
    assert (keys["rope.dimension_count"], keys["rope.dimension_count_swa"]) == (64, 128)
    assert (keys["rope.scaling.factor"], keys["rope.scaling.yarn_beta_fast"]) == (64, 64)
    assert "rope.scaling.attn_factor" not in keys  # it is the one that llama.cpp works out


@pytest.mark.parametrize(
    ("key", "settings"),
    [
        ("moe_router_logit_softcapping", {"moe_router_logit_softcapping": 5.0}),
        ("swa_attention_sink_enabled", {"swa_attention_sink_enabled": True}),
        ("gating", {"gating": False}),
        ("gating_types", {"gating_types": ["per_head", "per_element"]}),
        ("mlp_layer_types", {"mlp_layer_types": ["sparse", "dense"]}),
        ("num_attention_heads_per_layer", {"num_attention_heads_per_layer": [4]}),
        ("rope_type", {"rope_parameters": {FULL: PLAIN, SLIDING: YARN}}),
    ],
)
def test_what_llama_cpp_cannot_run_is_refused(key, settings):
    assert_refused("laguna", key, settings)
