"""What the embeddings of one picture cannot show: keys, types, refusals, and what each build is known to do."""

import numpy as np
import pytest

import gguf_tools
from gguf_tools.targets.projectors import library_of
from tests.support import media
from tests.support.command import run
from tests.support.files import edit_json, edit_tensors, gguf_metadata, gguf_values, read_tensors
from tests.support.made import tower_model
from tests.support.runtimes import RuntimeRefusedError, need

STEERING = {
    "qwen3_vl": {"attention.layer_norm_epsilon": 1e-6, "image_size": 256, "spatial_merge_size": 2},
    "qwen2_5_vl": {"attention.layer_norm_epsilon": 1e-6, "n_wa_pattern": 2},
    "glm4v": {"attention.layer_norm_epsilon": 1e-5},
    "gemma4": {"attention.layer_norm_epsilon": 1e-6, "image_mean": [0, 0, 0], "image_std": [1, 1, 1]},
    "mistral3": {"attention.layer_norm_epsilon": 1e-5, "spatial_merge_size": 2},
    "llama4": {"attention.layer_norm_epsilon": 1e-5, "projector.scale_factor": 2},
    "kimi_k25": {"attention.layer_norm_epsilon": 1e-5, "image_min_pixels": 8 * 196, "image_max_pixels": 16384 * 196},
    "idefics3": {"attention.layer_norm_epsilon": 1e-6, "preproc_image_size": 128},
    "lfm2_vl": {"preproc_min_tiles": 2, "preproc_max_tiles": 10, "preproc_tile_size": 512},
    "internvl": {"preproc_min_tiles": 1, "preproc_max_tiles": 12, "projector.scale_factor": 2},
}


def keys_of(source, out, **options):
    gguf_tools.convert(source, out, only_mmproj=True, target="latest", sync=False, **options)
    return {key.removeprefix("clip.vision."): value for key, value in gguf_metadata(out).items()}


@pytest.mark.parametrize("case", STEERING)
def test_keys(case, out):
    found = keys_of(tower_model(case), out)
    for key, value in STEERING[case].items():
        assert found[key] == pytest.approx(value), key


def test_a_key_bias_is_the_stored_one(out):
    """Softmax takes it out again, where there is no rope."""
    source = tower_model("idefics3")
    keys_of(source, out)
    with_bias = gguf_values(out)["v.blk.1.attn_k.bias"]
    assert np.array_equal(with_bias, read_tensors(source)["model.vision_model.encoder.layers.1.self_attn.k_proj.bias"])


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"do_normalize": False}, {"image_mean": [0] * 3, "image_std": [1] * 3}),
        ({"do_rescale": False, "image_mean": 51, "image_std": 102}, {"image_mean": [0.2] * 3, "image_std": [0.4] * 3}),
        ({"size": {"longest_edge": 384}}, {"preproc_image_size": 384}),
        ({"size": {"longest_edge": 384}, "do_image_splitting": False}, {"preproc_image_size": 128}),
    ],
)
def test_the_processor_is_followed(settings, expected, copy_of, out):
    with edit_json(source := copy_of("idefics3"), "preprocessor_config.json") as processor:
        processor |= settings
    found = keys_of(source, out)
    for key, value in expected.items():
        assert found[key] == pytest.approx(value), key


def test_without_the_processor(copy_of, out):
    ((source := copy_of("idefics3")) / "preprocessor_config.json").unlink()
    with pytest.raises(gguf_tools.SourceError, match=r"has no preprocessor_config\.json"):
        keys_of(source, out)


@pytest.mark.parametrize(
    ("case", "key", "value"),
    [
        ("qwen3_vl", "vision_config.spatial_merge_size", 3),
        ("qwen3_vl", "vision_config.rope_parameters.rope_theta", 100),
        ("qwen3_vl", "vision_config.temporal_patch_size", 1),
        ("qwen3_vl", "vision_config.deepstack_visual_indexes", [2, 0]),
        ("qwen2_5_vl", "vision_config.window_size", 224),
        ("qwen2_5_vl", "vision_config.fullatt_block_indexes", [0, 3]),
        ("gemma3", "vision_config.hidden_act", "relu"),
        ("gemma3", "vision_config.intermediate_size", 64),
        ("gemma3", "vision_config.num_attention_heads", 5),
        ("gemma3", "mm_tokens_per_image", 15),
        ("gemma4_e", "vision_config.num_key_value_heads", 1),
        ("gemma4_e", "audio_config.attention_context_right", 2),
        ("mistral3", "vision_feature_layer", -2),
        ("mistral3", "projector_hidden_act", "silu"),
        ("llama4", "vision_config.pixel_shuffle_ratio", 0.4),
        ("kimi_k25", "vision_config.merge_kernel_size", [2, 1]),
        ("internvl", "vision_config.norm_type", "rms_norm"),
        ("internvl", "select_layer", -4),
        ("internvl", "ps_version", "v1"),
    ],
)
def test_what_libmtmd_has_fixed_is_refused(case, key, value):
    with pytest.raises(gguf_tools.ConversionError, match=f"config.json: {key} is "):
        gguf_tools.plan(tower_model(case), only_mmproj=True, target="latest", set={key: value})


