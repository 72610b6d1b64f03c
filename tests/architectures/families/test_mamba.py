import gguf
import pytest

import gguf_tools
from tests.support.files import rewrite_gguf
from tests.support.hybrids import assert_right_on_every_build, build
from tests.support.made import zoo_model
from tests.support.runtimes import PASSING_NMSE, error_against_fixture, need
from tests.support.variants import assert_refused

# Unlike other families' configs, these take the key for the mixer's width.
MAMBA = {"intermediate_size": 128}
MAMBA2 = {"num_heads": 8, "head_dim": 16, "state_size": 16, "n_groups": 1, "chunk_size": 16}
JAMBA = {"num_hidden_layers": 3, "attn_layer_period": 2, "attn_layer_offset": 1, "use_mamba_kernels": False}

VARIANTS = {
    "Mamba": (
        "mamba",
        MAMBA | {"use_conv_bias": False, "conv_kernel": 3, "state_size": 8, "layer_norm_epsilon": 0.1},
        {"time_step_rank": "auto", "intermediate_size": None, "tie_word_embeddings": None},
    ),
    "Falcon Mamba, whose width overrules expand": (
        "falcon_mamba",
        MAMBA | {"expand": 16, "time_step_rank": 12, "mixer_rms_eps": 0.1, "layer_norm_epsilon": 0.1},
    ),
    "Mamba 2": ("mamba2", MAMBA2 | {"tie_word_embeddings": True}, {"time_step_limit": [0.0, float("inf")]}),
    "Jamba without experts": ("jamba", JAMBA | {"num_experts": 1, "num_experts_per_tok": 1, "mamba_dt_rank": 12}),
    "Jamba with experts throughout": ("jamba", JAMBA | {"expert_layer_period": 1, "expert_layer_offset": 0}),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_logits_match_transformers(variant, tmp_path, out):
    report = assert_right_on_every_build(build(tmp_path / "model", *VARIANTS[variant]), tmp_path / "model", out)
    assert "epsilon" not in str(report.warnings)


def test_falcon_mambas_second_epsilon_is_warned_of():
    assert "1e-05 in place of 1e-06" in str(gguf_tools.plan(zoo_model("falcon_mamba")).warnings)


def test_a_mamba_2_file_without_a_head_count_is_repaired_for_the_builds_that_need_one(tmp_path, out):
    source = zoo_model("mamba2")
    theirs = gguf_tools.convert(source, tmp_path / "theirs.gguf", outtype="f32", sync=False).output
    no_heads = {"mamba2.attention.head_count": gguf.GGUFValue(0, gguf.GGUFValueType.UINT32)}
    rewrite_gguf(theirs, lambda metadata, _: metadata.update(no_heads))  # as llama.cpp's converter writes it
    gguf_tools.convert(theirs, out, sync=False)
    assert error_against_fixture(need("b9222"), out, source) <= PASSING_NMSE


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("mamba", {"expand": 3}),
        ("mamba", {"intermediate_size": 256}),
        ("mamba", {"use_bias": True}),
        ("mamba", {"hidden_act": "gelu"}),
        ("mamba", {"time_step_rank": "half"}),
        ("falcon_mamba", {"mixer_rms_eps": 0.01}),
        ("mamba2", {"expand": 1}),
        ("mamba2", {"head_dim": 32}),
        ("mamba2", {"n_groups": 3}),
        ("mamba2", {"use_bias": True}),
        ("mamba2", {"time_step_limit": [0.0, 0.1]}),
        ("jamba", {"mamba_expand": 4}),
        ("jamba", {"mamba_proj_bias": True}),
        ("jamba", {"attn_layer_offset": 8}),
        ("jamba", {"attn_layer_period": 1, "attn_layer_offset": 0}),
        ("jamba", {"expert_layer_period": 0}),
        ("jamba", {"sliding_window": 16}),
    ],
    ids=str,
)
def test_what_llama_cpp_cannot_run_is_refused(family, changes):
    assert_refused(family, next(iter(changes)), changes)
