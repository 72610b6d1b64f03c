"""transcribe.cpp against transformers, on openai/whisper-tiny and speech from espeak-ng."""

import difflib
import io
import shutil
import subprocess
import wave

import numpy as np
import pytest

import gguf_tools
from tests.support.corpus import download, writable_copy
from tests.support.files import DTYPES, edit_json, edit_tensors, gguf_metadata, gguf_tensors

SPEECH = [
    ("en-us", "The quick brown fox jumps over the lazy dog."),
    ("en-us", "Please call me tomorrow morning, and tell me what time the train will leave."),
    ("de", "Guten Morgen, wie geht es Ihnen heute? Das Wetter ist sehr schön."),
]


def speak(voice, text):
    """At 16 kHz, as both programs need it."""
    if not shutil.which("espeak-ng"):
        pytest.skip("espeak-ng is not installed")
    said = subprocess.run(["espeak-ng", "-v", voice, "-s", "140", "--stdout", text], capture_output=True, check=True)
    with wave.open(io.BytesIO(said.stdout)) as sound:
        samples = np.frombuffer(sound.readframes(len(said.stdout)), np.int16) / 32768
        count = len(samples) * 16000 // sound.getframerate()
    return (np.fft.irfft(np.fft.rfft(samples), count) * count / len(samples)).astype(np.float32)


def transcribe(path, clips):
    import transcribe_cpp

    model = transcribe_cpp.Model(str(path))
    return [model.session(n_threads=1).run(clip).text.strip() for clip in clips]


@pytest.fixture(scope="module")
def source():
    return download("openai/whisper-tiny")


@pytest.fixture(scope="module")
def heard(source):
    """The clips, and what transformers makes of them."""
    import transformers

    clips = [speak(*speech) for speech in SPEECH]
    processor = transformers.WhisperProcessor.from_pretrained(source)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(source)
    features = (processor(clip, sampling_rate=16000, return_tensors="pt").input_features for clip in clips)
    answers = (model.generate(each, return_timestamps=True)[0] for each in features)
    return clips, [processor.decode(ids, skip_special_tokens=True).strip() for ids in answers]


@pytest.fixture
def folder(source, tmp_path):
    return writable_copy(source, tmp_path)


def test_f32_transcribes_as_transformers_does(source, heard, out):
    clips, texts = heard
    gguf_tools.convert(source, out, outtype="f32", sync=False)
    assert transcribe(out, clips) == texts
    assert "tomorrow" in texts[1]


@pytest.mark.parametrize("outtype", ["f16", "q8_0"])
def test_smaller_types_change_at_most_a_word(source, heard, outtype, out):
    clips, texts = heard
    report = gguf_tools.convert(source, out, outtype=outtype, sync=False)
    words, expected = transcribe(out, clips[1:2])[0].split(), texts[1].split()
    same = sum(block.size for block in difflib.SequenceMatcher(None, words, expected).get_matching_blocks())
    assert max(len(words), len(expected)) - same <= 1
    types = {tensor.name: tensor.type for tensor in report.tensors}
    assert types["dec.token_embd.weight"] == types["enc.blocks.0.ffn.fc1.weight"] == outtype.upper()
    assert (types["enc.conv.1.weight"], types["dec.pos_emb.weight"]) == ("F16", "F32")


def test_a_quantized_source_has_its_scales_folded(folder, heard, out):
    """transcribe.cpp would load a side tensor and ignore it."""
    clips, _ = heard
    with edit_tensors(folder) as tensors:
        for name in [name for name in tensors if name.endswith(("_proj.weight", "fc1.weight", "fc2.weight"))]:
            scale = np.abs(tensors[name]).max() / 448
            tensors[name], tensors[f"{name}_scale"] = (tensors[name] / scale).astype(DTYPES["F8_E4M3"]), np.array(scale)
    report = gguf_tools.convert(folder, out, target="latest", sync=False)
    assert (report.scales["folded"], report.scales["side tensor"]) == (64, 0)
    assert "tomorrow morning" in transcribe(out, clips[1:2])[0]


def test_the_frontend_is_that_of_transformers(folder, out):
    import torch

    with edit_json(folder, "preprocessor_config.json") as settings:
        stored = settings.pop("mel_filters")
    gguf_tools.convert(folder, out, sync=False)
    tensors = gguf_tensors(out)
    np.testing.assert_allclose(tensors["frontend.mel_filterbank"].data, stored, atol=1e-8)
    np.testing.assert_allclose(tensors["frontend.window"].data, torch.hann_window(400), atol=1e-6)


def test_an_old_fine_tune_converts(folder, heard, out):
    """It has no tokenizer.json, no generation config and no timestamp tokens, and it stores its tied head."""
    clips, texts = heard
    for name in "tokenizer.json", "generation_config.json":
        (folder / name).unlink()
    with edit_json(folder, "added_tokens.json") as added, edit_json(folder, "tokenizer_config.json") as settings:
        del settings["added_tokens_decoder"]
        for text in [text for text in added if text[2].isdigit()]:
            del added[text]
    with edit_tensors(folder) as tensors:
        tensors["proj_out.weight"] = tensors["model.decoder.embed_tokens.weight"]
    gguf_tools.convert(folder, out, sync=False)
    assert transcribe(out, clips[2:]) == texts[2:]


def test_an_english_model_gets_no_language_prompt(folder, out):
    with edit_json(folder, "generation_config.json") as generation:
        del generation["lang_to_id"]
        generation["is_multilingual"] = False
    gguf_tools.convert(folder, out, outtype="f16", sync=False)
    keys = gguf_metadata(out)
    assert (keys["general.languages"], keys["stt.capability.lang_detect"]) == (["en"], False)


@pytest.mark.parametrize(
    ("file", "key", "value"),
    [
        ("config.json", "activation_function", "relu"),
        ("config.json", "scale_embedding", True),
        ("config.json", "tie_word_embeddings", False),
        ("config.json", "encoder_attention_heads", 5),
        ("preprocessor_config.json", "sampling_rate", 8000),
        ("preprocessor_config.json", "feature_size", 128),
        ("preprocessor_config.json", "chunk_length", 10),
        ("generation_config.json", "no_timestamps_token_id", 50364),
    ],
)
def test_settings_that_transcribe_cpp_would_pass_over_are_refused(folder, file, key, value, out):
    with edit_json(folder, file) as settings:
        settings[key] = value
    with pytest.raises(gguf_tools.ConversionError, match=key):
        gguf_tools.convert(folder, out)
