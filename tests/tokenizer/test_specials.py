"""Added tokens, the tokens around a text, and those that stop generation."""

import pytest
import tokenizers

import gguf_tools
from gguf_tools.tokenizer.specials import KNOWN_STOPS
from tests.support.files import edit_json, gguf_metadata
from tests.support.planning import tokenizer_keys
from tests.support.runtimes import promised
from tests.support.stand_ins import add_blank_model
from tests.support.vocabularies import added_token, assert_same_ids, disagreements, library_encoder

PHI3_TEXTS = ["<|user|>\nHi<|end|>\n<|assistant|> Yes", "<s> a<|endoftext|> b"]


def convert(folder, out, **options):
    return gguf_tools.convert(folder, out, sync=False, **options)


def add(folder, *texts, **flags):
    """Returns their ids."""
    with edit_json(folder, "tokenizer.json") as tokenizer:
        first = max(511, *(token["id"] for token in tokenizer["added_tokens"])) + 1
        tokenizer["added_tokens"] += [added_token(number, text, **flags) for number, text in enumerate(texts, first)]
    return list(range(first, first + len(texts)))


def stop_at(folder, ids, file="generation_config.json"):
    with edit_json(folder, file) as config:
        config["eos_token_id"] = ids


@pytest.mark.parametrize("kind", ["bpe", "spm"])
def test_a_fine_tune_with_added_tokens_just_works(kind, request, out):
    folder = request.getfixturevalue(kind)
    add(folder, "<|begin|>", "<|begin|>x")
    add(folder, "<think>", "Größe 大", "\t\t\t", special=False)
    assert convert(folder, out).warnings == ()
    assert_same_ids(out, library_encoder(folder), ["a<|begin|>b<|begin|>x <think>\n", "Größe 大Größe\t\t\t\t"])
    assert gguf_metadata(out)["tokenizer.ggml.token_type"][512:518] == [3, 3, 4, 4, 4, 5]


@pytest.mark.parametrize(("kind", "flag"), [("spm", "normalized"), ("bpe", "single_word")])
def test_a_token_that_is_matched_only_as_a_word_gets_a_warning(kind, flag, request, out, runtime):
    folder = request.getfixturevalue(kind)
    add(folder, "Zorb", special=False, **{flag: True})
    (warning,) = convert(folder, out).warnings
    assert "matches Zorb only at the start of a word" in warning
    assert disagreements(runtime, out, library_encoder(folder), ["Zorb", "aZorb"]) == ["aZorb"]


def test_suppressed_tokens_carry_over(bpe, out):
    (bpe / "generation_config.json").write_text('{"suppress_tokens": [508, 509, 9999]}')
    convert(bpe, out)
    assert gguf_metadata(out)["tokenizer.ggml.suppress_tokens"] == [508, 509]


def test_unused_tokens_beyond_the_embedding_are_left_out(bpe, out, runtime):
    add(bpe, "<|image|>")
    (warning,) = convert(add_blank_model(bpe, 512), out).warnings
    assert "<|image|>" in warning
    assert runtime.logits(out, [506]).shape == (1, 512)


@pytest.mark.parametrize(("size", "mention"), [(511, "begins or ends texts"), (400, "embedding has")])
def test_needed_tokens_beyond_the_embedding_are_refused(bpe, size, mention):
    with pytest.raises(gguf_tools.SourceError, match=mention):
        gguf_tools.plan(add_blank_model(bpe, size))


def test_a_text_under_two_ids_is_refused(bpe):
    add(bpe, "<|eot_id|>")
    with pytest.raises(gguf_tools.SourceError, match="under two ids"):
        gguf_tools.plan(bpe)


@pytest.mark.parametrize("single", ["$A", "<|begin_of_text|> $A", "$A <|eot_id|>", "<|end_of_text|> $A <|eot_id|>"])
def test_the_post_processor_decides_what_begins_a_text_and_nothing_ends_it(bpe, single, out):
    tokenizer = tokenizers.Tokenizer.from_file(str(bpe / "tokenizer.json"))
    specials = [(text, tokenizer.token_to_id(text)) for text in single.split() if text != "$A"]
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(single, special_tokens=specials)
    tokenizer.save(str(bpe / "tokenizer.json"))
    with edit_json(bpe, "tokenizer_config.json") as settings:
        settings |= {"add_bos_token": single.startswith("$A"), "add_eos_token": single.endswith("$A")}
    report, encode, ends = convert(bpe, out), library_encoder(bpe, add_special=True), not single.endswith("$A")
    assert any("ends every text with EOS" in warning for warning in report.warnings) == ends
    assert_same_ids(out, lambda text: encode(text)[: -1 if ends else None], ["Hello"], add_special=True)


