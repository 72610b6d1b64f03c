import json

import pytest

import gguf_tools
from gguf_tools.targets.builds import known_builds
from gguf_tools.targets.profiles import profile_text
from tests.support.corpus import LLAMA, QWEN2


def folded(source, target):
    return {tensor.name.split(".")[2] for tensor in gguf_tools.plan(source, target=target).tensors if tensor.reason}


@pytest.mark.parametrize(
    ("target", "count"), [("b1", 7), ("b8818", 7), ("b8819", 1), ("b9221", 1), ("b9222", 0), ("b99999", 0)]
)
def test_a_build_number_gets_what_is_known_to_be_safe(target, count):
    assert len(folded(LLAMA, target)) == count


def test_a_later_number_is_not_taken_for_the_latest_build():
    assert folded(QWEN2, "b99999") == folded(QWEN2, "b9222") != folded(QWEN2, "latest")


@pytest.fixture
def profile():
    return json.loads(profile_text(known_builds("llama", "qwen2")[-1]))


def saved(profile, folder):
    (folder / "profile.json").write_text(json.dumps(profile))
    return folder / "profile.json"


def test_what_a_profile_does_not_list_is_folded(profile, tmp_path):
    assert folded(QWEN2, saved(profile, tmp_path)) == set()
    del profile["scales"]["qwen2"]["attn_k"], profile["scales"]["llama"]
    assert folded(QWEN2, saved(profile, tmp_path)) == {"attn_k"}
    assert len(folded(LLAMA, saved(profile, tmp_path))) == 7


@pytest.mark.parametrize(
    ("change", "mention"),
    [
        ({"kind": "other"}, "is no profile"),
        ({"format": 2}, "newer gguf-tools"),
        ({"features": "NVFP4"}, "must be a list"),
        ({"scales": {"llama": {"attn_q": "thrice"}}}, "scales.llama.attn_q"),
        ({"scales": {"llama": []}}, "must be an object"),
    ],
)
def test_a_bad_profile_is_refused(change, mention, profile, tmp_path):
    with pytest.raises(gguf_tools.OptionError, match=f"--target: .*{mention}.*gguf-convert probe"):
        gguf_tools.plan(LLAMA, target=saved(profile | change, tmp_path))
