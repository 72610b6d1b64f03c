import pytest

import gguf_tools
from tests.support.files import edit_json, edit_tensors
from tests.support.models import EXACT_NMSE, build_model, reference_logits
from tests.support.runtimes import logit_nmse, need
from tests.support.variants import assert_refused

ALPHA = 3.5565588200778455
SETTINGS = {
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "linear_attention", "full_attention"],
    "head_dim": 32,
    "block_size": 16,
    "num_local_experts": 4,
    "rms_norm_eps": 1e-6,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e7},
    **{f"{block}_alpha_factor": ALPHA for block in ("full_attn", "linear_attn", "mlp")},
}
PUBLISHED = {
    "architectures": ["MiniMaxText01ForCausalLM"],
    "model_type": "minimax_text_01",
    "attn_type_list": [0, 0, 1],
    "postnorm": True,
    "rope_theta": 1e7,
    "rotary_dim": 16,
    "shared_intermediate_size": 0,
    **{f"layernorm_{block}_alpha": ALPHA for block in ("full_attention", "linear_attention", "mlp")},
    **{f"layernorm_{block}_beta": 1.0 for block in ("full_attention", "linear_attention", "mlp")},
}


def restate_as_published(folder):
    with edit_json(folder) as config:
        for key in [key for key in config if key.endswith("_factor") or key in ("layer_types", "rope_parameters")]:
            del config[key]
        config |= PUBLISHED
    with edit_tensors(folder) as tensors:
        for name in [name for name in tensors if name.endswith(("_decay", "slope_rate"))]:
            del tensors[name]


def assert_exact_on_latest(model, folder, out):
    ids, reference = reference_logits(model)
    report = gguf_tools.convert(folder, out, sync=False)
    assert logit_nmse(need("0.3.38").logits(out, ids), reference) <= EXACT_NMSE
    assert gguf_tools.verify(folder, out).faults == ()
    return report


def test_logits_match_transformers(tmp_path, out):
    assert assert_exact_on_latest(build_model(tmp_path, "minimax", **SETTINGS), tmp_path, out).warnings == ()


def test_the_original_rotates_half_of_each_head(tmp_path, out, monkeypatch):
    from transformers.models.gpt_neox.modeling_gpt_neox import apply_rotary_pos_emb
    from transformers.models.minimax import modeling_minimax

    twin = build_model(tmp_path, "minimax", **SETTINGS)
    twin.model.rotary_emb.inv_freq = twin.model.rotary_emb.inv_freq[::2]
    monkeypatch.setattr(modeling_minimax, "apply_rotary_pos_emb", apply_rotary_pos_emb)
    (warning,) = gguf_tools.plan(tmp_path, set={"rotary_dim": 16}).warnings
    assert "transformers rotates whole heads" in warning
    restate_as_published(tmp_path)
    assert assert_exact_on_latest(twin, tmp_path, out).warnings == ()


@pytest.mark.parametrize(
    "changes",
    [
        {"postnorm": False},
        {"shared_intermediate_size": 256},
        {"layernorm_linear_attention_alpha": 2.0},
        {"layernorm_mlp_beta": 0.5},
        {"num_attention_heads": 6},
        {"attn_type_list": [0, 0]},
    ],
    ids=str,
)
def test_what_llama_cpp_cannot_run_is_refused(changes):
    assert_refused("minimax_text_01", *changes, changes)
