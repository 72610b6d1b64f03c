import pytest

from tests.support.files import edit_tensors
from tests.support.variants import assert_refused
from tests.support.zoo_variants import assert_gives_its_reference, random_weights, restated, varied


def test_without_shared_experts_as_the_largest_model(tmp_path, out):
    settings = {"moe_num_shared_experts": 0, "num_hidden_layers": 3, "moe_layer_start_index": 2}
    assert_gives_its_reference(varied("ernie4_5_moe", tmp_path, tie_word_embeddings=False, **settings), out)


def test_the_mtp_layer_is_left_out(tmp_path, out):
    folder = restated("ernie4_5_moe", tmp_path, num_nextn_predict_layers=1)
    shapes = {"emb_norm.0": 256, "hidden_norm.0": 256, "linear_proj.0": (256, 512), "block.0.input_layernorm": 256}
    with edit_tensors(folder) as tensors:
        tensors |= (layer := random_weights("model.mtp_", **shapes))
    ((reason, names),) = assert_gives_its_reference(folder, out).dropped.items()
    assert "does not run" in reason
    assert set(names) == set(layer)


@pytest.mark.parametrize(
    ("model_type", "key", "value"),
    [
        ("ernie4_5", "use_bias", True),
        ("ernie4_5_moe", "moe_layer_interval", 2),
        ("ernie4_5_moe", "moe_layer_end_index", 0),
        ("ernie4_5_moe", "moe_norm_min", 0.1),
        ("ernie4_5_moe", "moe_gate_act", "sigmoid"),
    ],
)
def test_what_llama_cpp_cannot_run_is_refused(model_type, key, value):
    assert_refused(model_type, key, {key: value})
