"""Each mix gives every tensor the type that llama-quantize gives it, and runs."""

import re
import subprocess
from itertools import product
from math import prod

import numpy as np
import pytest

import gguf_tools
from gguf_tools import OptionError
from gguf_tools.options import Reading, Writing
from gguf_tools.output_types import ALIASES, MIXES, OUTTYPES
from gguf_tools.pipeline import read_source
from gguf_tools.planning import TypePolicy, make_plan
from tests.support.corpus import LLAMA, MIXTRAL, QWEN2, fixture
from tests.support.files import gguf_metadata, gguf_tensors
from tests.support.imatrix import write_imatrix
from tests.support.made import zoo_model
from tests.support.runtimes import error_against_fixture, need
from tests.support.sparse import sparse_llama
from tests.support.spread import is_in_spread

SHARED = [name for name in MIXES if name not in ("nvfp4", "q2_0")]  # with b9222
NARROW = {"hidden_size": 256, "intermediate_size": 256, "num_attention_heads": 2, "num_key_value_heads": 1}
NARROW |= {"head_dim": 16}
EXPERTS = {"architectures": ["MixtralForCausalLM"], "num_experts_per_tok": 2, "head_dim": 128}
SHAPES = {
    "deep": {"num_hidden_layers": 19, "head_dim": 128},
    "tied, with shared keys": {"num_hidden_layers": 8, "tie_word_embeddings": True, "num_attention_heads": 16},
    "odd widths": {"num_hidden_layers": 8, "hidden_size": 96, "intermediate_size": 160},
    "70B": {"num_hidden_layers": 80, "intermediate_size": 32},
    "70B, with shared keys": {"num_hidden_layers": 80, "intermediate_size": 32, "num_attention_heads": 4},
    "4 experts": {"num_hidden_layers": 8, "num_local_experts": 4, **EXPERTS},
    "8 experts": {"num_hidden_layers": 8, "num_local_experts": 8, **EXPERTS},
}
FIXTURES = ["phi3-modelopt-nvfp4", "deepseek_v3-hf-fp8-block", "qwen3_5_moe-ct-nvfp4", "gemma4_e-bf16"]


def llama_quantize(*arguments):
    command = [need("b9222").home / "bin/llama-quantize", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0 or "--help" in arguments, done.stderr
    return done.stdout + done.stderr


def assert_same_types(folder, case, tmp_path):
    plain = tmp_path / "plain.gguf"
    report = gguf_tools.convert(folder, plain, outtype="bf16", dequantize=True, sync=False)
    matrices = [tensor for tensor in report.tensors if len(tensor.shape) > 1]
    entries = {each.name: np.ones((prod(each.shape[:-2]), each.shape[-1])) for each in matrices}
    imatrix, model = write_imatrix(tmp_path / "imatrix", entries), read_source(plain, Reading()).model
    for outtype in SHARED:
        if outtype == "mxfp4_moe" and "deepseek" in case:
            continue  # b9222 takes its heads' stacks for experts; later builds do not
        if outtype == "q1_0" and any(each.shape[-1] % 128 for each in matrices):
            continue  # llama-quantize has no fallback, and fails
        for guide in None, imatrix:
            if not (is_in_spread(outtype, f"{case} {bool(guide)}", 16) or (outtype == "q4_k_m" and not guide)):
                continue
            printed = llama_quantize("--dry-run", *(("--imatrix", guide) if guide else ()), plain, outtype)
            policy = TypePolicy.read(Writing(outtype=outtype, imatrix=guide))
            if "will require an imatrix" in printed and outtype != "q2_k_s":  # for which our search needs none
                with pytest.raises(OptionError, match="needs an importance matrix"):
                    make_plan(model, policy)
                continue
            lines = re.findall(r"^\[.*?\] (\S+) .*type = +(\w+),.*?(?:\((\w+)\))?$", printed, re.MULTILINE)
            expected = {name: (after or before).upper() for name, before, after in lines}
            plan = make_plan(model, policy)
            assert {tensor.name: tensor.type.name for tensor in plan.tensors} == expected, (outtype, guide)
            assert plan.file_type == outtype.upper()


@pytest.mark.parametrize("case", SHAPES)
def test_the_mixes_are_llama_quantizes(case, tmp_path):
    assert_same_types(sparse_llama(tmp_path / "model", **NARROW | SHAPES[case]), case, tmp_path)


@pytest.mark.parametrize("name", FIXTURES)
def test_so_they_are_with_other_slots(name, tmp_path):
    assert_same_types(fixture(name), name, tmp_path)


def test_so_they_are_for_falcon(tmp_path):
    assert_same_types(zoo_model("falcon.40b"), "falcon", tmp_path)


def test_each_of_its_names_is_taken_and_gives_its_number():
    listed = re.findall(r"^ *(?:(\d+) +or)? +([A-Z]\w+) +:", llama_quantize("--help"), re.MULTILINE)
    assert len(listed) > 35
    assert {name.lower() for _, name in listed} <= set(OUTTYPES)
    model = read_source(MIXTRAL, Reading()).model
    for number, name in listed:
        if number and not name.startswith(("IQ1", "IQ2", "IQ3_X")):  # which need an importance matrix
            plan = make_plan(model, TypePolicy.read(Writing(outtype=name.lower(), dequantize=True)))
            assert plan.metadata["general.file_type"] == int(number), name


def test_four_bit_codes_are_rounded_again_only_for_fewer_bits(out):
    types = {tensor.name: tensor.type for tensor in gguf_tools.plan(LLAMA, out, outtype="q3_k_m").tensors}
    assert (types["blk.0.ffn_up.weight"], types["blk.0.ffn_down.weight"]) == ("Q3_K", "NVFP4")


def test_an_alias_gives_the_same_plan(out):
    for alias, outtype in ALIASES.items():
        assert gguf_tools.plan(QWEN2, out, outtype=alias) == gguf_tools.plan(QWEN2, out, outtype=outtype)


@pytest.mark.parametrize(
    ("folder", "outtype"),
    [
        *product((LLAMA, QWEN2, MIXTRAL), ("q4_k_m", "q5_k_m", "q6_k", "q4_0")),
        *((LLAMA, "q2_k"), (LLAMA, "q3_k_m"), (QWEN2, "iq4_xs"), (MIXTRAL, "mxfp4_moe")),
    ],
    ids=lambda each: getattr(each, "name", each),
)
def test_logits_are_about_as_close_as_from_llama_quantize(folder, outtype, tmp_path, out):
    plain, theirs, runtime = tmp_path / "plain.gguf", tmp_path / "theirs.gguf", need("b9222")
    gguf_tools.convert(folder, plain, outtype="f32", dequantize=True, sync=False)
    llama_quantize(plain, theirs, outtype, "1")
    gguf_tools.convert(folder, out, outtype=outtype, dequantize=True, sync=False)
    assert gguf_metadata(out)["general.file_type"] == gguf_metadata(theirs)["general.file_type"]
    sizes = ({name: each.n_bytes for name, each in gguf_tensors(path).items()} for path in (out, theirs))
    assert next(sizes) == next(sizes)
    # 32 tokens of a tiny model are a noisy measure; a wrong layout or scale would miss by orders of magnitude.
    assert error_against_fixture(runtime, out, folder) <= 1.5 * error_against_fixture(runtime, theirs, folder)
