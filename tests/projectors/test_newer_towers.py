"""The towers of GLM-5.3-Flash, MiniMax-M3, Step and Muse Glimmer, beyond the embeddings of one picture."""

import numpy as np
import pytest

import gguf_tools
from tests.support import media
from tests.support.command import run
from tests.support.files import edit_json, gguf_metadata
from tests.support.made import tower_model
from tests.support.runtimes import RuntimeRefusedError, need
from tests.towers.table import CLIP

STEERING = {
    "glm5_next": {"swiglu_clamp": 1.0, "image_min_pixels": 16 * 28**2, "image_max_pixels": 8000 * 28**2},
    "minimax_m3_vl": {"spatial_merge_size": 2, "image_size": 2016},
    "step3p7": {"projector.scale_factor": 4, "preproc_image_size": 3024},
    "muse_glimmer": {"spatial_merge_size": 2, "image_size": 224, "projector_type": "muse-glimmer"},
}


def with_processor(source, settings):
    is_nested = (source / "processor_config.json").exists()
    with edit_json(source, "processor_config.json" if is_nested else "preprocessor_config.json") as processor:
        processor.get("image_processor", processor).update(settings)
    return source


@pytest.mark.parametrize("case", STEERING)
def test_keys(case, out):
    gguf_tools.convert(tower_model(case), out, only_mmproj=True, sync=False)
    found = gguf_metadata(out)
    for key, value in (STEERING[case] | {"attention.layer_norm_epsilon": 1e-5}).items():
        assert found[f"clip.vision.{key}"] == pytest.approx(value), key


def test_step_is_published_without_the_settings_of_its_processor(copy_of, out):
    ((source := copy_of("step3p7")) / "preprocessor_config.json").unlink()
    gguf_tools.convert(source, out, only_mmproj=True, sync=False)
    for key, colours in CLIP.items():
        assert gguf_metadata(out)[f"clip.vision.{key}"] == pytest.approx(colours)


def test_glm_5_fits_its_language_model_which_has_no_rope(out, mmproj):
    gguf_tools.convert(tower_model("glm5_next"), out, mmproj=mmproj, sync=False)
    assert f"The projector fits {out}." in run("inspect", out, "--mmproj", mmproj, check=True).stdout


@pytest.mark.parametrize("case", ["glm5_next", "minimax_m3_vl", "muse_glimmer"])
def test_b9222_does_not_load_it(case, out, mmproj):
    gguf_tools.convert(tower_model("step3p7"), out, sync=False)  # a language model of that width which it does load
    gguf_tools.convert(tower_model(case), mmproj, only_mmproj=True, sync=False)
    assert [each.status for each in gguf_tools.inspect(mmproj).builds][1:] == ["refused", "right"]
    with pytest.raises(RuntimeRefusedError, match="unknown projector type"):
        media.image_embeddings(need("b9222"), out, mmproj, np.zeros((56, 56, 3), np.uint8))


@pytest.mark.parametrize(
    ("case", "key", "value"),
    [
        ("glm5_next", "vision_config.hidden_act", "gelu"),
        ("glm5_next", "vision_config.swiglu_limit", 0),
        ("glm5_next", "vision_config.head_dim", 16),
        ("minimax_m3_vl", "vision_config.img_token_compression_config.spatial_merge_size", 4),
        ("minimax_m3_vl", "vision_config.img_token_compression_config.temporal_patch_size", 4),
        ("minimax_m3_vl", "vision_config.hidden_act", "quick_gelu"),
        ("minimax_m3_vl", "vision_config.rope_mode", "2d"),
        ("minimax_m3_vl", "vision_feature_layer", -2),
        ("step3p7", "projector_bias", True),
        ("step3p7", "understand_projector_stride", 1),
        ("step3p7", "vision_config.use_cls_token", True),
        ("step3p7", "vision_config.image_size", 210),
        ("step3p7", "vision_config.patch_size", 16),
        ("muse_glimmer", "vision_config.layer_types", ["full_attention"] * 6),
        ("muse_glimmer", "vision_config.pos_emb_width", 4),
        ("muse_glimmer", "vision_config.merge_size", 4),
        ("muse_glimmer", "vision_config.layer_norm_eps", 1e-6),
        ("muse_glimmer", "projector_hidden_act", "silu"),
    ],
)
def test_what_libmtmd_has_fixed_is_refused(case, key, value):
    with pytest.raises(gguf_tools.ConversionError, match=f"config.json: {key} is "):
        gguf_tools.plan(tower_model(case), only_mmproj=True, set={key: value})


@pytest.mark.parametrize(("case", "key", "value"), [("glm5_next", "merge_size", 1), ("step3p7", "patch_size", 448)])
def test_a_processor_that_cuts_otherwise_is_refused(case, key, value, copy_of):
    with pytest.raises(gguf_tools.UnsupportedError, match=f"{key} is {value}, but llama.cpp"):
        gguf_tools.plan(with_processor(copy_of(case), {key: value}), only_mmproj=True)


@pytest.mark.parametrize(
    ("case", "settings", "warning"),
    [
        ("glm5_next", {"patch_expand_factor": 2}, "ignores image_processor.patch_expand_factor"),
        ("step3p7", {"resample": 3}, "ignores resample"),
        ("minimax_m3_vl", {"size": {"longest_edge": 1024 * 28**2}}, "--image-max-tokens 1024"),
        ("minimax_m3_vl", {"max_pixels": 100 * 28**2}, "--image-max-tokens 100"),
        ("muse_glimmer", {"max_image_tokens": 256}, "--image-max-tokens 256"),
    ],
)
def test_a_processor_that_resizes_otherwise_gets_a_warning(case, settings, warning, copy_of):
    source = copy_of(case)
    assert warning not in " ".join(gguf_tools.plan(source, only_mmproj=True).warnings)
    assert warning in " ".join(gguf_tools.plan(with_processor(source, settings), only_mmproj=True).warnings)
