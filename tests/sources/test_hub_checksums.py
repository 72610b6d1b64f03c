"""A damaged byte from the hub or its cache never reaches a file, and what cannot be checked is said."""

import json
import subprocess
import sys
import tracemalloc
from collections import Counter

import huggingface_hub
import pytest

from gguf_tools.sources.hub.remote_file import has_checksum
from gguf_tools.storage import LocalFile
from tests.support.command import assert_refused, run
from tests.support.corpus import LLAMA, writable_copy
from tests.support.hub import assert_converted

SHARD = "model-00002-of-00004.safetensors"
CONTENT = (LLAMA / SHARD).read_bytes()
DATA_START = 8 + int.from_bytes(CONTENT[:8], "little")


def place_of(suffix):
    header = json.loads(CONTENT[8:DATA_START])
    return DATA_START + next(entry["data_offsets"][0] for name, entry in header.items() if name.endswith(suffix))


CODE, GLOBAL_SCALE = place_of("proj.weight"), place_of("weight_scale_2") + 2
DIGIT = (LLAMA / "config.json").read_bytes().index(b"256") + 2


def flipped(data, place):
    return data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :] if 0 <= place < len(data) else data


def damage_downloads(hub, file, place, times=100):
    sent = Counter()

    def alter(name, start, data):
        sent[name] += start is None
        return flipped(data, place) if name == file and start is None and sent[name] <= times else data

    hub.alter = alter


def fill_cache(hub, **settings):
    """As another program would, or a run that was killed before its check."""
    script = "import huggingface_hub, sys\nfor name in sys.argv[1:]: huggingface_hub.hf_hub_download('acme/tiny', name)"
    names = [path.name for path in LLAMA.iterdir()]
    if hub.xet or settings:
        subprocess.run([sys.executable, "-c", script, *names], env=hub.environment(**settings), check=True)
    else:
        with hub.in_this_process():
            for name in names:
                huggingface_hub.hf_hub_download("acme/tiny", name)
    hub.alter = lambda name, start, data: data
    return next(hub.home.glob("hub/*/snapshots/*"))


def cache_holds(hub, content):
    return any(path.is_file() and path.read_bytes() == content for path in (hub.home / "hub").rglob("*"))


@pytest.mark.parametrize("kind", ["listing", "etag", "xet"])
def test_a_shard_that_keeps_arriving_damaged_is_refused_and_not_kept(hub, convert, out, kind):
    hub.lists_sizes, hub.etags_are_checksums, hub.xet = kind != "etag", kind == "etag", kind == "xet"
    damage_downloads(hub, SHARD, CODE, times=2)
    assert_refused(convert("acme/tiny"), f"acme/tiny/{SHARD}: arrived without the checksum")
    assert not out.exists()
    assert not cache_holds(hub, flipped(CONTENT, CODE))
    assert_converted(convert("acme/tiny"), out)


@pytest.mark.parametrize(("file", "place"), [(SHARD, CODE), ("config.json", DIGIT)])
def test_a_file_that_arrives_damaged_once_is_downloaded_again(hub, convert, out, file, place):
    damage_downloads(hub, file, place, times=1)
    done = convert("acme/tiny")
    assert_converted(done, out)
    assert f"{file}: has not the hub's checksum" in done.stderr


@pytest.mark.parametrize("kind", ["links", "xet", "no links"])
def test_a_damaged_shard_in_the_cache_is_replaced(hub, convert, out, kind):
    hub.xet = kind == "xet"
    settings = {"HF_HUB_DISABLE_SYMLINKS": "1"} if kind == "no links" else {}
    damage_downloads(hub, SHARD, CODE)
    fill_cache(hub, **settings)
    assert cache_holds(hub, flipped(CONTENT, CODE))
    assert_converted(convert("acme/tiny", **settings), out)
    assert not cache_holds(hub, flipped(CONTENT, CODE))


def test_a_cached_link_to_a_users_short_file_is_replaced_and_the_file_left(hub, convert, out, tmp_path):
    (own := tmp_path / "own").write_bytes(CONTENT[:1000])
    (link := fill_cache(hub) / SHARD).unlink()
    link.symlink_to(own)
    assert_converted(convert("acme/tiny"), out)
    assert own.read_bytes() == CONTENT[:1000]


