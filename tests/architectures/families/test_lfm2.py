import pytest

from tests.support.files import edit_tensors
from tests.support.hybrids import assert_right_on_every_build, build
from tests.support.variants import assert_exact_on_latest, assert_refused, build_wrapped, cases, yarn
from tests.support.zoo_variants import planned_at_full_size

CONV, FULL, SLIDING = "conv", "full_attention", "sliding_attention"
DENSE = {"num_hidden_layers": 3, "layer_types": [CONV, FULL, CONV], "block_multiple_of": 24}
MOE = DENSE | {"num_dense_layers": 1, "num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
LFM3 = {"num_hidden_layers": 5, "head_dim": 32, "sliding_window": 8}

VARIANTS = {
    "as first published": (
        "lfm2",
        DENSE | {"tie_word_embeddings": False},
        {"layer_types": None, "full_attn_idxs": [1], "block_ff_dim": 96, "intermediate_size": 7}
        | {"tie_word_embeddings": None, "tie_embedding": False, "rope_parameters": None, "rope_theta": 1e3},
    ),
    "the width as it is": ("lfm2", DENSE | {"block_auto_adjust_ff_dim": False, "conv_L_cache": 5, "norm_eps": 0.1}),
    "wider, with YaRN": ("lfm2", DENSE | {"block_ffn_dim_multiplier": 1.3, "rope_parameters": yarn()}),
    "scaled experts": ("lfm2_moe", MOE | {"routed_scaling_factor": 2.5}),
    "only unbiased experts": ("lfm2_moe", MOE | {"use_expert_bias": False, "num_dense_layers": 0}),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_lfm2(variant, tmp_path, out):
    assert_right_on_every_build(build(tmp_path / "model", *VARIANTS[variant]), tmp_path / "model", out)


def test_convolutions_as_mlx_stores_them(tmp_path, out):
    model = build(folder := tmp_path / "model", "lfm2", DENSE)
    with edit_tensors(folder) as tensors:
        tensors |= {name: each.swapaxes(1, 2).copy() for name, each in tensors.items() if "conv.conv" in name}
    assert_right_on_every_build(model, folder, out)


@cases(
    defaults={},
    plain={
        "use_sandwich_norm": False,
        "rope_parameters": {
            kind: {"rope_type": "default", "rope_theta": 100.0 * len(kind)} for kind in (FULL, SLIDING)
        },
    },
)
def test_lfm3(settings, tmp_path, out):
    spelled = {"layer_types": None} | ({} if settings else {"rope_parameters": None})
    assert_exact_on_latest(build(tmp_path / "model", "lfm3", LFM3 | settings, spelled), tmp_path / "model", out)


def test_lfm3_is_taken_from_its_wrapper(tmp_path, out):
    vision = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
    model = build_wrapped(tmp_path, "lfm3_vl", LFM3, vision, projector_hidden_size=32)
    assert "vision tower" in str(assert_exact_on_latest(model, tmp_path, out).dropped)


PUBLISHED = {"max_position_embeddings": 128000, "norm_eps": 1e-5, "rope_theta": 1e6, "conv_L_cache": 3}
PUBLISHED |= {"hidden_size": 2048, "num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 65536}
# As llama.cpp's converter writes them, except for the sizes of a head, which it leaves to be worked out.
KEYS = {"context_length": 128000, "embedding_length": 2048, "vocab_size": 65536, "shortconv.l_cache": 3}
KEYS |= {"attention.head_count": 32, "attention.layer_norm_rms_epsilon": 1e-5, "rope.freq_base": 1e6}
KEYS |= {"attention.key_length": 64, "attention.value_length": 64, "rope.dimension_count": 64}


def assert_plans(folder, layers, attending, config, keys, billions):
    kinds = [FULL if index in attending else CONV for index in range(layers)]
    planned, size = planned_at_full_size(
        PUBLISHED | config | {"num_hidden_layers": layers, "layer_types": kinds}, folder
    )
    kv_heads = [8 * (kind == FULL) for kind in kinds]
    assert planned == KEYS | keys | {"block_count": layers, "attention.head_count_kv": kv_heads}
    assert size == pytest.approx(billions, rel=0.01)


def test_the_published_dense_model(tmp_path):
    config = {"architectures": ["Lfm2ForCausalLM"], "model_type": "lfm2", "block_ff_dim": 12288}
    config |= {"block_auto_adjust_ff_dim": True, "block_ffn_dim_multiplier": 1.0, "block_multiple_of": 256}
    assert_plans(tmp_path, 16, (2, 5, 8, 10, 12, 14), config, {"feed_forward_length": 8192}, 1.17)


def test_the_published_mixture(tmp_path):
    config = {"architectures": ["Lfm2MoeForCausalLM"], "model_type": "lfm2_moe", "num_dense_layers": 2}
    config |= {"intermediate_size": 7168, "moe_intermediate_size": 1792, "num_experts": 32, "num_experts_per_tok": 4}
    keys = {"feed_forward_length": 7168, "expert_feed_forward_length": 1792, "leading_dense_block_count": 2}
    keys |= {"expert_count": 32, "expert_used_count": 4, "expert_gating_func": 2}
    assert_plans(tmp_path, 24, (2, 6, 10, 14, 18, 21), config, keys, 8.34)


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("lfm2", {"conv_bias": True}),
        ("lfm2", {"conv_L_cache": 1}),
        ("lfm2", {"head_dim": 32}),
        ("lfm2", {"layer_types": [CONV, SLIDING]}),
        ("lfm2", {"layer_types": [FULL]}),
        ("lfm2", {"layer_types": [FULL, FULL]}),
        ("lfm2", {"full_attn_idxs": [2], "layer_types": None}),
        ("lfm2", {"block_ffn_dim_multiplier": 1e30}),
        ("lfm2", {"block_use_swiglu": False}),
        ("lfm2_moe", {"norm_topk_prob": False}),
        ("lfm3", {"use_attention_gate": False}),
        ("lfm3", {"attention_bias": True}),
        ("lfm3", {"layer_types": [CONV, FULL, FULL]}),
    ],
    ids=str,
)
def test_what_llama_cpp_cannot_run_is_refused(family, changes):
    assert_refused(family, next(iter(changes)), changes)
