"""The built-in targets are measured, not believed."""

import pytest

from gguf_tools import ggml
from gguf_tools.architectures import all_families
from gguf_tools.planning.builds import LAYOUTS, Effect, known_builds
from gguf_tools.probing import probe
from gguf_tools.probing.layouts import layouts
from gguf_tools.probing.specimen import tiny_model
from gguf_tools.progress import Watch
from tests.support.runtimes import RUNTIMES

BUILDS = dict(zip(("0.3.21", "b9222", "0.3.38"), known_builds(), strict=True))
BUILDS = {name: build for name, build in BUILDS.items() if name in RUNTIMES}
MODELS = [model for family in all_families() if family.tiny and not (model := tiny_model(family)).runtime]
ARCHITECTURES = sorted({model.architecture for model in MODELS}.union(known_builds()[-1].effects))
UNUSABLE = {Effect.REFUSED, Effect.UNKNOWN}


def rows(builds, architecture):
    columns = [build.effects.get(architecture, {}) for build in builds]
    return {slot: [column.get(slot, Effect.UNKNOWN) for column in columns] for slot in sorted(set().union(*columns))}


def as_toml(table):
    slots = {}
    for slot, row in table.items():
        slots.setdefault(" ".join(row), []).append(slot)
    return "\n".join(f'"{" ".join(names)}" = "{row}"' for row, names in slots.items())


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_table_is_what_probe_measures(architecture):
    probed = [probe(RUNTIMES[name].home, [architecture], Watch()) for name in BUILDS]
    measured, stated = rows(probed, architecture), rows(BUILDS.values(), architecture)
    # A slot on which no build takes a scale need not be listed.
    expected = {slot: row for slot, row in measured.items() if slot in stated or not UNUSABLE.issuperset(row)}
    listed = {slot: row for slot, row in stated.items() if slot in measured or set(row) != {Effect.UNKNOWN}}
    assert expected, "no build loads this architecture's tiny model"
    assert listed == expected, f"effects/{architecture}.toml, as measured on {', '.join(BUILDS)}:\n{as_toml(measured)}"

    offered = {feature for model in MODELS if model.architecture == architecture for feature, _ in layouts(model)}
    for found, build in zip(probed, BUILDS.values(), strict=True):
        assert found.features == build.features - (LAYOUTS.keys() - offered), build.name
        assert all(found.loads(kind) == build.loads(kind) for kind in ggml.TYPES.values()), build.name
