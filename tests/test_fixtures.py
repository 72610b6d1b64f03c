"""The judgement: real llama.cpp builds against the source model, on checkpoints from the real producers."""

import json

import pytest

import gguf_tools
from tests.support.corpus import FIXTURES
from tests.support.runtimes import PASSING_NMSE, PROMISES, error_against_fixture, promised


@pytest.mark.parametrize("target", PROMISES)
@pytest.mark.parametrize("name", FIXTURES)
def test_logits_match_the_source(name, target, out):
    gguf_tools.convert(FIXTURES[name], out, target=target, sync=False)
    errors = {runtime.name: error_against_fixture(runtime, out, FIXTURES[name]) for runtime in promised(target)}
    assert max(errors.values()) <= PASSING_NMSE, errors


@pytest.mark.parametrize("name", FIXTURES)
def test_token_ids_match_the_source(name, out):
    gguf_tools.convert(FIXTURES[name], out, sync=False)
    expected = json.loads((FIXTURES[name] / "tokens.json").read_bytes())
    for runtime in promised("b9222"):
        assert runtime.tokenize(out, expected["texts"]) == expected["ids"], runtime.name
