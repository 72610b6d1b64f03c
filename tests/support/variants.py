"""Variants of a family's config: as random models to compare, and as configs to be refused."""

import shutil

import pytest

import gguf_tools
from gguf_tools.architectures import find_family, source_shapes
from gguf_tools.errors import ConversionError
from gguf_tools.storage import Settings
from tests.support.corpus import LLAMA
from tests.support.models import EXACT_NMSE, SMALL, build_model, randomize, reference_logits
from tests.support.runtimes import logit_nmse, need, promised


def cases(**variants):
    """Runs a test for each named dictionary of `settings`."""
    return pytest.mark.parametrize("settings", variants.values(), ids=variants)


def yarn(**changes):
    return {"rope_type": "yarn", "rope_theta": 1e4, "factor": 8.0, "original_max_position_embeddings": 256} | changes


def build_routed(folder, model_type, **settings):
    """With biases on the choice of experts, which are no parameters and so start at zero."""
    model = build_model(folder, model_type, **settings)
    _bias_routers(model).save_pretrained(folder)
    return model


def build_wrapped(folder, model_type, text, vision, **settings):
    """A multimodal model, whose language model has the settings in `text`."""
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, text_config=SMALL | text, vision_config=vision, **settings)
    model = transformers.AutoModelForImageTextToText.from_config(config, attn_implementation="eager")
    _bias_routers(randomize(model)).save_pretrained(folder)
    for path in LLAMA.glob("tokenizer*"):
        shutil.copyfile(path, folder / path.name)
    return model


def _bias_routers(model):
    for name, buffer in model.named_buffers():
        if name.endswith("e_score_correction_bias"):
            buffer.normal_(0, 0.2)
    return model


def errors_on_every_build(model, out, length=48):
    ids, reference = reference_logits(model, length)
    return {runtime.name: logit_nmse(runtime.logits(out, ids), reference) for runtime in promised("portable")}


def assert_exact(model, folder, out, length=48, **options):
    """On every build, the oldest too."""
    report = gguf_tools.convert(folder, out, sync=False, **options)
    errors = errors_on_every_build(model, out, length)
    assert max(errors.values()) <= EXACT_NMSE, errors
    return report


def assert_exact_on_latest(model, folder, out, length=48, bar=EXACT_NMSE):
    """For the architectures that only the newest build runs."""
    runtime, (ids, reference) = need("0.3.38"), reference_logits(model, length)
    report = gguf_tools.convert(folder, out, sync=False)
    assert logit_nmse(runtime.logits(out, ids), reference) <= bar
    return report


def assert_refused(model_type, key, settings):
    """The family's tiny config passes; with `settings` it is refused, and the message begins with `key`."""
    family = find_family(Settings({}, "config.json"), model_type)
    source_shapes(family, Settings(family.tiny, "config.json"))
    with pytest.raises(ConversionError, match=rf"^config\.json: (\w+\.)*{key} is "):
        source_shapes(family, Settings({**family.tiny, **settings}, "config.json"))
