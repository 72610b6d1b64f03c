"""Folders as people have them: each converts as its clean base does, or is refused for the right reason."""

import json
import os

import pytest

import gguf_tools
from tests.support.command import assert_refused, run
from tests.support.corpus import LLAMA, QWEN3_FP8, fixture, writable_copy
from tests.support.files import edit_json, edit_tensors, gguf_data, gguf_metadata, read_tensors, write_tensors
from tests.support.folders import CASES
from tests.support.runtimes import PASSING_NMSE, error_against_fixture, promised

CHANGED_BY_THE_ACCIDENT = "mlx-", "fp8-scales-that-divide", "eos-after-every-text", "added-letter-is-a-byte"
NOT_UTF8 = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


def what_runs(path):
    """All but the labels."""
    keys = {
        key: value
        for key, value in gguf_metadata(path).items()
        if key.startswith(("llama.", "qwen", "tokenizer.ggml."))
    }
    return gguf_data(path), {
        key: value for key, value in keys.items() if not key.endswith(("eot_token_id", "eom_token_id", "eos_token_ids"))
    }


def assert_same_as(base, out):
    clean = out.with_name("clean.gguf")
    gguf_tools.convert(base, clean, sync=False)
    assert what_runs(out) == what_runs(clean)


def assert_runs_as(base, out):
    expected = json.loads((base / "tokens.json").read_bytes())
    for runtime in promised("b9222"):
        assert error_against_fixture(runtime, out, base) <= PASSING_NMSE
        assert runtime.tokenize(out, expected["texts"]) == expected["ids"]


@pytest.mark.parametrize("name", CASES)
def test_case(name, tmp_path_factory, out):
    case, base = CASES[name], fixture(CASES[name].base)
    source = case.write(base, tmp_path_factory.mktemp("case"))
    # Otherwise any message that prints the folder's path would pass.
    assert not any(word.lower() in f"{source.parent.name}/{source.name}" for word in case.mentions)
    if case.is_refused:
        with pytest.raises(gguf_tools.ConversionError) as refusal:
            gguf_tools.convert(source, out)
        assert any(word.lower() in str(refusal.value).lower() for word in case.mentions)
        assert not isinstance(refusal.value, gguf_tools.OptionError)
        assert not list(out.parent.iterdir())
    else:
        report = gguf_tools.convert(source, out, sync=False)
        if name.startswith(CHANGED_BY_THE_ACCIDENT):
            assert_runs_as(base, out)
        else:
            assert_same_as(base, out)
        assert gguf_tools.verify(source, out).faults == ()
        assert not case.mentions or any(word in " ".join(report.warnings) for word in case.mentions)
        assert case.metadata.items() <= gguf_metadata(out).items()


def test_under_a_locale_that_is_not_utf8(tmp_path):
    folder = writable_copy(LLAMA, tmp_path, "modèle 模型")
    (folder / "chat_template.jinja").write_bytes("«{{ x }}»".encode())
    (folder / "model-00002-of-00004.safetensors").rename(folder / "деталь.safetensors")
    index = folder / "model.safetensors.index.json"
    index.write_bytes(index.read_bytes().replace(b"model-00002-of-00004", "деталь".encode()))
    (tmp_path / "out").mkdir()

    done = run(folder, tmp_path / "out", env=os.environ | NOT_UTF8)
    assert done.returncode == 0, done.stderr
    (written,) = (tmp_path / "out").iterdir()
    assert gguf_metadata(written)["tokenizer.chat_template"] == "«{{ x }}»"
    assert "模型" in gguf_metadata(written)["general.name"]

    with edit_tensors(folder) as tensors:
        tensors["模型.weight"] = tensors["model.norm.weight"]
    assert_refused(run(folder, tmp_path / "out", env=os.environ | NOT_UTF8), "\\u6a21\\u578b.weight")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_text_files_read_the_same_in_any_unicode_encoding(encoding, tmp_path, out):
    folder = writable_copy(LLAMA, tmp_path)
    (folder / "chat_template.jinja").write_bytes("{{ a }}\n«b»".encode())
    for path in *folder.glob("*.json"), folder / "chat_template.jinja":
        path.write_bytes(path.read_bytes().decode().replace("\n", "\r\n").encode(encoding))
    gguf_tools.convert(folder, out)
    assert_same_as(LLAMA, out)
    assert gguf_metadata(out)["tokenizer.chat_template"] == "{{ a }}\n«b»"


