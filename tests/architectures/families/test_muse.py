import numpy as np
import pytest

import gguf_tools
from tests.support.files import gguf_values, read_tensors
from tests.support.made import zoo_model
from tests.support.variants import assert_refused, yarn
from tests.support.zoo_variants import planned_at_full_size

GLIMMER_30B = {
    "vocab_size": 202048,
    "hidden_size": 6656,
    "intermediate_size": 19968,
    "num_hidden_layers": 52,
    "num_attention_heads": 32,
    "layer_rope_theta": [5e5, 5e5, 5e5, 0] * 13,
    "rope_parameters": {"rope_type": "default", "rope_theta": 5e5},
}


def test_the_projections_that_only_feed_a_norm_are_as_stored(out):
    gguf_tools.convert(zoo_model("muse_glimmer"), out, sync=False)
    stored, written = read_tensors(zoo_model("muse_glimmer")), gguf_values(out)
    for slot, module in {
        "attn_v": "v_proj",
        "attn_output": "o_proj",
        "ffn_up": "up_proj",
        "ffn_down": "down_proj",
    }.items():
        (values,) = (stored[name] for name in stored if "language_model.layers.0." in name and module in name)
        np.testing.assert_array_equal(written[f"blk.0.{slot}.weight"], values.astype(np.float32))


def test_glimmer_at_full_size(tmp_path):
    keys, billions = planned_at_full_size({"model_type": "muse_glimmer", "text_config": GLIMMER_30B}, tmp_path)
    assert billions == pytest.approx(28, rel=0.02)
    assert keys["attention.sliding_window_pattern"] == [True, True, True, False] * 13
    assert (keys["rope.freq_base_swa"], keys["final_logit_softcapping"]) == (5e5, 20)
    assert keys["logit_scale"] == pytest.approx(0.19611613)


@pytest.mark.parametrize(
    ("model_type", "key", "settings"),
    [
        ("muse_glimmer", "post_norm_eps", {"post_norm_eps": 1e-5}),
        ("muse_glimmer", "hidden_activation", {"hidden_activation": "gelu"}),
        ("muse_glimmer", "layer_rope_theta", {"layer_rope_theta": [1e4, 1e4]}),
        ("muse_glimmer", "layer_rope_theta", {"layer_rope_theta": [2e4, 0]}),
        ("muse_glimmer", "layer_types", {"layer_types": ["full_attention", "sliding_attention"]}),
        ("muse_glimmer", "rope_type", {"rope_parameters": yarn()}),
        ("muse_spark", "mlp_layer_types", {"mlp_layer_types": ["dense", "sparse"]}),
    ],
)
def test_what_llama_cpp_cannot_run_is_refused(model_type, key, settings):
    assert_refused(model_type, key, settings)
