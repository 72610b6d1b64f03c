import pytest

import gguf_tools
from gguf_tools.architectures import all_families, find_family
from gguf_tools.errors import ConversionError, OptionError, UnsupportedError
from gguf_tools.storage import Settings
from tests.support.corpus import LLAMA, writable_copy
from tests.support.files import edit_json, gguf_data, gguf_metadata


def find(chosen=None, **config):
    return find_family(Settings(config, "config.json"), chosen)


def test_no_name_has_two_meanings():
    families = all_families()
    owners = {}
    for family in families:
        for name in family.name, *family.classes, *family.model_types:
            assert owners.setdefault(name.lower(), family.classes) == family.classes, name


def test_the_class_goes_before_the_model_type():
    assert find(architectures=["Qwen2ForCausalLM"], model_type="llama").name == "Qwen2"


@pytest.mark.parametrize("classes", [[], ["LlamaModel"]])
def test_the_model_type_serves_where_no_head_is_named(classes):
    assert find(architectures=classes, model_type="llama").name == "Llama"


@pytest.mark.parametrize("chosen", ["Qwen3MoeForCausalLM", "qwen3_moe", "QWEN3-MOE"])
def test_a_family_is_chosen_by_any_of_its_names(chosen):
    assert find(chosen, architectures=["LlamaForCausalLM"]).name == "Qwen3-MoE"


@pytest.mark.parametrize("name", ["FSDPQwen3ForCausalLM", "OptimizedModule", "PeftModelForCausalLM"])
def test_a_training_wrapper_is_seen_through(name):
    assert find(architectures=[name], model_type="qwen3").name == "Qwen3"


def test_a_renamed_class_is_offered_the_family_of_its_model_type():
    with pytest.raises(UnsupportedError, match=r"AcmeForCausalLM is not supported.*--architecture GraniteForCausalLM"):
        find(architectures=["AcmeForCausalLM"], model_type="granite")


@pytest.mark.parametrize(
    "config",
    [
        {"architectures": ["MyMixtralForCausalLM"]},
        {"architectures": ["Llama5ForCausalLM"], "model_type": "llama5"},
        {"architectures": ["AcmeForCausalLM"], "model_type": "llama", "auto_map": {"AutoModel": "acme.Acme"}},
        {"architectures": ["LlamaForSequenceClassification"], "model_type": "llama"},
        {"model_type": "gptoss"},
        {"architectures": ["DeepseekV41ForCausalLM"], "model_type": "deepseek_v41"},
    ],
)
def test_no_family_is_offered_where_the_maths_may_differ(config):
    with pytest.raises(UnsupportedError, match="is not supported") as refusal:
        find(**config)
    assert "--architecture" not in str(refusal.value)


def test_a_config_without_names_is_refused():
    with pytest.raises(UnsupportedError, match="--architecture"):
        find()


def test_a_misspelt_choice_is_refused_with_the_nearest():
    with pytest.raises(OptionError, match=r"mixtrel is unknown.* mixtral"):
        find("mixtrel")


@pytest.fixture
def renamed(tmp_path):
    folder = writable_copy(LLAMA, tmp_path)
    with edit_json(folder) as config:
        config.update(architectures=["AcmeForCausalLM"], model_type="acme")
    return folder


def test_a_renamed_model_converts_as_the_original(renamed, out, tmp_path):
    gguf_tools.convert(LLAMA, tmp_path / "original.gguf", sync=False)
    gguf_tools.convert(renamed, out, architecture="llama", sync=False)
    assert gguf_data(out) == gguf_data(tmp_path / "original.gguf")
    assert gguf_metadata(out)["gguf_tools.overrides"] == ["--architecture llama"]


def test_a_wrong_choice_fails_the_accounting(renamed):
    with pytest.raises(ConversionError, match=r"q_norm\.weight: is missing"):
        gguf_tools.plan(renamed, architecture="qwen3", set={"rope_parameters": None})
