"""transformers does not run MTP layers, so the reference is put together from a second, short model's layers."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import gguf_tools
from tests.support.corpus import ROOT, fixture, writable_copy
from tests.support.files import edit_tensors, gguf_metadata, gguf_tensors, read_tensors
from tests.support.hybrids import NEMOTRON_MOE, QWEN, QWEN_MOE, build, effective_values, stored_values
from tests.support.models import EXACT_NMSE, reference_logits
from tests.support.runtimes import PASSING_NMSE, PROMISES, error_against_fixture, logit_nmse, need, nmse, promised


@dataclass(frozen=True)
class Drafting:
    """How a family stores its MTP layer."""

    short: dict
    layers: str
    final_norm: tuple[str, str]
    inputs: tuple[str, str, str]  # the norms of the embedding and of the hidden state, and their projection
    norm_offset: int
    epsilon: float


IN_QWEN = Drafting(
    {"num_hidden_layers": 1, "layer_types": ["full_attention"]},
    "model.layers.",
    ("model.norm", "mtp.norm"),
    ("mtp.pre_fc_norm_embedding", "mtp.pre_fc_norm_hidden", "mtp.fc"),
    1,
    1e-6,
)
IN_NEMOTRON = Drafting(
    {"hybrid_override_pattern": "*E"},
    "backbone.layers.",
    ("backbone.norm_f", "mtp.layers.1.final_layernorm"),
    ("mtp.layers.0.enorm", "mtp.layers.0.hnorm", "mtp.layers.0.eh_proj"),
    0,
    1e-5,
)
# With the targets that keep the layer.
FAMILIES = {
    "qwen3_5_text": (QWEN, IN_QWEN, {"b9222", "latest"}),
    "qwen3_5_moe_text": (QWEN_MOE, IN_QWEN, {"b9222", "latest"}),
    "qwen3_next": (QWEN_MOE, IN_QWEN, {"latest"}),
    "nemotron_h": (NEMOTRON_MOE | {"moe_latent_size": 24}, IN_NEMOTRON, {"latest"}),
}


@dataclass(frozen=True)
class Specimen:
    folder: Path
    keeping: set[str]
    ids: np.ndarray
    logits: np.ndarray
    states: np.ndarray
    drafts: np.ndarray


@pytest.fixture(scope="module", params=FAMILIES)
def specimen(request, tmp_path_factory):
    import torch

    settings, drafting, keeping = FAMILIES[request.param]
    folder, other = tmp_path_factory.mktemp("model"), tmp_path_factory.mktemp("short")
    model, short = build(folder, request.param, settings), build(other, request.param, settings | drafting.short)
    ids, logits = reference_logits(model)
    random = np.random.default_rng(1)
    states, gains, projection = (
        random.normal(size=shape).astype(np.float32) for shape in ((48, 64), (2, 64), (64, 128))
    )

    with edit_tensors(folder) as tensors:
        for name, values in read_tensors(other).items():
            name = name.replace(drafting.layers, "mtp.layers.").replace(*drafting.final_norm)
            tensors |= {name: values} if name.startswith("mtp.") else {}
        tensors |= {
            f"{name}.weight": values for name, values in zip(drafting.inputs, [*gains, projection / 8], strict=True)
        }
    if drafting is IN_NEMOTRON:  # llama.cpp centres the input of this one norm, whatever the file says
        short.model.norm_f.register_forward_pre_hook(lambda _, given: given[0] - given[0].mean(-1, keepdim=True))
    with torch.no_grad():
        inputs = np.stack([model.get_input_embeddings().weight.numpy()[ids], states], axis=1)
        inputs *= (gains + drafting.norm_offset) / np.sqrt((inputs**2).mean(-1, keepdims=True) + drafting.epsilon)
        joined = torch.tensor(inputs.reshape(1, 48, 128) @ projection.T / 8)
        drafts = model.lm_head(short.model(inputs_embeds=joined, use_cache=False).last_hidden_state)[0].numpy()
    return Specimen(folder, keeping, ids, logits, states, drafts)


@pytest.fixture(scope="module")
def drafter(tmp_path_factory):
    home, program = need("0.3.38").home, tmp_path_factory.mktemp("drafter") / "drafter"
    flags = ["-std=c++17", "-w", f"-I{home}/include", f"-L{home}/lib", "-lllama", f"-Wl,-rpath,{home}/lib"]
    subprocess.run(
        [os.environ.get("CXX", "c++"), ROOT / "tests/support/drafter.cpp", *flags, "-o", program], check=True
    )
    return program


def test_llama_cpp_drafts_as_the_stored_layer_does(specimen, drafter, out):
    gguf_tools.convert(specimen.folder, out, target="latest", sync=False)
    pairs = zip(specimen.ids.astype(np.int32), specimen.states, strict=True)
    data = b"".join(token.tobytes() + state.tobytes() for token, state in pairs)
    done = subprocess.run([drafter, out], input=data, capture_output=True)
    assert done.returncode == 0, done.stderr[-1500:]
    assert logit_nmse(np.frombuffer(done.stdout, np.float32).reshape(48, -1), specimen.drafts) <= EXACT_NMSE


@pytest.mark.parametrize("target", PROMISES)
def test_the_layer_is_kept_only_where_the_target_loads_it(specimen, target, out):
    report = gguf_tools.convert(specimen.folder, out, target=target, sync=False)
    for runtime in promised(target):
        assert logit_nmse(runtime.logits(out, specimen.ids), specimen.logits) <= EXACT_NMSE, runtime.name
    kept = target in specimen.keeping
    stored = {name for name in read_tensors(specimen.folder) if name.startswith("mtp.")}
    assert {name for names in report.dropped.values() for name in names} == (set() if kept else stored)
    assert any("nextn" in name for name in gguf_tensors(out)) == kept
    assert any("nextn" in key for key in gguf_metadata(out)) == kept
    assert report.oldest_build == (min(specimen.keeping) if kept else "b8819")


def test_no_mtp_leaves_it_out(specimen, out):
    report = gguf_tools.convert(specimen.folder, out, target="latest", mtp=False, sync=False)
    (reason,) = report.dropped
    assert "--no-mtp" in reason
    assert not any("nextn" in name for name in [*gguf_tensors(out), *gguf_metadata(out)])


def test_further_layers_are_left_out(specimen, tmp_path, out):
    folder, further = writable_copy(specimen.folder, tmp_path), "mtp.layers.2.norm.weight"
    with edit_tensors(folder) as tensors:
        tensors[further] = np.ones(64, np.float32)
    declared = {"mtp_num_hidden_layers": 3, "num_nextn_predict_layers": 2}
    ((reason, names),) = gguf_tools.convert(folder, out, target="latest", set=declared, sync=False).dropped.items()
    assert "does not run" in reason
    assert further in names
    assert logit_nmse(need("0.3.38").logits(out, specimen.ids), specimen.logits) <= EXACT_NMSE


def test_half_a_layer_is_refused(specimen, tmp_path, out):
    folder = writable_copy(specimen.folder, tmp_path)
    with edit_tensors(folder) as tensors:
        del tensors[next(name for name in tensors if name.startswith("mtp.") and "q_proj" in name)]
    with pytest.raises(gguf_tools.ConversionError, match=r"mtp\..*q_proj\.weight: is missing"):
        gguf_tools.convert(folder, out)


@pytest.mark.parametrize("target", ["b9222", "latest"])
def test_a_quantized_layer_loads_with_its_scales_inside(target, tmp_path, out):
    """A build that skips the layer fails on a side tensor in it."""
    source = fixture("qwen3_5_moe-modelopt-nvfp4")
    folder, last = writable_copy(source, tmp_path), "model.language_model.layers.1."
    with edit_tensors(folder) as tensors:
        for name in [name for name in tensors if name.startswith("mtp.layers.")]:
            del tensors[name]
        tensors |= {name.replace(last, "mtp.layers.0."): values for name, values in tensors.items()}
    gguf_tools.convert(folder, out, target=target, sync=False)
    for runtime in promised(target):
        assert error_against_fixture(runtime, out, source) <= PASSING_NMSE, runtime.name
    written = effective_values(out)
    for slot in "attn_q", "attn_k", "attn_output", "ffn_up_exps", "ffn_down_shexp":
        assert nmse(written[f"blk.2.{slot}.weight"], written[f"blk.1.{slot}.weight"]) < 1e-4


@pytest.mark.parametrize("name", ["qwen3_5-modelopt-nvfp4", "qwen3_5-hf-fp8-block"])
def test_a_producers_layer_arrives_whole(name, out):
    gguf_tools.convert(fixture(name), out, sync=False)
    written, stored = effective_values(out), stored_values(fixture(name))
    modules = {
        "nextn.eh_proj": "fc",
        "nextn.enorm": "pre_fc_norm_embedding",
        "nextn.hnorm": "pre_fc_norm_hidden",
        "nextn.shared_head_norm": "norm",
        "attn_norm": "layers.0.input_layernorm",
        "post_attention_norm": "layers.0.post_attention_layernorm",
        "attn_output": "layers.0.self_attn.o_proj",
        **{f"attn_{letter}": f"layers.0.self_attn.{letter}_proj" for letter in "qkv"},
        **{f"attn_{letter}_norm": f"layers.0.self_attn.{letter}_norm" for letter in "qk"},
        **{f"ffn_{role}": f"layers.0.mlp.{role}_proj" for role in ("gate", "up", "down")},
    }
    block = f"blk.{gguf_metadata(out)['qwen35.block_count'] - 1}."
    assert {name for name in written if name.startswith(block)} == {f"{block}{slot}.weight" for slot in modules}
    for slot, module in modules.items():
        assert nmse(written[f"{block}{slot}.weight"], stored[f"mtp.{module}.weight"] + ("norm" in slot)) < 1e-4, slot
