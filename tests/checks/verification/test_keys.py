"""Which differences in another converter's keys are faults."""

import gguf
import pytest

import gguf_tools
from tests.support.corpus import LLAMA, QWEN2, writable_copy
from tests.support.files import edit_json, rewrite_gguf
from tests.support.models import build_model

RULE = "tokenizer.ggml.pre"


def faults_after(change, source, out):
    """In a file that does not say that it is ours."""

    def edit(keys, _):
        del keys["gguf_tools.version"]
        change(keys)

    gguf_tools.convert(source, out, sync=False)
    rewrite_gguf(out, edit)
    return [fault.subject for fault in gguf_tools.verify(source, out).faults]


def naming(rule):
    return lambda keys: keys.update({RULE: gguf.GGUFValue(rule, gguf.GGUFValueType.STRING)})


def test_keys_without_the_architectures_name_are_compared(tmp_path, out):
    build_model(folder := tmp_path / "model", "apertus")

    def double(keys):
        keys["xielu.alpha_p"].value[1] *= 2

    assert faults_after(lambda _: None, folder, out) == []
    assert faults_after(double, folder, out) == ["xielu.alpha_p"]
    assert faults_after(lambda keys: keys.pop("xielu.beta"), folder, out) == ["xielu.beta"]


@pytest.mark.parametrize(("rule", "faults"), [("hunyuan", []), ("qwen35", [RULE]), ("default", [RULE])])
def test_only_another_name_for_the_same_rule_is_no_fault(rule, faults, out):
    assert faults_after(naming(rule), QWEN2, out) == faults


def test_ignoring_merges_matters_only_if_a_token_has_none(tmp_path, out):
    assert faults_after(naming("dbrx"), LLAMA, out) == []
    with edit_json(folder := writable_copy(LLAMA, tmp_path), "tokenizer.json") as tokenizer:
        tokenizer["model"]["merges"].pop()
    assert faults_after(naming("dbrx"), folder, out) == [RULE]
