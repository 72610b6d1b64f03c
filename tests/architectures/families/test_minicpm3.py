from tests.support.latent import refusals
from tests.support.models import build_model
from tests.support.variants import assert_exact, assert_refused, yarn

SHAPE = {
    "num_key_value_heads": 4,
    "q_lora_rank": 48,
    "kv_lora_rank": 32,
    "qk_nope_head_dim": 24,
    "qk_rope_head_dim": 16,
}


def test_longrope_as_published(tmp_path, out):
    factors = {key: [1.0 + index for index in range(8)] for key in ("long_factor", "short_factor")}
    rope = {"rope_type": "longrope", "rope_theta": 1e4, "original_max_position_embeddings": 1024, **factors}
    assert_exact(build_model(tmp_path, "minicpm3", **SHAPE, rms_norm_eps=1e-6, rope_parameters=rope), tmp_path, out)


@refusals(("q_lora_rank", None), ("rope_type", {"rope_parameters": yarn()}), ("scale_depth", None), ("scale_emb", 1))
def test_what_llama_cpp_cannot_run_is_refused(key, settings):
    assert_refused("minicpm3", key, settings)