def test_two_tokens_before_every_text_get_a_warning(bpe, out):
    with edit_json(bpe, "tokenizer.json") as tokenizer:
        steps = tokenizer["post_processor"].get("processors", [tokenizer["post_processor"]])
        steps[-1]["special_tokens"]["<|begin_of_text|>"]["ids"] = [506, 508]
    assert "adds the ids [506, 508]" in convert(bpe, out).warnings[0]


@pytest.mark.parametrize(("flags", "ids"), [({}, []), ({"add_bos_token": True, "add_eos_token": True}, [506])])
def test_without_a_post_processor_the_config_decides(bpe, flags, ids, out, runtime):
    with edit_json(bpe, "tokenizer.json") as tokenizer, edit_json(bpe, "tokenizer_config.json") as settings:
        tokenizer["post_processor"] = None
        settings |= flags
    convert(bpe, out)
    assert runtime.tokenize(out, [""], add_special=True) == [ids]


def test_end_tokens_stop_generation_or_get_a_warning(bpe, out, runtime):
    user, observation, third = add(bpe, "<|user|>", "<|observation|>", "<|third|>")
    stop_at(bpe, [507, user, 511, observation, third, 9999])
    warnings = convert(bpe, out).warnings
    assert runtime.stops(out) == {507, 510, 511, user, observation}
    assert len(warnings) == 2
    assert warnings[0].startswith("Generation will not stop at the token <|third|>")
    assert warnings[1].startswith("Generation will not stop at the id 9999")


@pytest.mark.parametrize("text", sorted(KNOWN_STOPS))
def test_the_tokens_that_need_no_key_stop_every_build(text, spm, out):
    ids = [2] if text == "</s>" else add(spm, text)
    others = add(spm, "<a>", "<b>", "<c>")
    with edit_json(spm, "tokenizer_config.json") as settings:
        settings["eos_token"] = "<a>"
    stop_at(spm, ids + others)
    assert convert(spm, out).warnings == ()
    assert all(runtime.stops(out).issuperset(ids + others) for runtime in promised("portable"))


def test_gpt_oss_does_not_stop_at_the_end_of_a_message(bpe, out, runtime):
    end, *stops = add(bpe, "<|end|>", "<|return|>", "<|call|>")
    stop_at(bpe, [*stops, end])
    (warning,) = convert(bpe, out).warnings
    assert "will not stop at the token <|end|>" in warning
    assert runtime.stops(out) & {end, *stops} == set(stops)


def test_a_stale_default_in_the_model_config_stops_nothing(bpe, out, runtime):
    stop_at(bpe, 511)
    stop_at(bpe, [2, 509], "config.json")
    convert(bpe, out)
    assert runtime.stops(out) == {507, 509, 510, 511}


def test_a_model_without_an_end_token_can_be_given_one(bpe, out, runtime):
    (bpe / "tokenizer_config.json").unlink()
    assert "--set eos_token_id=ID" in convert(bpe, out).warnings[0]
    assert convert(bpe, out, set={"eos_token_id": 509}).warnings == ()
    assert 509 in runtime.stops(out)


@pytest.mark.parametrize("name", ["Phi-3-mini", "my-fine-tune"])
@pytest.mark.parametrize("strips", [True, False])
def test_whitespace_after_tokens_follows_the_tokenizer_and_not_the_name(spm, name, strips, out):
    add(spm, "<|endoftext|>")
    add(spm, "<|user|>", "<|end|>", "<|assistant|>", rstrip=strips)
    convert(folder := spm.rename(spm.with_name(name)), out)
    assert_same_ids(out, library_encoder(folder), PHI3_TEXTS)


def test_a_phi3_name_without_phi3_tokens_loads_and_warns(bpe, out, runtime):
    add(bpe, "<|user|>", "<|end|>", "<|assistant|>", rstrip=True)
    (warning,) = convert(folder := bpe.rename(bpe.with_name("phi3-distilled")), out).warnings
    assert "cannot strip whitespace beside <|user|>" in warning
    assert disagreements(runtime, out, library_encoder(folder), PHI3_TEXTS) == PHI3_TEXTS[:1]


def test_gemma4_shows_its_chat_markers(spm):
    turn, channel = add(spm, "<|turn>", "<|channel>")
    with edit_json(spm, "tokenizer.json") as tokenizer:
        del tokenizer["normalizer"]["normalizers"][0]  # the prefix space
    keys = tokenizer_keys(spm, "gemma4", 528)
    assert keys["tokenizer.ggml.model"] == "gemma4"
    assert keys["tokenizer.ggml.token_type"][[turn, channel]].tolist() == [3, 4]
