import pytest

from tests.support.files import edit_json
from tests.support.variants import (
    assert_exact,
    assert_refused,
    build_routed,
    cases,
    yarn,
)

SHAPE = {"num_local_experts": 6, "num_experts_per_tok": 3, "head_dim": 32}


@cases(plain={}, tied={"tie_word_embeddings": True}, yarn={"rope_parameters": yarn(partial_rotary_factor=0.5)})
def test_minimax_m2(settings, tmp_path, out):
    assert_exact(build_routed(tmp_path, "minimax_m2", **SHAPE, **settings), tmp_path, out)


def test_rotary_dim_as_published(tmp_path, out):
    model = build_routed(tmp_path, "minimax_m2", **SHAPE, rotary_dim=8)
    with edit_json(tmp_path) as config:
        del config["rope_parameters"]
        config.pop("partial_rotary_factor", None)
        config.update(rotary_dim=8, use_mtp=True, num_mtp_modules=3, attn_type_list=[1, 1])
    assert_exact(model, tmp_path, out)


def test_fused_experts(tmp_path, out):
    model = build_routed(tmp_path, "minimax_m2", **SHAPE)
    model.save_pretrained(tmp_path, save_original_format=False)
    assert_exact(model, tmp_path, out)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("attn_type_list", [0]),
        ("qk_norm_type", "per_head"),
        ("rotary_dim", 128),
        ("scoring_func", "softmax"),
        ("shared_intermediate_size", 64),
        ("use_qk_norm", False),
        ("use_routing_bias", False),
    ],
)
def test_what_llama_cpp_cannot_run_is_refused(key, value):
    assert_refused("minimax_m2", key, {key: value})
