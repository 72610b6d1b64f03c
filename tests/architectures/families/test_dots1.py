import pytest

from tests.support.variants import assert_refused
from tests.support.zoo_variants import assert_gives_its_reference, restated


def test_its_first_config_names_no_scoring_function(tmp_path, out):
    assert_gives_its_reference(restated("dots1", tmp_path, scoring_func="noaux_tc"), out)


@pytest.mark.parametrize(
    ("key", "settings"),
    [
        ("num_key_value_heads", {"num_key_value_heads": 2}),
        ("sliding_window", {"sliding_window": 8, "max_window_layers": 1}),
    ],
)
def test_what_llama_cpp_cannot_run_is_refused(key, settings):
    assert_refused("dots1", key, settings)
