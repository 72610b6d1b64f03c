import json

import numpy as np
import pytest

import gguf_tools
from tests.support.files import edit_tensors, gguf_data, gguf_metadata
from tests.support.latent import LATENT, SPARSE, assert_same_under_held_names, refusals
from tests.support.variants import assert_exact_on_latest, assert_refused, build_wrapped, yarn

VISION = {
    "model_type": "pixtral",
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
TEXT = {
    "num_hidden_layers": 4,
    "q_lora_rank": None,
    "no_rope_layers": [1, 0, 1, 0],
    "kv_source_layers": [0, 1, 2, 1],
    "indexer_types": ["full", "full", "shared", "full"],
    "final_logit_softcapping": 3.0,
    "rope_parameters": yarn(attention_factor=1.0),
}
INDEXER = {"topk": 12, "n_heads": 32, "head_dim": 64, "rope_head_dim": 16, "sharing": "full,full,shared"}
INDEXER_FLAGS = {"match_nope": True, "ssmax_scaling": True, "norm_eps": 1e-6}
PARAMS = {
    **{"dim": 64, "hidden_dim": 96, "n_layers": 4, "n_heads": 4, "n_kv_heads": 4, "head_dim": 40, "vocab_size": 512},
    **{key: LATENT[key] for key in ("kv_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim")},
    **{"q_lora_rank": None, "norm_eps": 1e-5, "rope_theta": 1e4, "max_position_embeddings": 1024},
    **{"nope": "rope,nope", "lerope": True, "ssmax_scaling": True, "softmax_tanh_gating": 3.0},
    "yarn": {"original_max_position_embeddings": 256, "factor": 8, "apply_scale": False, "beta": 32, "alpha": 1},
    "moe": {"num_experts": 12, "num_experts_per_tok": 3, "expert_hidden_dim": 32, "first_k_dense_replace": 1},
    "kv_sharing": {"source_layers_str": "0,1,2,1"},
    "dsa": INDEXER | INDEXER_FLAGS | {"fp8_kv_cache": True},
    "mtp": {"n_layers": 3},
}
PREFIXED = {f"index_{key}": value for key, value in INDEXER.items()} | {
    f"indexer_{key}": value for key, value in INDEXER_FLAGS.items()
}


def build(folder):
    return build_wrapped(folder, "mistral_large4", LATENT | SPARSE | TEXT, VISION)


def hyperparameters(path):
    return {key: value for key, value in gguf_metadata(path).items() if key.startswith("mistral-large4.")}


@pytest.fixture(scope="module")
def native(tmp_path_factory):
    """With the file that its twin in transformers' format gives."""
    folder = tmp_path_factory.mktemp("large4")
    build(folder)
    twin = gguf_tools.convert(folder, folder / "twin.gguf", sync=False).output
    with edit_tensors(folder) as tensors:
        tensors["mtp_dspark.backbone.final_norm.weight"] = np.ones(64, np.float32)
    (folder / "model.safetensors").rename(folder / "consolidated.safetensors")
    (folder / "config.json").unlink()
    (folder / "params.json").write_text(json.dumps(PARAMS))
    return folder, twin


def test_shared_caches_and_indexers(tmp_path, out):
    model = build(tmp_path)
    assert_exact_on_latest(model, tmp_path, out)
    assert_same_under_held_names(model, tmp_path, out)


@pytest.mark.parametrize("change", [{}, {"dsa": PREFIXED}], ids=["unprefixed", "prefixed"])
def test_mistrals_own_format_gives_the_same_file(change, native, out):
    folder, twin = native
    report = gguf_tools.convert(folder, out, set=change, sync=False)
    assert (gguf_data(out), hyperparameters(out)) == (gguf_data(twin), hyperparameters(twin))
    assert any("MTP" in reason for reason in report.dropped)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("dsa.match_nope", False),
        ("dsa.rope_head_dim", 8),
        ("dsa.sharing", "shared,full"),
        ("dsa.window", 8),
        ("kv_sharing.source_layers_str", "0,1,1,3"),
        ("kv_sharing.source_layers_str", "0,x"),
        ("lerope", False),
        ("nope", "rope,none"),
        ("yarn.apply_scale", True),
    ],
)
def test_refusals_name_the_key_of_params_json(key, value, native):
    with pytest.raises(gguf_tools.ConversionError, match=rf"^params\.json: {key} is "):
        gguf_tools.plan(native[0], set={key: value})


@refusals(
    ("kv_source_layers", [1, 1]),
    ("mscale_all_dim", {"rope_parameters": yarn(mscale_all_dim=1.0)}),
    ("no_rope_layers", [1]),
    ("q_lora_rank", 256),
)
def test_what_llama_cpp_cannot_run_is_refused(key, settings):
    assert_refused("mistral_large4", key, settings)
