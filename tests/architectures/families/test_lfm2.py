import json
import subprocess
import sys
from math import prod

import numpy as np
import pytest

from tests.support import peer_keys
from tests.support.corpus import LLAMA
from tests.support.files import edit_tensors
from tests.support.hybrids import assert_right_on_every_build, build
from tests.support.newest import assert_right_on_latest
from tests.support.planning import plan_of
from tests.support.runtimes import need
from tests.support.stand_ins import add_blank_model
from tests.support.variants import assert_refused, build_wrapped, cases, yarn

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
    assert_right_on_latest(build(tmp_path / "model", "lfm3", LFM3 | settings, spelled), tmp_path / "model", out)


def test_lfm3_is_taken_from_its_wrapper(tmp_path, out):
    vision = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
    model = build_wrapped(tmp_path, "lfm3_vl", LFM3, vision, projector_hidden_size=32)
    assert "vision tower" in str(assert_right_on_latest(model, tmp_path, out).dropped)


SHARED = {"max_position_embeddings": 128000, "norm_eps": 1e-5, "rope_theta": 1e6, "conv_L_cache": 3}
SHARED |= {"hidden_size": 2048, "num_attention_heads": 32, "num_key_value_heads": 8}
PUBLISHED = {
    1.17e9: {"architectures": ["Lfm2ForCausalLM"], "model_type": "lfm2", "num_hidden_layers": 16}
    | {"layer_types": [FULL if index in (2, 5, 8, 10, 12, 14) else CONV for index in range(16)]}
    | {"block_ff_dim": 12288, "block_auto_adjust_ff_dim": True}
    | {"block_ffn_dim_multiplier": 1.0, "block_multiple_of": 256},
    8.34e9: {"architectures": ["Lfm2MoeForCausalLM"], "model_type": "lfm2_moe", "num_hidden_layers": 24}
    | {"layer_types": [FULL if index in (2, 6, 10, 14, 18, 21) else CONV for index in range(24)]}
    | {"intermediate_size": 7168, "moe_intermediate_size": 1792, "num_dense_layers": 2}
    | {"num_experts": 32, "num_experts_per_tok": 4, "routed_scaling_factor": 1.0},
}


def test_published_configs_give_the_keys_of_llama_cpps_converter(tmp_path):
    folders = {size: tmp_path / config["model_type"] for size, config in PUBLISHED.items()}
    for size, folder in folders.items():
        folder.mkdir()
        add_blank_model(folder, 65536, SHARED | PUBLISHED[size])
    command = [sys.executable, peer_keys.__file__, need("0.3.38").home / "vendor/llama.cpp", *folders.values()]
    peer = json.loads(subprocess.run(command, capture_output=True, text=True, check=True).stdout)
    for size, folder in folders.items():
        plan = plan_of(folder, tokenizer=LLAMA)
        head_sizes = "attention.key_length", "attention.value_length", "rope.dimension_count"
        theirs = {f"{plan.architecture}.{key}": 64 for key in head_sizes} | peer[folder.name]
        ours, theirs = (
            {key: np.float32(value).tolist() for key, value in keys.items() if key.startswith(f"{plan.architecture}.")}
            for keys in (plan.metadata, theirs)
        )
        assert ours == theirs
        assert sum(prod(tensor.entry.shape) for tensor in plan.tensors) == pytest.approx(size, rel=0.01)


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
