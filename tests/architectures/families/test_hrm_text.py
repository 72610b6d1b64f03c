import pytest

from tests.support.files import edit_tensors
from tests.support.hybrids import build
from tests.support.variants import assert_exact_on_latest, assert_refused

HRM = {"num_key_value_heads": 4, "head_dim": 32, "H_cycles": 1, "L_cycles": 2}


def test_a_config_from_training_counts_one_stack(tmp_path, out):
    spelled = {"num_hidden_layers": 2, "num_layers_per_stack": None, "embedding_scale": None, "initializer_range": 0.1}
    report = assert_exact_on_latest(build(tmp_path / "model", "hrm_text", HRM, spelled), tmp_path / "model", out)
    assert "both directions" in str(report.warnings)


def test_projections_as_transformers_holds_them(tmp_path, out):
    model = build(folder := tmp_path / "model", "hrm_text", HRM | {"prefix_lm": False})
    with edit_tensors(folder) as tensors:
        tensors.clear()
        tensors |= {name: tensor.numpy() for name, tensor in model.state_dict().items()}
    assert "both directions" not in str(assert_exact_on_latest(model, folder, out).warnings)


@pytest.mark.parametrize(
    "changes",
    [{"H_cycles": 200}, {"L_cycles": 0}, {"num_key_value_heads": 2}, {"attention_bias": True}, {"mlp_bias": True}],
    ids=str,
)
def test_what_llama_cpp_cannot_run_is_refused(changes):
    assert_refused("hrm_text", *changes, changes)
