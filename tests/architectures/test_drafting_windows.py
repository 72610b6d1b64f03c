"""Layers for multi-token prediction in models with windows. Their blocks are copies of the zoo models' own."""

import numpy as np
import pytest

import gguf_tools
from tests.support.files import edit_tensors, gguf_metadata, gguf_tensors, gguf_values
from tests.support.models import EXACT_NMSE
from tests.support.runtimes import error_against_fixture, promised
from tests.support.zoo_variants import moved, random_weights, restated

FULL, SLIDING = "full_attention", "sliding_attention"
WIDTH, JOINING = 256, (256, 512)


def sliding_and_dense(tensors, place):
    block = moved(tensors, "model.layers.1.self_attn.", f"{place}self_attn.")
    block |= moved(tensors, "model.layers.0.mlp.", f"{place}mlp.")
    return block | random_weights(place, input_layernorm=WIDTH, enorm=WIDTH, hnorm=WIDTH, eh_proj=JOINING)


def of_mimo(tensors):
    for place in "model.mtp.layers.0.", "model.mtp.layers.1.":
        yield sliding_and_dense(tensors, place) | random_weights(place, pre_mlp_layernorm=WIDTH, final_layernorm=WIDTH)


def of_step(tensors):
    for place in "model.layers.3.", "model.layers.4.":
        head = random_weights(f"{place}transformer.shared_head.", norm=WIDTH, output=(512, WIDTH))
        yield sliding_and_dense(tensors, place) | random_weights(place, post_attention_layernorm=WIDTH) | head


def of_mellum(tensors):
    own = random_weights("mtp.", fc=JOINING, pre_fc_norm_embedding=WIDTH, pre_fc_norm_hidden=WIDTH, norm=WIDTH)
    yield moved(tensors, "model.layers.0.", "mtp.layers.0.") | own


LAYOUTS = {
    "mimo_v2_flash": (of_mimo, {}),
    "step3p7": (of_step, {"num_nextn_predict_layers": 2, "layer_types": [FULL, *[SLIDING] * 4]}),
    "mellum": (of_mellum, {"num_nextn_predict_layers": 1}),
}


def with_drafts(name, parent):
    layers_of, settings = LAYOUTS[name]
    folder = restated(name, parent, **settings)
    with edit_tensors(folder) as tensors:
        layers = list(layers_of(tensors))
        tensors |= {name: values for layer in layers for name, values in layer.items()}
    return folder, layers


def assert_same_logits(folder, out, target, **options):
    report = gguf_tools.convert(folder, out, outtype="f32", target=target, sync=False, **options)
    for runtime in promised(target):
        assert error_against_fixture(runtime, out, folder) <= EXACT_NMSE, runtime.name
    return report


@pytest.mark.parametrize(("name", "target"), [("mimo_v2_flash", "b9222"), ("step3p7", "latest"), ("mellum", "latest")])
def test_they_arrive_whole_and_change_no_logit(name, target, tmp_path, out):
    folder, layers = with_drafts(name, tmp_path)
    assert_same_logits(folder, out, target)
    keys = {key.partition(".")[2]: value for key, value in gguf_metadata(out).items()}
    assert keys["nextn_predict_layers"] == len(layers)
    assert keys["attention.sliding_window_pattern"][-len(layers) :] == [True] * len(layers)
    last = moved(gguf_values(out), f"blk.{keys['block_count'] - 1}.", "")
    assert sum(map(np.size, last.values())) == sum(map(np.size, layers[-1].values()))
    assert gguf_tools.verify(folder, out).faults == ()


@pytest.mark.parametrize(("name", "options"), [("step3p7", {}), ("mimo_v2_flash", {"mtp": False})])
def test_without_them_the_lists_are_shorter_too(name, options, tmp_path, out):
    folder, layers = with_drafts(name, tmp_path)
    report = assert_same_logits(folder, out, "b9222", **options)
    assert [set(names) for reason, names in report.dropped.items() if "MTP" in reason] == [set().union(*layers)]
    assert not any("nextn" in each for each in [*gguf_tensors(out), *gguf_metadata(out)])
