"""Zoo models with a layer for multi-token prediction, which is a copy of one of their own, stored as published."""

from typing import NamedTuple

import numpy as np
import pytest

import gguf_tools
from tests.support.files import edit_json, edit_tensors, gguf_values
from tests.support.models import EXACT_NMSE
from tests.support.runtimes import error_against_fixture, promised
from tests.support.zoo_variants import moved, random_weights, restate, restated

SLOTS = "eh_proj", "enorm", "hnorm", "shared_head_norm"


class Layout(NamedTuple):
    body: str
    copied: int  # the layer
    modules: tuple[str, ...]  # for SLOTS
    keeping: tuple[str, ...]  # the targets
    is_apart: bool = False


APPENDED = "eh_proj", "enorm", "hnorm", "shared_head.norm"
APART = "fc", "pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm"
LAYOUTS = {
    "hy_v3": Layout("model", 1, (*APPENDED[:3], "final_layernorm"), ("latest",)),
    "glm_ocr": Layout("model.language_model", 1, APPENDED, ("b9222", "latest")),
    "glm4v_moe": Layout("model.language_model", 1, APPENDED, ("b9222", "latest")),
    "exaone4_5": Layout("model.language_model", 1, APART, ("latest",), is_apart=True),
    "exaone_moe": Layout("model", 0, APART, ("b9222", "latest"), is_apart=True),
}


def add_layer(folder, layout):
    """Returns its index, its tensors by stored name, and those outside its block by slot."""
    with edit_json(folder) as config:
        text = config.get("text_config", config)
    index, width = text["num_hidden_layers"], text["hidden_size"]
    block = "mtp.layers.0." if layout.is_apart else f"{layout.body}.layers.{index}."
    shapes = dict(zip(layout.modules, [(width, 2 * width), width, width, width], strict=True))
    own = random_weights("mtp." if layout.is_apart else block, **shapes)
    with edit_tensors(folder) as tensors:
        stored = moved(tensors, f"{layout.body}.layers.{layout.copied}.", block) | own
        tensors |= stored
    restate(folder, num_nextn_predict_layers=1)
    return index, stored, dict(zip(SLOTS, own.values(), strict=True))


@pytest.mark.parametrize(("name", "target"), [(name, each) for name in LAYOUTS for each in LAYOUTS[name].keeping])
def test_the_layer_arrives_whole_and_changes_no_logit(name, target, tmp_path, out):
    folder, layout = restated(name, tmp_path), LAYOUTS[name]
    index, _, own = add_layer(folder, layout)
    gguf_tools.convert(folder, out, outtype="f32", target=target, sync=False)
    for runtime in promised(target):
        assert error_against_fixture(runtime, out, folder) <= EXACT_NMSE, runtime.name
    written = gguf_values(out)
    expected = moved(written, f"blk.{layout.copied}.", "") | {f"nextn.{slot}.weight": own[slot] for slot in SLOTS}
    np.testing.assert_equal(moved(written, f"blk.{index}.", ""), expected)


def test_it_is_left_out_where_the_target_would_count_it_as_a_layer(tmp_path, out):
    folder = restated("exaone4_5", tmp_path)
    _, stored, _ = add_layer(folder, LAYOUTS["exaone4_5"])
    report = gguf_tools.convert(folder, out, outtype="f32", sync=False)
    for runtime in promised("b9222"):
        assert error_against_fixture(runtime, out, folder) <= EXACT_NMSE, runtime.name
    assert [set(names) for reason, names in report.dropped.items() if "MTP" in reason] == [set(stored)]