def test_whole_numbers_may_have_a_point(tmp_path, out):
    folder = writable_copy(LLAMA, tmp_path)
    for path in folder.glob("*config.json"):
        path.write_text(json.dumps(json.loads(path.read_bytes(), parse_int=float)))
    gguf_tools.convert(folder, out)
    assert_same_as(LLAMA, out)


def test_an_index_says_which_of_two_copies_is_meant(tmp_path, out):
    folder = writable_copy(LLAMA, tmp_path)
    tensors = read_tensors(folder)
    write_tensors(folder / "a.safetensors", tensors)
    write_tensors(
        folder / "b.safetensors",
        {"model.norm.weight": tensors["model.norm.weight"] * 2, "lm_head.weight": tensors["lm_head.weight"]},
    )
    with edit_json(folder, "model.safetensors.index.json") as index:
        index["weight_map"] = dict.fromkeys(tensors, "a.safetensors") | {"lm_head.weight": "b.safetensors"}
    gguf_tools.convert(folder, out)
    assert_same_as(LLAMA, out)


def test_a_missing_shard_is_known_by_its_siblings_names(tmp_path):
    folder = writable_copy(LLAMA, tmp_path)
    for name in "model.safetensors.index.json", "model-00004-of-00004.safetensors", "model-00001-of-00004.safetensors":
        (folder / name).unlink()
    with pytest.raises(gguf_tools.SourceError, match=r"(?s)model-00001-of-00004.*is missing.*model-00004-of-00004"):
        gguf_tools.plan(folder)


def test_a_link_to_nowhere_is_not_an_absent_file(tmp_path):
    folder = writable_copy(LLAMA, tmp_path)
    (folder / "chat_template.jinja").symlink_to("../../blobs/0123")
    with pytest.raises(gguf_tools.SourceError, match=r"chat_template\.jinja: cannot be read"):
        gguf_tools.plan(folder)


def test_problems_come_together_grouped_and_capped(tmp_path):
    folder = writable_copy(LLAMA, tmp_path)
    with edit_tensors(folder) as tensors:
        del tensors["model.layers.0.mlp.up_proj.weight_scale_2"]
        tensors["model.norm.weight"] = tensors["model.norm.weight"][:5]
        tensors |= {f"model.extra.{number}.weight": tensors["model.norm.weight"] for number in range(18_000)}
    (folder / "tokenizer.json").unlink()
    with pytest.raises(gguf_tools.SourceError) as refusal:
        gguf_tools.plan(folder, set={"num_hidden_layers": 90})
    message = str(refusal.value)
    for mention in (
        "weight_scale_2",
        "model.norm.weight: has the shape",
        "layers.2.",
        "model.extra.0",
        "17,996 more",
        "tokenizer",
    ):
        assert mention in message
    assert len(message.splitlines()) <= 8


def test_each_way_past_a_refusal_is_named_and_recorded(tmp_path, out):
    folder = writable_copy(LLAMA, tmp_path)
    with edit_tensors(folder) as tensors:
        tensors["value_head.weight"] = tensors["model.norm.weight"]
    with edit_json(folder) as config:
        config.update(hidden_act="gelu", architectures=["MyLlama"])
    other = writable_copy(LLAMA, tmp_path, "other")
    with edit_json(other, "tokenizer.json") as tokenizer:
        tokenizer["pre_tokenizer"]["pretokenizers"][0]["pattern"] = {"Regex": r"\w+"}
    (folder / "tokenizer.json").unlink()

    flags = []
    for flag, value in [
        ("--architecture", "LlamaForCausalLM"),
        ("--set", 'hidden_act="silu"'),
        ("--drop", "^value_head"),
        ("--tokenizer", other),
        ("--pre-tokenizer", "llama-bpe"),
    ]:
        assert_refused(run(folder, out, *flags), flag)
        flags += flag, value
    assert run(folder, out, *flags).returncode == 0
    assert_same_as(LLAMA, out)
    recorded = gguf_metadata(out)["gguf_tools.overrides"]
    assert sorted(recorded) == [
        "--architecture LlamaForCausalLM",
        "--drop ^value_head",
        "--pre-tokenizer llama-bpe",
        '--set hidden_act="silu"',
        "--tokenizer other",
    ]


def test_drop_cannot_remove_a_scale_or_a_needed_weight(out):
    gguf_tools.convert(LLAMA, out, drop=["scale", "lm_head"])
    assert_same_as(LLAMA, out)


