import pytest

from tests.support.variants import assert_refused
from tests.support.zoo_variants import assert_gives_its_reference, restated, varied

ALPHA = {"type": "dynamic", "alpha": 1000.0, "factor": 1.0}
UNREAD = {"beta_fast": 32, "beta_slow": 1, "mscale": 1.0, "mscale_all_dim": 1.0}


@pytest.mark.parametrize(
    ("name", "rope"),
    [
        ("hunyuan_v1_moe", ALPHA),
        ("hunyuan_vl", ALPHA | {"type": "xdrope", "xdrope_section": [16] * 4}),
        ("hunyuan_vl", ALPHA | {"mrope_section": [16] * 4}),
    ],
    ids=["moe", "ocr", "ocr saved by transformers"],
)
def test_in_the_publishers_words(name, rope, tmp_path, out):
    words = {"head_dim": None, "attention_head_dim": 128, "norm_type": "rms", "use_cla": False, "cla_share_factor": 2}
    assert_gives_its_reference(restated(name, tmp_path, rope_parameters=None, rope_scaling=rope | UNREAD, **words), out)


def test_another_alpha(tmp_path, out):
    assert_gives_its_reference(varied("hunyuan_v1_dense", tmp_path, rope_scaling=ALPHA | {"alpha": 50.0}), out)


@pytest.mark.parametrize(
    ("model_type", "key", "settings"),
    [
        ("hunyuan_v1_dense", "use_cla", {"use_cla": True}),
        ("hunyuan_v1_dense", "use_qk_norm", {"use_qk_norm": False}),
        ("hunyuan_v1_dense", "alpha", {"rope_scaling": ALPHA | {"alpha": 1e38}}),
        ("hunyuan_v1_moe", "moe_topk", {"moe_topk": [1, 2]}),
        ("hunyuan_v1_moe", "norm_topk_prob", {"norm_topk_prob": False}),
        ("hunyuan_vl", "xdrope_section", {"rope_scaling": {"type": "xdrope", "xdrope_section": [8] * 4}}),
    ],
)
def test_what_llama_cpp_cannot_run_is_refused(model_type, key, settings):
    assert_refused(model_type, key, settings)
