import numpy as np
import pytest

import gguf_tools
from tests.support.corpus import fixture
from tests.support.files import gguf_tensors
from tests.support.hybrids import (
    assert_right_on_every_build,
    build,
    effective_values,
    stored_values,
)
from tests.support.runtimes import nmse
from tests.support.variants import assert_refused, build_wrapped

SLIDING, FULL = "sliding_attention", "full_attention"
GEMMA3 = {"num_hidden_layers": 6, "head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 8}
GEMMA4 = {
    "head_dim": 16,
    "global_head_dim": 32,
    "layer_types": [SLIDING, FULL],
    "sliding_window": 8,
    "hidden_size_per_layer_input": 0,
}
ONE_GLOBAL_HEAD = {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
OLD_HEADS = {"per_layer_config": None, "global_head_dim": 32, "num_global_key_value_heads": 1}
EXPERTS = {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 32}
E_SERIES = {
    "num_hidden_layers": 6,
    "layer_types": [SLIDING, SLIDING, FULL] * 2,
    "num_kv_shared_layers": 3,
    "hidden_size_per_layer_input": 16,
    "vocab_size_per_layer_input": 512,
}
OLD_ROPE = {"rope_parameters": None, "layer_types": None, "rope_theta": 500.0, "rope_local_base_freq": 50.0}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256}


def ropes(**full):
    return {
        "rope_parameters": {SLIDING: {"rope_type": "default", "rope_theta": 50.0}, FULL: {"rope_theta": 500.0, **full}}
    }


VARIANTS = {
    "3, defaults left out": (
        "gemma3_text",
        GEMMA3,
        dict.fromkeys(["rope_parameters", "layer_types", "tie_word_embeddings"]),
    ),
    "3, linear rope": ("gemma3_text", GEMMA3 | ropes(rope_type="linear", factor=8.0), {}),
    "3, as transformers 4 spells it": (
        "gemma3_text",
        GEMMA3,
        OLD_ROPE | {"rope_scaling": {"rope_type": "linear", "factor": 8.0}, "sliding_window_pattern": 3},
    ),
    "3, yarn": ("gemma3_text", GEMMA3 | ropes(**YARN), {}),
    "3, no sliding layer": ("gemma3_text", GEMMA3 | ropes(**YARN) | {"layer_types": [FULL] * 6}, {}),
    "3, own scale, cap and head": (
        "gemma3_text",
        GEMMA3 | {"query_pre_attn_scalar": 12, "final_logit_softcapping": 2.0, "tie_word_embeddings": False},
        {},
    ),
    "3, as deep as the 27B": ("gemma3_text", GEMMA3 | {"num_hidden_layers": 62, "query_pre_attn_scalar": 64}, {}),
    "4, no cap": ("gemma4_text", GEMMA4, {"rope_parameters": None}),
    "4, keys as values": ("gemma4_text", GEMMA4 | ONE_GLOBAL_HEAD | {"final_logit_softcapping": 2.0}, {}),
    "4, heads as first published": ("gemma4_text", GEMMA4 | ONE_GLOBAL_HEAD, OLD_HEADS),
    "4, global heads count only if keys are values": ("gemma4_text", GEMMA4, OLD_HEADS),
    "4, twelve layers": ("gemma4_text", GEMMA4 | {"num_hidden_layers": 12, "layer_types": None}, {"layer_types": None}),
    "4, last layer is always full": ("gemma4_text", GEMMA4, {"layer_types": [SLIDING] * 2}),
    "4, scaled rope": (
        "gemma4_text",
        GEMMA4 | ropes(rope_type="proportional", partial_rotary_factor=0.5, factor=4.0),
        {},
    ),
    "4, plain rope, own head": (
        "gemma4_text",
        GEMMA4 | ropes(rope_type="default") | {"tie_word_embeddings": False},
        {},
    ),
    "4, experts": ("gemma4_text", GEMMA4 | ONE_GLOBAL_HEAD | EXPERTS | {"use_bidirectional_attention": "vision"}, {}),
    "4, E2B": ("gemma4_text", GEMMA4 | E_SERIES | {"use_double_wide_mlp": True}, {}),
    "4, E4B": ("gemma4_text", GEMMA4 | E_SERIES | {"vocab_size_per_layer_input": 520}, {}),
    "4, unified": ("gemma4_unified_text", GEMMA4 | ONE_GLOBAL_HEAD, {"hidden_size_per_layer_input": None}),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_logits_match_transformers(variant, tmp_path, out):
    assert_right_on_every_build(build(tmp_path / "model", *VARIANTS[variant]), tmp_path / "model", out)


@pytest.mark.parametrize(("model_type", "text"), [("gemma3", GEMMA3), ("gemma4", GEMMA4 | E_SERIES | EXPERTS)])
def test_the_language_model_is_taken_from_its_wrapper(model_type, text, tmp_path, out):
    vision = {"num_hidden_layers": 1, "hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    model = build_wrapped(tmp_path / "model", model_type, text | {"pad_token_id": 0}, vision)
    (reason,) = assert_right_on_every_build(model, tmp_path / "model", out).dropped
    assert "vision tower" in reason


@pytest.mark.parametrize(
    ("model_type", "key", "changes"),
    [
        ("gemma3", "hidden_activation", {"hidden_activation": "silu"}),
        ("gemma3", "attention_bias", {"attention_bias": True}),
        ("gemma3", "attn_logit_softcapping", {"attn_logit_softcapping": 50.0}),
        ("gemma3", "use_bidirectional_attention", {"use_bidirectional_attention": True}),
        ("gemma3", "layer_types", {"layer_types": [FULL, SLIDING]}),
        ("gemma3", "layer_types", {"sliding_window_pattern": 6}),
        ("gemma3", "rope_theta", {"rope_parameters": {"rope_theta": 1e6}}),
        ("gemma3", "rope_type", {"rope_parameters": {SLIDING: YARN}}),
        ("gemma3", "attention_factor", ropes(**YARN, attention_factor=2.0)),
        ("gemma4", "use_bidirectional_attention", {"use_bidirectional_attention": "all"}),
        ("gemma4", "layer_types", {"layer_types": [FULL, FULL]}),
        ("gemma4", "num_kv_shared_layers", {"num_kv_shared_layers": 2}),
        ("gemma4", "num_kv_shared_layers", E_SERIES | {"num_kv_shared_layers": 2}),
        ("gemma4", "vocab_size_per_layer_input", {"vocab_size_per_layer_input": 256}),
        ("gemma4", "per_layer_config", E_SERIES | {"per_layer_config": {"0": {"head_dim": 8}}}),
        ("gemma4", "sliding_window", {"per_layer_config": {"0": {"sliding_window": 4}}}),
        ("gemma4", "per_layer_config.2", {"per_layer_config": {"2": {"head_dim": 32}}}),
        ("gemma4", "rope_scaling", {"rope_scaling": YARN}),
        ("gemma4", "rope_type", ropes(**YARN)),
        ("gemma4", "partial_rotary_factor", ropes(partial_rotary_factor=0.5)),
    ],
)
def test_what_llama_cpp_cannot_run_is_refused(model_type, key, changes):
    assert_refused(model_type, key, changes)


PROJECTIONS = {
    **{f"self_attn.{letter}_proj": f"attn_{letter}" for letter in "qkv"},
    **{f"mlp.{role}_proj": f"ffn_{role}" for role in ("gate", "up", "down")},
    "self_attn.o_proj": "attn_output",
}


@pytest.mark.parametrize("target", ["latest", "b9222", "portable"])
@pytest.mark.parametrize("name", ["gemma3-ct-nvfp4", "gemma4-modelopt-nvfp4"])
def test_projections_have_their_scale_though_norms_hide_it(name, target, out):
    gguf_tools.convert(fixture(name), out, target=target, sync=False)
    written, stored = effective_values(out), stored_values(fixture(name))
    for module, slot in PROJECTIONS.items():
        assert nmse(written[f"blk.0.{slot}.weight"], stored[f"model.layers.0.{module}.weight"]) < 1e-4, slot


@pytest.mark.parametrize(
    "options", [{"target": "latest"}, {}, {"target": "b8819"}, {"target": "portable"}, {"dequantize": True}], ids=str
)
def test_each_experts_own_scale_arrives_once_on_top_of_its_global_scale(options, out):
    source = fixture("gemma4_moe-modelopt-nvfp4")
    gguf_tools.convert(source, out, sync=False, **options)
    written, stored = effective_values(out), stored_values(source)
    for index in range(2):
        layer, block = f"model.language_model.layers.{index}", f"blk.{index}"
        gate, up, down = (
            np.stack([stored[f"{layer}.experts.{expert}.{role}_proj.weight"] for expert in range(4)])
            for role in ("gate", "up", "down")
        )
        own = stored[f"{layer}.router.per_expert_scale"]
        assert nmse(own, np.ones(4)) > 1e-2
        assert nmse(written[f"{block}.ffn_down_exps.weight"], down * own[:, None, None]) < 1e-4
        halves = [
            written[name]
            for role in ("gate", "up", "gate_up")
            if (name := f"{block}.ffn_{role}_exps.weight") in written
        ]
        assert nmse(np.concatenate(halves, axis=1), np.concatenate([gate, up], axis=1)) < 1e-4
        assert np.array_equal(written[f"{block}.ffn_gate_inp.scale"], stored[f"{layer}.router.scale"])


def test_experts_stay_nvfp4_on_the_default_target(out):
    report = gguf_tools.convert(fixture("gemma4_moe-modelopt-nvfp4"), out, sync=False)
    kinds = [tensor.tensor_type.name for name, tensor in gguf_tensors(out).items() if name.endswith("_exps.weight")]
    assert kinds == ["NVFP4"] * 6
    assert report.oldest_build == "b9222"


def test_the_report_names_towers_and_unused_projections(out):
    dropped = gguf_tools.convert(fixture("gemma4_e-bf16"), out, sync=False).dropped
    vision, audio, unused = (
        next(names for reason, names in dropped.items() if words in reason) for words in ("vision", "audio", "share")
    )
    assert {name.split(".")[1] for name in vision} == {"vision_tower", "embed_vision"}
    assert {name.split(".")[1] for name in audio} == {"audio_tower", "embed_audio"}
    assert len(unused) == 6
