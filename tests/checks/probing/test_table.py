"""The built-in targets are measured, not believed."""

import pytest

from gguf_tools import ggml
from gguf_tools.architectures import traits_of
from gguf_tools.architectures.parts.mtp import ABSENT_MTP
from gguf_tools.architectures.registry import FOLDER
from gguf_tools.targets.builds import Effect, known_builds
from tests.support.measurements import ARCHITECTURES, UNUSABLE, measured, rows
from tests.support.spread import is_in_spread


def test_each_architecture_has_its_file():
    assert sorted(path.stem for path in FOLDER.glob("*.toml")) == ARCHITECTURES


@pytest.mark.parametrize("architecture", [name for name in ARCHITECTURES if is_in_spread(name, "table", 6)])
def test_the_table_is_what_probe_measures(architecture):
    probed = measured(architecture)
    builds = [build for build in known_builds(architecture) if build.name in probed]
    found, stated = rows(probed.values(), architecture), rows(builds, architecture)
    # A slot on which no build takes a scale need not be listed.
    expected = {slot: row for slot, row in found.items() if slot in stated or not UNUSABLE.issuperset(row)}
    listed = {slot: row for slot, row in stated.items() if slot in found or set(row) != {Effect.UNKNOWN}}
    assert expected, "no build loads this architecture's tiny model"
    assert listed == expected, f"Run scripts/measure {architecture}"
    assert rows(builds, architecture, "pairs") == rows(probed.values(), architecture, "pairs")

    unprobed = {ABSENT_MTP} - traits_of(architecture).peer_layouts.keys()
    for build in builds:
        assert probed[build.name].features == build.features - unprobed, build.name
        assert all(probed[build.name].loads(kind) == build.loads(kind) for kind in ggml.TYPES.values()), build.name