@pytest.mark.parametrize(
    "rename",
    [
        "policy.llm.{}".format,
        "module._orig_mod.model.{}".format,
        lambda name: name.replace(".mlp.", "._fsdp_wrapped_module.mlp._orig_mod."),
        lambda name: "base_model.model." + name.replace("q_proj.", "q_proj.base_layer."),
    ],
)
@pytest.mark.parametrize("base", [LLAMA, QWEN3_FP8], ids=["untied", "tied"])
def test_training_wrappers_are_seen_through(base, rename, tmp_path, out):
    folder = writable_copy(base, tmp_path)
    with edit_tensors(folder) as tensors:
        for name in list(tensors):
            tensors[rename(name)] = tensors.pop(name)
    gguf_tools.convert(folder, out, sync=False)
    assert_same_as(base, out)


@pytest.mark.parametrize("name", ["gemma4_e-bf16", "mistral3-hf-fp8-static"])
def test_a_wrapped_model_may_store_its_tied_embedding_as_the_head(name, tmp_path, out):
    folder = writable_copy(fixture(name), tmp_path)
    with edit_tensors(folder) as tensors:
        tensors["lm_head.weight"] = tensors.pop(next(key for key in tensors if key.endswith(".embed_tokens.weight")))
    gguf_tools.convert(folder, out, sync=False)
    assert_same_as(fixture(name), out)


def test_of_two_saves_the_user_chooses(tmp_path, out):
    folder = writable_copy(LLAMA, tmp_path)
    tensors = read_tensors(folder)
    write_tensors(folder / "model.safetensors", tensors)
    gguf_tools.plan(folder)  # the same model twice

    write_tensors(folder / "model.safetensors", tensors | {"lm_head.weight": tensors["lm_head.weight"][::-1]})
    for chosen in "model.safetensors.index.json", "model-00002-of-00004.safetensors":
        gguf_tools.convert(folder / chosen, out, sync=False)
        assert_same_as(LLAMA, out)
    gguf_tools.convert(folder / "model.safetensors", out, sync=False)
    assert gguf_data(out)["output.weight"][1] == tensors["lm_head.weight"][::-1].tobytes()

    (folder / "model.safetensors.index.json").unlink()
    with pytest.raises(gguf_tools.SourceError, match="different saves"):
        gguf_tools.plan(folder)


def test_a_disputed_yarn_factor_is_refused_with_both_readings():
    rope = {"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 1024, "attn_factor": 0.8782488563}
    with pytest.raises(gguf_tools.UnsupportedError, match=r"attn_factor=null.*attention_factor=1\.$"):
        gguf_tools.plan(QWEN3_FP8, set={"rope_scaling": rope})


@pytest.mark.parametrize(
    ("template", "note"),
    [
        ("{% for m in messages %}{% generation %}{{ m | odd }}{%- endgeneration %}{% break %}{% endfor %}", None),
        ("{% for m in messages %}\n{{ m.content }", "line 2"),
        ("{{ " + "(" * 5000, "nested"),
        ("{{ a }}" * 50_000, "too long"),
    ],
    ids=["sound", "cut short", "deep", "long"],
)
def test_a_template_that_does_not_parse_is_noted(template, note):
    notes = [each for each in gguf_tools.plan(LLAMA, chat_template=template).warnings if "chat_template" in each]
    assert [note in each for each in notes] == [True] * bool(note)


def test_sampling_and_ollamas_keys(tmp_path, out):
    folder = writable_copy(fixture("mistral3-hf-fp8-static"), tmp_path)
    with edit_json(folder, "generation_config.json") as generation:
        generation.update(repetition_penalty=1.25, eos_token_id=[2, 5])
    keys = gguf_metadata(gguf_tools.convert(folder, out, sync=False).output)
    assert keys["general.sampling.penalty_repeat"] == 1.25
    assert keys["tokenizer.ggml.eos_token_ids"] == [2, 5]
    assert (keys["mistral3.rope.scaling.mscale"], keys["mistral3.rope.scaling.mscale_all_dim"]) == (1, 1)
    assert keys["mistral3.rope.scaling_beta"] == keys["mistral3.attention.temperature_scale"]


def test_a_files_name_keeps_combining_marks(tmp_path):
    assert gguf_tools.plan(writable_copy(LLAMA, tmp_path, "हिन्दी")).output.name.startswith("हिन्दी-")
