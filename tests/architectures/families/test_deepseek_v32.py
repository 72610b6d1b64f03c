import numpy as np
import pytest

import gguf_tools
from tests.support.corpus import writable_copy
from tests.support.files import edit_tensors, gguf_tensors
from tests.support.latent import LATENT, SPARSE, refusals
from tests.support.made import zoo_model
from tests.support.runtimes import PASSING_NMSE, error_against_fixture, promised
from tests.support.variants import assert_exact_on_latest, assert_refused, build_routed, yarn


def test_glm5_shares_its_indexers_by_a_period(tmp_path, out):
    settings = {"num_hidden_layers": 4, "first_k_dense_replace": 1, "index_topk_freq": 2, "rms_norm_eps": 1e-6}
    model = build_routed(tmp_path, "glm_moe_dsa", **LATENT | SPARSE | settings)
    assert assert_exact_on_latest(model, tmp_path, out).oldest_build == "latest"
    owners = {name.split(".")[1] for name in gguf_tensors(out) if ".indexer." in name}
    assert owners == {"0", "1", "3"}
    with pytest.raises(gguf_tools.ConversionError, match="indexers that are shared"):
        gguf_tools.plan(tmp_path, target="b9222")


def test_glm5_warns_that_older_builds_attend_to_every_token():
    assert any("Beyond 2,048 tokens" in warning for warning in gguf_tools.plan(zoo_model("glm_moe_dsa")).warnings)


@pytest.mark.parametrize(
    ("name", "target", "is_kept"),
    [
        ("deepseek_v32", "latest", True),
        ("glm_moe_dsa", "b9222", True),
        ("glm4_moe_lite", "b9222", False),
        ("glm4_moe_lite", "latest", True),
    ],
)
def test_the_mtp_layer_is_kept_where_the_target_loads_it(name, target, is_kept, tmp_path, out):
    folder = writable_copy(zoo_model(name), tmp_path)
    with edit_tensors(folder) as tensors:
        tensors |= {key.replace("layers.1.", "layers.2."): tensors[key] for key in list(tensors) if "layers.1." in key}
        norms = (f"model.layers.2.{norm}.weight" for norm in ("enorm", "hnorm", "shared_head.norm"))
        tensors |= dict.fromkeys(norms, tensors["model.norm.weight"])
        tensors["model.layers.2.eh_proj.weight"] = np.ones((256, 512), np.float32)
    gguf_tools.convert(folder, out, target=target, sync=False)
    assert ("blk.2.nextn.eh_proj.weight" in gguf_tensors(out)) == is_kept
    assert all(error_against_fixture(runtime, out, folder) <= PASSING_NMSE for runtime in promised(target))


@refusals(("index_head_dim", 96), ("index_topk_freq", 2), ("indexer_rope_interleave", True), ("q_lora_rank", None))
def test_what_llama_cpp_cannot_run_of_deepseek_is_refused(key, settings):
    assert_refused("deepseek_v32", key, settings)


@refusals(
    ("indexer_rope_interleave", False),
    ("indexer_types", ["shared", "full"]),
    ("mlp_layer_types", ["sparse", "dense"]),
    ("rope_type", {"rope_parameters": yarn()}),
)
def test_what_llama_cpp_cannot_run_of_glm5_is_refused(key, settings):
    assert_refused("glm_moe_dsa", key, settings)
