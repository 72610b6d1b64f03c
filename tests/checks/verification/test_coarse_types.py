"""The types of four bits and fewer, with another in each tensor of one file."""

import re
import subprocess

import numpy as np
import pytest

import gguf_tools
from tests.support.corpus import fixture, writable_copy
from tests.support.files import edit_tensors
from tests.support.imatrix import write_imatrix
from tests.support.runtimes import need

ROLES = {
    **{"attn_q": "self_attn.q", "attn_k": "self_attn.k", "attn_v": "self_attn.v", "attn_output": "self_attn.o"},
    **{"ffn_gate": "mlp.gate", "ffn_up": "mlp.up", "ffn_down": "mlp.down"},
}
STORED = {
    f"blk.{layer}.{slot}.weight": f"model.layers.{layer}.{role}_proj.weight"
    for layer in (0, 1)
    for slot, role in ROLES.items()
}
# ggml takes ten seconds to set up the larger codebooks.
KINDS = "Q2_K Q3_K IQ4_NL IQ4_XS IQ3_XXS IQ2_XXS Q3_K Q2_K MXFP4 IQ3_S TQ1_0 TQ2_0 Q1_0 Q2_0"
TYPES = dict(zip(STORED, KINDS.split(), strict=True))


@pytest.fixture(scope="module", params=["ours", "llama-quantize"])
def made(request, tmp_path_factory):
    """The file, and its types."""
    folder, rng = tmp_path_factory.mktemp("coarse"), np.random.default_rng(0)
    imatrix = write_imatrix(folder / "imatrix.gguf", {name: rng.lognormal(0, 1.5, (1, 256)) for name in TYPES})
    source, out = fixture("llama-bf16"), folder / "out.gguf"
    if request.param == "ours":
        types = {re.escape(name): kind for name, kind in TYPES.items()}
        gguf_tools.convert(
            source, out, tensor_types=types, imatrix=imatrix, runtime=need("0.3.38").home, target="latest", sync=False
        )
        return out, set(TYPES.values())
    types = {name: kind for name, kind in TYPES.items() if kind != "Q2_0"}  # which is newer than this build
    flags = [part for name, kind in types.items() for part in ("--tensor-type", f"{name}={kind}")]
    whole = gguf_tools.convert(source, folder / "whole.gguf", sync=False).output
    command = [need("b9222").home / "bin/llama-quantize", "--imatrix", imatrix, *flags, whole, out, "Q8_0", "1"]
    subprocess.run(command, check=True, capture_output=True)
    return out, set(types.values())


def faults_against(change, out, tmp_path):
    """The source is changed, which is the same as the opposite change to the file."""
    folder = writable_copy(fixture("llama-bf16"), tmp_path)
    with edit_tensors(folder) as tensors:
        tensors |= {name: change(tensors, name).astype(tensors[name].dtype) for name in STORED.values()}
    return {fault.subject: fault.kind for fault in gguf_tools.verify(folder, out).faults}


def test_a_sound_file_passes(made):
    out, types = made
    result = gguf_tools.verify(fixture("llama-bf16"), out)
    assert result.faults == ()
    assert types <= result.errors.keys()


@pytest.mark.parametrize("factor", [0.5, 2])
def test_a_wrong_scale_is_named(factor, made, tmp_path):
    faults = faults_against(lambda tensors, name: tensors[name] * factor, made[0], tmp_path)
    assert faults == dict.fromkeys(TYPES, "wrong scale")


def test_swapped_layers_are_found(made, tmp_path):
    def other(tensors, name):
        return tensors[name.replace(".0.", ".1.") if ".0." in name else name.replace(".1.", ".0.")]

    assert faults_against(other, made[0], tmp_path).keys() == TYPES.keys()
