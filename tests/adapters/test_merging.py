"""What a merge keeps and changes, apart from the logits."""

import numpy as np
import peft
import pytest

import gguf_tools
from tests.peft_runs.make import TEMPLATE, load_base
from tests.peft_runs.table import CASES
from tests.support.command import run
from tests.support.corpus import writable_copy
from tests.support.files import gguf_data, gguf_metadata, gguf_values, read_tensors, write_tensors
from tests.support.made import adapter_and_base, tower_model
from tests.support.runtimes import PASSING_NMSE, error_against_fixture, need


def values(source, out, **options):
    return gguf_values(gguf_tools.convert(source, out, outtype="f32", sync=False, **options).output)


def only(adapter, word, parent):
    folder = writable_copy(adapter, parent)
    tensors = {name: tensor for name, tensor in read_tensors(folder).items() if word in name}
    write_tensors(folder / "adapter_model.safetensors", tensors)
    return folder


@pytest.mark.parametrize(("outtype", "kind"), [("auto", "BF16"), ("q8_0", "Q8_0"), ("nvfp4", "NVFP4")])
def test_untouched_weights_keep_their_codes(outtype, kind, tmp_path, out):
    adapter, base = adapter_and_base("nvfp4")
    gguf_tools.convert(only(adapter, "q_proj", tmp_path), out, base=base, merge=True, outtype=outtype)
    before, after = gguf_data(gguf_tools.convert(base, tmp_path / "base.gguf", outtype=outtype).output), gguf_data(out)
    assert {name.split(".")[2] for name in before if before[name] != after.get(name)} == {"attn_q"}
    assert (after["blk.0.attn_q.weight"][0].name, after["blk.0.attn_k.weight"][0].name) == (kind, "NVFP4")


def test_the_bytes_do_not_depend_on_the_threads(tmp_path):
    adapter, base = adapter_and_base("dora transposed")
    files = [gguf_tools.convert(adapter, tmp_path / f"{n}.gguf", base=base, merge=True, threads=n) for n in (1, 4)]
    assert files[0].output.read_bytes() == files[1].output.read_bytes()


def test_several_adapters_add_their_weighted_differences(tmp_path, out):
    (plain, base), (dora, _) = adapter_and_base("plain"), adapter_and_base("dora")
    before, *alone = (
        values(base, tmp_path / f"{n}.gguf", adapters=each) for n, each in enumerate([[], [plain], [dora]])
    )
    run(base, out, "--adapter", f"{plain}:0.25", "--adapter", f"{dora}:-1.5", "--outtype", "f32", check=True)
    for name, found in gguf_values(out).items():
        expected = before[name] + 0.25 * (alone[0][name] - before[name]) - 1.5 * (alone[1][name] - before[name])
        np.testing.assert_allclose(found, expected, atol=1e-6, rtol=1e-5)
    assert gguf_metadata(out)["gguf_tools.merged"] == ["plain:0.25", "dora:-1.5"]
    assert gguf_tools.verify(base, out, adapters={plain: 0.25, dora: -1.5}).ok
    assert not gguf_tools.verify(base, out, adapters=[plain, dora]).ok


def test_added_tokens_come_with_the_adapters_tokenizer_and_template(out):
    adapter, base = adapter_and_base("added tokens")
    gguf_tools.convert(adapter, out, base=base, merge=True)
    keys = gguf_metadata(out)
    assert (keys["llama.vocab_size"], keys["tokenizer.chat_template"]) == (516, TEMPLATE)
    assert need("0.3.38").tokenize(out, [keys["tokenizer.ggml.tokens"][515]]) == [[515]]
    assert keys["tokenizer.ggml.tokens"][515].startswith("<new")


def test_a_towers_pairs_reach_the_projector_and_a_file_says_that_it_lacks_them(tmp_path, out):
    base, folder, random = tower_model("idefics3"), tmp_path / "adapter", np.random.default_rng(0)
    folder.mkdir()
    (folder / "adapter_config.json").write_text('{"peft_type": "LORA", "r": 2, "lora_alpha": 4}')
    modules = {"vision_model.encoder.layers.0.self_attn.v_proj": 64, "text_model.layers.0.self_attn.o_proj": 256}
    pairs = {
        f"base_model.model.model.{module}.lora_{half}.weight": random.normal(size=shape).astype(np.float32)
        for module, width in modules.items()
        for half, shape in {"A": (2, width), "B": (width, 2)}.items()
    }
    write_tensors(folder / "adapter_model.safetensors", pairs)
    before, after = (
        values(base, tmp_path / f"{len(each)}.gguf", only_mmproj=True, adapters=each) for each in ([], [folder])
    )
    down, up, *_ = pairs.values()
    np.testing.assert_allclose(
        after["v.blk.0.attn_v.weight"] - before["v.blk.0.attn_v.weight"], 2 * up @ down, atol=1e-5
    )
    report = gguf_tools.convert(folder, out, base=base)
    assert (len(report.tensors), "outside the language model" in report.warnings[0]) == (2, True)


@pytest.mark.parametrize("name", ["plain", "saved modules", "trained bias", "tied tokens"])
def test_a_peft_model_in_memory(name, tmp_path, out):
    adapter, base = adapter_and_base(name)
    model = peft.PeftModel.from_pretrained(load_base(CASES[name], base), adapter)
    gguf_tools.convert(gguf_tools.InMemory(model, base), out, merge=True)
    assert error_against_fixture(need("0.3.38"), out, adapter) <= PASSING_NMSE
    if name == "plain":
        expected = gguf_tools.convert(adapter, tmp_path / "saved.gguf", base=base).output
        assert gguf_data(gguf_tools.convert(gguf_tools.InMemory(model, base), out).output) == gguf_data(expected)
        model.merge_adapter()
        with pytest.raises(gguf_tools.OptionError, match="not merged"):
            gguf_tools.plan(gguf_tools.InMemory(model, base), merge=True)