def test_a_damaged_cache_that_cannot_be_replaced_is_refused(hub, convert, out):
    assert convert("acme/tiny").returncode == 0
    shard = next(hub.home.glob(f"hub/*/snapshots/*/{SHARD}"))
    assert "Checking" in convert("acme/tiny").stderr
    shard.write_bytes(flipped(CONTENT, CODE))
    refusal = f"{SHARD}: has not the hub's checksum"
    assert_refused(convert("acme/tiny", "--stream"), refusal)
    assert_refused(convert("acme/tiny", HF_HUB_OFFLINE="1"), refusal)
    assert_refused(run("verify", "acme/tiny", out, env=hub.environment(HF_HUB_OFFLINE="1")), refusal)
    assert convert(shard.parent).returncode == 0  # the way out for a change made on purpose


@pytest.mark.parametrize("read_from", ["ranges", "cache"])
def test_a_plan_with_a_damaged_scale_is_not_written(hub, convert, out, read_from):
    def damage_ranges(name, start, data):
        return flipped(data, GLOBAL_SCALE - start) if name == SHARD and start is not None else data

    if read_from == "cache":
        damage_downloads(hub, SHARD, GLOBAL_SCALE)
        fill_cache(hub)
    else:
        hub.alter = damage_ranges
    assert_refused(convert("acme/tiny"), f"{SHARD}: was damaged when the plan was made")
    assert not out.exists()
    assert_converted(convert("acme/tiny"), out)


@pytest.mark.parametrize("kind", ["in place", "before torch 1.6", "view"])
def test_a_pickle_is_checked_however_it_is_read(hub, convert, tmp_path, kind):
    import torch
    from safetensors.torch import load_file

    folder, state = writable_copy(LLAMA, tmp_path), {}
    for path in folder.glob("*.safetensors*"):
        state |= load_file(path) if path.suffix == ".safetensors" else {}
        path.unlink()
    name = "model.embed_tokens.weight"
    embedding = state.pop(name).T.contiguous().T if kind == "view" else state.pop(name)
    first, second = (folder / f"pytorch_model-0000{number}-of-00002.bin" for number in (1, 2))
    torch.save({name: embedding}, first, _use_new_zipfile_serialization=kind != "before torch 1.6")
    torch.save(state, second)
    hub.add("acme/old", folder)
    damage_downloads(hub, first.name, first.stat().st_size // 2)
    assert_refused(convert("acme/old"), f"{first.name}: arrived without the checksum")


def test_streaming_checks_small_files_and_says_that_it_cannot_check_weights(hub, convert):
    note = "Note: --stream cannot check the weights"
    assert note in convert("acme/tiny", "--stream").stdout
    assert "Wrote" in (vocabulary := convert("acme/tiny", "--stream", "--vocab-only").stdout)
    assert note not in vocabulary
    hub.alter = lambda name, start, data: flipped(data, DIGIT) if name == "config.json" else data
    assert_refused(convert("acme/tiny", "--stream"), "acme/tiny/config.json: arrived without the checksum")


def test_a_hub_without_checksums_is_noted(hub, convert, out):
    hub.lists_sizes = hub.etags_are_checksums = False
    for settings, keeper in ({}, "The hub gives"), ({"HF_HUB_OFFLINE": "1"}, "The cache keeps"):
        done = convert("acme/tiny", **settings)
        assert_converted(done, out)
        assert done.stdout.count(f"Note: {keeper} no checksum") == 1


def test_a_cached_revision_in_place_of_the_hubs_is_noted(hub, convert):
    assert "Wrote" in (online := convert("acme/tiny").stdout)
    assert "from the cache" not in online
    assert "checksum" not in online
    cached = f"so acme/tiny was read from the cache, at commit {hub.commit[:12]}"
    assert f"HF_HUB_OFFLINE is set, {cached}" in convert("acme/tiny", HF_HUB_OFFLINE="1").stdout
    hub.dropped_listings = 100
    assert f"The hub did not answer, {cached}" in convert("acme/tiny").stdout
    assert f"The hub did not answer, {cached}" in convert(LLAMA, "--tokenizer", "acme/tiny").stdout
    hub.dropped_listings, hub.repos = 0, {}
    assert f"The hub refused (HTTP 401), {cached}" in convert("acme/tiny").stdout


def test_a_checksum_takes_constant_memory(tmp_path):
    with (path := tmp_path / "zeros").open("wb") as file:
        file.truncate(64 << 20)
    tracemalloc.start()
    try:
        sha256 = "3b6a07d0d404fab4e23b6d34bc6696a6a312dd92821332385e5af7c01c421351"
        assert has_checksum(LocalFile(path), sha256, lambda _: None)
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()