def test_a_surplus_tensor_of_a_tower_is_refused_only_with_its_projector(copy_of):
    with edit_tensors(source := copy_of("idefics3")) as tensors:
        tensors["model.connector.gate.weight"] = np.ones(4, np.float32)
    gguf_tools.plan(source)
    with pytest.raises(gguf_tools.SourceError, match=r"model\.connector\.gate\.weight: has no place"):
        gguf_tools.plan(source, only_mmproj=True)


@pytest.mark.parametrize("factor", [2.0**20, 2.0**-20])
def test_a_matrix_that_f16_cannot_hold_gets_bf16(factor, copy_of, out, mmproj):
    """The values' projection is scaled, and the one after it the other way, so the embeddings stay."""
    with edit_tensors(source := copy_of("idefics3")) as tensors:
        for name, by in {"v_proj.weight": factor, "v_proj.bias": factor, "out_proj.weight": 1 / factor}.items():
            tensors[f"model.vision_model.encoder.layers.0.self_attn.{name}"] *= by
    report = gguf_tools.convert(source, out, mmproj=mmproj, sync=False).projector
    widened = {tensor.name for tensor in report.tensors if tensor.type == "BF16"}
    assert widened == {"v.blk.0.attn_v.weight", "v.blk.0.attn_out.weight"}
    reference = np.load(source / "reference.npz")
    rows = media.image_embeddings(need("0.3.38"), out, mmproj, reference["image"])
    assert media.embedding_nmse(rows, reference["embeddings"]) <= media.PASSING_EMBEDDING_NMSE["auto"]
    with pytest.raises(gguf_tools.UnsupportedError, match="--mmproj-type bf16"):
        gguf_tools.convert(source, out, only_mmproj=True, mmproj_type="f16")


def test_where_only_newer_builds_are_right_the_summary_says_so(out, mmproj):
    source = tower_model("gemma4_e")
    assert "The projector needs latest or later" in run(source, out, "--mmproj", mmproj, check=True).stdout
    assert [each.status for each in gguf_tools.inspect(mmproj).builds] == ["unknown", "wrong", "right"]
    with pytest.raises(gguf_tools.UnsupportedError, match="Give --target latest"):
        gguf_tools.plan(source, out, mmproj=mmproj, target="b9222")

    reference, old = np.load(source / "reference.npz"), need("b9222")
    found = {
        "gemma4v": (media.image_embeddings(old, out, mmproj, reference["image"]), reference["embeddings"]),
        "gemma4a": (media.audio_embeddings(old, out, mmproj, reference["audio"]), reference["audio_embeddings"]),
    }
    for kind, rows in found.items():
        assert kind in library_of("b9222").wrong
        assert media.embedding_nmse(*rows) > media.PASSING_EMBEDDING_NMSE["auto"]


def test_a_type_that_a_build_does_not_load(out, mmproj):
    gguf_tools.convert(tower_model("gemma4_unified"), out, mmproj=mmproj, sync=False)
    assert [each.status for each in gguf_tools.inspect(mmproj).builds] == ["unknown", "refused", "right"]
    with pytest.raises(RuntimeRefusedError, match="unknown projector type"):
        media.image_embeddings(need("b9222"), out, mmproj, np.zeros((48, 48, 3), np.uint8))


@pytest.mark.parametrize(("build", "target"), [("b9222", "b9222-only"), ("0.3.38", "latest")])
def test_a_profile_knows_where_the_class_token_goes(build, target, tmp_path):
    profile, source = tmp_path / "profile.json", tower_model("internvl")
    run("probe", need(build).home, "--architecture", "qwen2", "--output", profile, check=True)
    tables = [
        gguf_values(gguf_tools.convert(source, tmp_path / "a.gguf", only_mmproj=True, target=each).output)
        for each in (profile, target)
    ]
    assert np.array_equal(*(table["v.position_embd.weight"] for table in tables))
