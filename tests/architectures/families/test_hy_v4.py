import numpy as np

from tests.support.files import edit_json, edit_tensors
from tests.support.latent import LATENT, SPARSE, assert_same_under_held_names, refusals
from tests.support.variants import assert_exact_on_latest, assert_refused, build_routed, yarn


def test_as_transformers_saves_it(tmp_path, out):
    settings = {"num_hidden_layers": 3, "hc_mult": 3, "hc_magnitude": 1.5, "swiglu_limit": 1.0, "rms_norm_eps": 1e-6}
    model = build_routed(tmp_path, "hy_v4", **LATENT | SPARSE | settings)
    with edit_json(tmp_path) as config:
        del config["indexer_types"], config["mlp_layer_types"]
    with edit_tensors(tmp_path) as tensors:
        tensors["model.mtp_layers.0.enorm.weight"] = np.ones(64, np.float32)
    assert any("MTP" in reason for reason in assert_exact_on_latest(model, tmp_path, out).dropped)
    assert_same_under_held_names(model, tmp_path, out)


@refusals(
    ("gating_type", "headwise"),
    ("index_head_dim", 64),
    ("indexer_types", ["shared", "full"]),
    ("rope_type", {"rope_parameters": yarn()}),
)
def test_what_llama_cpp_cannot_run_is_refused(key, settings):
    assert_refused("hy_v4", key, settings)
