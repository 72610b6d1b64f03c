import pytest

import gguf_tools
from gguf_tools.errors import ConversionError
from tests.support.corpus import fixture
from tests.support.files import gguf_metadata
from tests.support.variants import (
    assert_exact,
    assert_refused,
    build_wrapped,
)

VISION = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_global_layers": 1,
    "attention_heads": 2,
    "image_size": 28,
    "vision_output_dim": 32,
    "intermediate_layers_indices": [0],
}


@pytest.mark.parametrize("as_published", [True, False])
def test_text_skips_the_cross_attention_layers(as_published, tmp_path, out):
    model = build_wrapped(tmp_path, "mllama", {"num_hidden_layers": 5, "cross_attention_layers": [1, 4]}, VISION)
    model.save_pretrained(tmp_path, save_original_format=as_published)
    report = assert_exact(model, tmp_path, out)
    assert gguf_metadata(out)["llama.block_count"] == 3
    assert any("cross-attention" in reason for reason in report.dropped)
    assert not any("--mmproj" in reason for reason in report.dropped)


def test_an_ordinary_layer_is_never_dropped_for_a_wrong_config():
    with pytest.raises(ConversionError, match=r"layers\.0\..*has no place"):
        gguf_tools.plan(fixture("mllama-bf16"), set={"text_config.cross_attention_layers": [0, 1]})


def test_a_model_without_text_layers_is_refused():
    assert_refused("mllama", "cross_attention_layers", {"cross_attention_layers": [0]})
