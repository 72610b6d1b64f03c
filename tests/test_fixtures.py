"""The judgement: real llama.cpp builds against the source model, on checkpoints from the real producers."""

import json

import pytest

import gguf_tools
from tests.support.corpus import FIXTURES, MAKEABLE, fixture, made_fixture
from tests.support.runtimes import PASSING_NMSE, PROMISES, error_against_fixture, promised

NAMES = sorted({*FIXTURES, *MAKEABLE})


@pytest.mark.parametrize("target", PROMISES)
@pytest.mark.parametrize("name", NAMES)
def test_logits_match_the_source(name, target, out):
    gguf_tools.convert(fixture(name), out, target=target, sync=False)
    errors = {runtime.name: error_against_fixture(runtime, out, fixture(name)) for runtime in promised(target)}
    assert max(errors.values()) <= PASSING_NMSE, errors


@pytest.mark.parametrize("name", NAMES)
def test_token_ids_match_the_source(name, out):
    gguf_tools.convert(fixture(name), out, sync=False)
    expected = json.loads((fixture(name) / "tokens.json").read_bytes())
    for runtime in promised("b9222"):
        assert runtime.tokenize(out, expected["texts"]) == expected["ids"], runtime.name


@pytest.mark.parametrize("name", [name for name in MAKEABLE if name in FIXTURES])
def test_a_fixture_that_is_on_disk_can_be_made_too(name, out):
    """As a clone without the corpus does."""
    gguf_tools.convert(made_fixture(name), out, sync=False)
    for runtime in promised("b9222"):
        assert error_against_fixture(runtime, out, made_fixture(name)) <= PASSING_NMSE, runtime.name
