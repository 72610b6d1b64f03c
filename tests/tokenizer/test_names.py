"""The table of llama.cpp's names for its rules, held against its source and its builds."""

import re
from itertools import combinations

import pytest

import gguf_tools
from gguf_tools.tokenizer.names import CHARACTER_LEVEL, NAMES, merge_alike, split_alike
from gguf_tools.tokenizer.rules import RULES
from tests.support.command import run
from tests.support.files import edit_json
from tests.support.runtimes import RUNTIMES, RuntimeRefusedError, need
from tests.support.stand_ins import add_blank_model
from tests.support.texts import MARKED, WRITTEN
from tests.tokenizer.training import runtimes_from, train_bytes

BYTE_LEVEL = sorted(set(NAMES) - CHARACTER_LEVEL)


def test_the_names_are_those_of_the_newest_build():
    source = (need("0.3.38").home / "vendor/llama.cpp/src/llama-vocab.cpp").read_text("utf-8", "replace")
    assert set(re.findall(r'tokenizer_pre == "(.+?)"', source)) == set(NAMES)


def test_some_pipeline_leads_to_each_way_of_splitting():
    """`default` is the rule of a file that names none, and `pixtral` has changed its meaning."""
    led_to = {rule.name for rule in RULES}
    others = [name for name in BYTE_LEVEL if name not in led_to and not any(split_alike(name, each) for each in led_to)]
    assert others == ["default", "pixtral"]


@pytest.mark.parametrize("name", ["llama-bp", "gemma4", ""])
def test_a_name_that_does_not_fit_is_a_usage_error(name, bpe, out):
    done = run(bpe, out, "--pre-tokenizer", name)
    assert (done.returncode, out.exists()) == (2, False)
    assert ("merges of characters" if name in NAMES else "llama-bpe") in done.stderr


def test_each_name_loads_from_its_oldest_build_on_and_splits_like_its_kin(tmp_path, out):
    """The merges cross every boundary, and none leads to the last token."""
    train_bytes(tmp_path, [], [*WRITTEN, *MARKED])
    with edit_json(tmp_path, "tokenizer.json") as tokenizer:
        vocabulary = tokenizer["model"]["vocab"]
        vocabulary["qqq"] = len(vocabulary)
    add_blank_model(tmp_path, len(vocabulary))

    newest, ids, unmerged = need("0.3.38"), {}, {}
    for name in BYTE_LEVEL:
        able = runtimes_from(gguf_tools.convert(tmp_path, out, pre_tokenizer=name, sync=False).oldest_build)
        assert able[0].tokenize(out, ["a"]), name
        for runtime in set(RUNTIMES.values()).difference(able):
            with pytest.raises(RuntimeRefusedError, match="unknown pre-tokenizer"):
                runtime.stops(out)
        unmerged[name], *ids[name] = newest.tokenize(out, ["qqq", *WRITTEN, *MARKED])
    for one, other in combinations(BYTE_LEVEL, 2):
        if split_alike(one, other):
            assert ids[one] == ids[other], (one, other)
            assert (unmerged[one] == unmerged[other]) == merge_alike(one, other), (one, other)
