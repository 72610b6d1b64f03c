"""Families that differ from Llama in a few facts. The zoo has the usual model of each."""

import pytest

from gguf_tools.architectures import find_family, source_shapes
from gguf_tools.storage import Settings
from tests.support.models import build_model
from tests.support.variants import assert_exact, assert_refused, yarn

GEMMA2 = {
    "sliding_window": 8,
    "attn_logit_softcapping": 2.0,
    "final_logit_softcapping": 3.0,
    "tie_word_embeddings": True,
}
VARIANTS = {
    "smollm3 with yarn": ("smollm3", {"num_hidden_layers": 4, "pad_token_id": None, "rope_parameters": yarn()}),
    "arcee with yarn": ("arcee", {"rope_parameters": yarn(beta_fast=16)}),
    "seed_oss without biases": ("seed_oss", {"attention_bias": False}),
    "gemma2 with its own query scale": ("gemma2", GEMMA2 | {"query_pre_attn_scalar": 20}),
    "gemma2 27b": ("gemma2", GEMMA2 | {"num_hidden_layers": 46, "query_pre_attn_scalar": 20, "head_dim": 32}),
}


@pytest.mark.parametrize(("model_type", "settings"), VARIANTS.values(), ids=VARIANTS)
def test_variants(model_type, settings, tmp_path, out):
    assert_exact(build_model(tmp_path, model_type, **settings), tmp_path, out)


@pytest.mark.parametrize(
    ("model_type", "key", "value"),
    [
        ("smollm3", "no_rope_layers", [0]),
        ("smollm3", "no_rope_layer_interval", 2),
        ("smollm3", "mlp_bias", True),
        ("arcee", "hidden_act", "silu"),
        ("arcee", "attention_bias", True),
        ("apertus", "hidden_act", "gelu"),
        ("apertus", "post_norm", True),
        ("seed_oss", "attention_out_bias", True),
        ("gemma", "hidden_activation", "gelu"),
        ("gemma", "use_bidirectional_attention", True),
        ("gemma2", "attn_logit_softcapping", None),
        ("gemma2", "layer_types", ["full_attention", "sliding_attention"]),
    ],
)
def test_what_llama_cpp_cannot_run_is_refused(model_type, key, value):
    assert_refused(model_type, key, {key: value})


def test_llava_takes_the_sizes_that_its_config_leaves_out():
    config = Settings(
        {"model_type": "llava", "text_config": {"model_type": "llama", "vocab_size": 32064}}, "config.json"
    )
    shapes = source_shapes(find_family(config), config)
    assert shapes["model.layers.31.mlp.up_proj.weight"] == (11008, 4096)
