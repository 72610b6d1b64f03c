"""Random models built by transformers, whose logits are the reference."""

import shutil

import numpy as np

import gguf_tools
from tests.support.corpus import LLAMA
from tests.support.runtimes import logit_nmse, promised

# In F32 only the order of sums differs, so the bar is far stricter than that for quantized weights.
EXACT_NMSE = 1e-5

SMALL = {
    "vocab_size": 512,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
    "bos_token_id": 506,
    "eos_token_id": 511,
    "pad_token_id": None,
}


def randomize(model):
    """Weights large enough that attention is sharp, and norms and biases that are not their defaults."""
    import torch

    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if parameter.ndim > 1:
                parameter.normal_(0, 1.5 * parameter.shape[-1] ** -0.5)
            else:
                parameter.add_(torch.randn_like(parameter) * (0.5 if "bias" in name else 0.2))
    return model.eval()


def build_model(folder, model_type, tokenizer=LLAMA, **settings):
    """Saves a random F32 model in `folder`, and returns it."""
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **SMALL | settings)
    model = randomize(transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager"))
    model.save_pretrained(folder)
    for path in tokenizer.glob("tokenizer*"):
        shutil.copyfile(path, folder / path.name)
    return model


def reference_logits(model, length=48, vocabulary=300):
    import torch

    ids = np.random.default_rng(0).integers(8, vocabulary, length)
    with torch.no_grad():
        return ids, model(torch.tensor(ids)[None]).logits[0].float().numpy()


def assert_same_logits(model, folder, out, length=48, **options):
    """On every build of the default target."""
    ids, reference = reference_logits(model, length)
    report = gguf_tools.convert(folder, out, sync=False, **options)
    for runtime in promised("b9222"):
        assert logit_nmse(runtime.logits(out, ids), reference) <= EXACT_NMSE, runtime.name
    return report
