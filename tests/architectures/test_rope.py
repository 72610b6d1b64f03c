"""Each kind of rope scaling, far beyond the context that it stretches."""

import pytest

from tests.support.files import edit_json, gguf_metadata, gguf_tensors, rewrite_gguf
from tests.support.models import EXACT_NMSE, build_model
from tests.support.variants import assert_exact, assert_refused, cases, errors_on_every_build, yarn

LONG = 640

LINEAR = {"rope_type": "linear", "rope_theta": 500.0, "factor": 4.0}
LLAMA3 = yarn(rope_type="llama3", low_freq_factor=1.0, high_freq_factor=4.0)
LONGROPE = {
    "rope_type": "longrope",
    "rope_theta": 1e4,
    "original_max_position_embeddings": 512,
    "short_factor": [1 + index / 8 for index in range(8)],
    "long_factor": [1.0 + index for index in range(8)],
}


def build(folder, model_type, rope, **settings):
    return build_model(folder, model_type, num_hidden_layers=1, rope_parameters=dict(rope), **settings)


def respell(folder):
    """As transformers 4 wrote it."""
    with edit_json(folder) as config:
        rope = config.pop("rope_parameters")
        rope["type"] = rope.pop("rope_type")
        config.update(rope_theta=rope.pop("rope_theta"), rope_scaling=rope)


@pytest.mark.parametrize("version", [4, 5])
@cases(linear=LINEAR, llama3=LLAMA3, yarn=yarn(), longrope=LONGROPE)
def test_each_scaling_in_both_spellings(settings, version, tmp_path, out):
    model = build(tmp_path, "llama", settings)
    if version == 4:
        respell(tmp_path)
    assert_exact(model, tmp_path, out, LONG)


@pytest.mark.parametrize("model_type", ["llama", "qwen2"])
@cases(
    attention_factor=yarn(attention_factor=1.5),
    equal_mscales=yarn(mscale=1.0, mscale_all_dim=1.0),
    unequal_mscales=yarn(mscale=1.0, mscale_all_dim=0.5),
    mscale_alone=yarn(mscale=0.5),
    implied_factor=yarn(factor=None),
    betas_with_the_same_ramp=yarn(beta_fast=30.0),
)
def test_yarn_gains(settings, model_type, tmp_path, out):
    assert_exact(build(tmp_path, model_type, settings), tmp_path, out, LONG)


@cases(beta_fast=yarn(beta_fast=2.0), beta_slow=yarn(beta_slow=8.0), truncate=yarn(truncate=False))
def test_other_yarn_ramps_become_frequency_factors(settings, tmp_path, out):
    assert_exact(build(tmp_path, "llama", settings), tmp_path, out, LONG)


def test_rope_scaling_added_to_a_new_config_wins(tmp_path, out):
    model = build(tmp_path, "qwen3", yarn(), head_dim=16)
    with edit_json(tmp_path) as config:
        config["rope_scaling"] = config["rope_parameters"]
        config["rope_parameters"] = {"rope_type": "default", "rope_theta": 1e4}
    assert_exact(model, tmp_path, out, LONG)


@cases(linear=LINEAR, llama3=LLAMA3, yarn=yarn(attention_factor=1.5, rope_theta=500.0), longrope=LONGROPE)
def test_the_comparison_fails_when_any_rope_setting_is_lost(settings, tmp_path, out):
    model = build(tmp_path, "llama", settings)
    assert_exact(model, tmp_path, out, LONG)
    whole = out.read_bytes()
    names = {name for name in (*gguf_metadata(out), *gguf_tensors(out)) if "rope" in name}
    # These are llama.cpp's defaults, serve only short contexts, or are needed to load the file at all.
    names -= {"llama.rope.dimension_count", "rope_factors_short.weight"}
    names -= {"llama.rope.freq_base"} if settings["rope_theta"] == 1e4 else set()
    names -= {"llama.rope.scaling.type"} if settings in (LINEAR, LONGROPE) else set()
    assert names
    for name in sorted(names):
        out.write_bytes(whole)
        rewrite_gguf(out, lambda *parts, name=name: [part.pop(name, None) for part in parts])
        assert min(errors_on_every_build(model, out, LONG).values()) > 100 * EXACT_NMSE, name


@pytest.mark.parametrize(
    ("model_type", "key", "rope"),
    [
        ("llama", "rope_type", {"rope_type": "ntk", "factor": 2.0}),
        ("llama", "alpha", {"rope_type": "dynamic", "alpha": 1000.0}),
        ("llama", "mrope_section", {"mrope_section": [8, 12, 12]}),
        ("llama", "partial_rotary_factor", {"partial_rotary_factor": 0.5}),
        ("llama", "rope_theta", {"rope_theta": 1}),
        ("llama", "factor", {"rope_type": "linear"}),
        ("llama", "factor", yarn(factor=0.5)),
        ("llama", "mscale", yarn(mscale=-1)),
        ("llama", "extrapolation_factor", yarn(extrapolation_factor=2)),
        ("llama", "long_factor", LONGROPE),
        ("llama", "long_factor", LONGROPE | {"long_factor": [0] * 32}),
        ("qwen2", "rope_type", LLAMA3),
        ("qwen2", "beta_fast", yarn(beta_fast=2.0)),
        ("qwen2", "beta_slow", yarn(beta_slow=8.0)),
        ("qwen2", "truncate", yarn(truncate=False)),
    ],
)
def test_what_llama_cpp_cannot_run_is_refused(model_type, key, rope):
    assert_refused(model_type, key, {"rope_parameters": rope})
