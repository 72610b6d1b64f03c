"""A base's GGUF file has no config. Where one is inferred from it, that must lay weights out as the real one does."""

import pytest

import gguf_tools
from gguf_tools.adapters.names import essence
from gguf_tools.architectures import find_family, outline_model
from gguf_tools.options import Reading
from gguf_tools.pipeline.adapter_files import family_of_file
from gguf_tools.sources import local_folder, read_config
from gguf_tools.weights.piece import as_array
from tests.support.made import zoo_model
from tests.zoo.table import MODELS


def layout(weight):
    return [(as_array(each.rows).tolist(), as_array(each.columns).tolist(), each.transposed) for each in weight.pieces]


@pytest.mark.parametrize("name", [name for name, model in MODELS.items() if model.right_on])
def test_the_layout_is_the_checkpoints_or_the_file_is_refused(name):
    folder = local_folder(zoo_model(name))
    config = read_config(folder, {})
    real = outline_model(find_family(config), folder, config, Reading(mtp=False))
    try:
        family, implied = family_of_file(real, name)
    except gguf_tools.UnsupportedError as refusal:
        assert "Give its checkpoint as --base" in str(refusal)  # noqa: PT017
        return
    for slot, weight in outline_model(family, folder, implied, Reading(mtp=False)).slots.items():
        if len(weight.shape) > 1 and slot in real.slots and not any(each.was_multiplied for each in weight.pieces):
            assert {each.factor for each in real.slots[slot].pieces} == {1}, slot
            if essence(weight.name) == essence(real.slots[slot].name):  # or else an adapter's names find nothing
                assert layout(weight) == layout(real.slots[slot]), slot
