"""Small models with latent attention. Most of them run only on the newest build."""

import pytest

import gguf_tools
from tests.support.files import edit_tensors, gguf_data

LATENT = {
    "num_key_value_heads": 4,
    "q_lora_rank": 48,
    "kv_lora_rank": 32,
    "qk_nope_head_dim": 24,
    "qk_rope_head_dim": 16,
    "v_head_dim": 40,
    "moe_intermediate_size": 32,
    "n_routed_experts": 12,
    "num_experts_per_tok": 3,
}
# With fewer heads, many tokens would tie at a score of zero.
SPARSE = {"index_topk": 12, "index_n_heads": 32, "index_head_dim": 64}


def assert_same_under_held_names(model, folder, out):
    """Quantizers save a model under the names that it has in memory. `out` is the file from the saved ones."""
    with edit_tensors(folder) as tensors:
        tensors.clear()
        tensors |= {name: tensor.numpy() for name, tensor in model.state_dict().items()}
    assert gguf_data(gguf_tools.convert(folder, folder / "held.gguf", sync=False).output) == gguf_data(out)


def refusals(*cases):
    """Each is a key and its value, or the key that is blamed and several settings."""
    return pytest.mark.parametrize(
        ("key", "settings"), [(key, value if isinstance(value, dict) else {key: value}) for key, value in cases]
    )
