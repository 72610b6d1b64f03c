import pytest

from tests.support.files import edit_tensors, gguf_metadata, gguf_tensors
from tests.support.variants import assert_refused
from tests.support.zoo_variants import assert_gives_its_reference, moved, random_weights, restated, varied

LIMITS = {"expert_swiglu_limit_list": [0.5, 0, 0.5], "share_expert_swiglu_limit_list": [0.3, 0.3, 0]}


def with_mtp_layer(parent, **settings):
    folder = restated("bailing_hybrid", parent, num_nextn_predict_layers=1, **settings)
    with edit_tensors(folder) as tensors:
        tensors |= moved(tensors, "model.layers.2.", "model.layers.3.")
        tensors |= random_weights("model.layers.3.", eh_proj=(256, 512), enorm=256, hnorm=256, final_layernorm=256)
    return folder


def test_low_rank_queries_limits_and_another_bound(tmp_path, out):
    assert_gives_its_reference(varied("bailing_hybrid", tmp_path, q_lora_rank=64, kda_lower_bound=-2.0, **LIMITS), out)


def test_the_published_config(tmp_path, out):
    unpublished = dict.fromkeys(("layer_types", "mlp_layer_types", "linear_head_dim", "rope_parameters"))
    assert_gives_its_reference(restated("bailing_hybrid", tmp_path, partial_rotary_factor=0.5, **unpublished), out)


@pytest.mark.parametrize("is_recurrent", [False, True])
def test_the_mtp_layer_is_kept_if_it_attends(is_recurrent, tmp_path, out):
    report = assert_gives_its_reference(with_mtp_layer(tmp_path, mtp_use_kda=is_recurrent), out)
    assert bool(report.dropped) == is_recurrent
    assert ("blk.3.layer_output_norm.weight" in gguf_tensors(out)) != is_recurrent
    assert gguf_metadata(out)["bailingmoe3.attention.head_count_kv"] == [0, 0, 1] + [1] * (not is_recurrent)


@pytest.mark.parametrize(
    "changes",
    [
        {"no_kda_lora": False},
        {"kda_safe_gate": False},
        {"kda_lower_bound": 0},
        {"gated_attention_proj_granularity_type": "element_wise"},
        {"use_mla_nope": True},
        {"score_function": "softmax"},
        {"expert_swiglu_limit_list": [0, -1]},
    ],
    ids=str,
)
def test_what_llama_cpp_cannot_run_is_refused(changes):
    assert_refused("bailing_hybrid", *changes, changes)
