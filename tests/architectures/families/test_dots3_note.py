import numpy as np

from tests.support.files import edit_tensors
from tests.support.latent import LATENT, SPARSE, refusals
from tests.support.variants import assert_exact_on_latest, assert_refused, build_routed, yarn

SLIDING = {
    "sliding_window_size": 9,
    "swa_rope_theta": 500.0,
    "swa_num_attention_heads": 2,
    "swa_num_key_value_heads": 2,
    "swa_q_lora_rank": 48,
    "swa_kv_lora_rank": 24,
    "swa_head_dim": 48,
    "swa_qk_nope_head_dim": 32,
    "swa_v_head_dim": 16,
}


def test_as_transformers_saves_it_with_few_tokens_picked(tmp_path, out):
    """Only then does it show which way the indexer's rows rotate."""
    settings = {"num_hidden_layers": 4, "shared_experts_intermediate_size": 32, "rope_theta": 2e4}
    model = build_routed(tmp_path, "dots3_note_text", **LATENT | SPARSE | SLIDING | settings)
    with edit_tensors(tmp_path) as tensors:
        drafting = "model.mtp.embed_tokens.weight", "model.layers.4.enorm.weight"
        tensors |= dict.fromkeys((*drafting, "audio_encoder.norm.weight"), np.ones(64, np.float32))
    report = assert_exact_on_latest(model, tmp_path, out)
    assert [sorted(names) for reason, names in report.dropped.items() if "MTP" in reason] == [sorted(drafting)]


@refusals(
    ("attention_gate_type", "elementwise"),
    ("layer_types", {"per_layer_config": {}}),
    ("moe_shared_expert_intermediate_size", 100),
    ("per_layer_config", {"use_dsa": True, "per_layer_config": {"0": {"v_head_dim": 8}}}),
    ("q_lora_rank", {"swa_q_lora_rank": 128}),
    ("rope_type", {"rope_scaling": yarn()}),
    ("use_dsa", False),
)
def test_what_llama_cpp_cannot_run_is_refused(key, settings):
    assert_refused("dots3_note", key, settings)
