"""Writes one checkpoint of the zoo, with its reference logits."""

import copy
import json
import zlib
from dataclasses import replace

import numpy as np
import torch
import transformers
from safetensors.torch import load_file, save_file

from tests.zoo.configs import respell, settings
from tests.zoo.quantize import ENCODINGS, is_linear, quantize, settings_files
from tests.zoo.reference import reference
from tests.zoo.table import GAINS, MODELS
from tests.zoo.tokenizer_builders import TOKENIZERS
from tests.zoo.tokenizer_files import special_ids, write_json
from tests.zoo.weights import randomize

REDRAWS = 40
# Beside quantized weights a runtime rounds its activations to 8 bits. So routers need more room, and attention and the
# other branches are quieter: a plain model's are loud enough to amplify that rounding past the bar.
QUANTIZED_MARGIN, QUANTIZED_REDRAWS, QUANTIZED_GAIN = 0.08, 120, 0.7


@torch.no_grad()
def make(name, folder, seed=0, encoding=None, model=None):
    """Into a new folder. `encoding` is a key of ENCODINGS, and `model` a row that is not in the table."""
    model = model or MODELS[name]
    torch.manual_seed(zlib.crc32(f"{name} {seed}".encode()))
    folder.mkdir(parents=True)
    TOKENIZERS[model.tokenizer](folder)
    if encoding is None:
        _make_plain(model, folder)
    else:
        _make_quantized(replace(model, config=model.config | model.quieter), folder, ENCODINGS[encoding])


def _make_plain(model, folder):
    tensors = _save_random(model, folder, [*model.gains.items(), *GAINS.items()])
    _write_reference(model, folder, tensors, model.margin, REDRAWS)
    _write_tensors(folder, model.packed(tensors))


def _make_quantized(model, folder, encoding):
    tensors = _save_random(model, folder, model.gains.items(), QUANTIZED_GAIN)
    tensors |= {name: tensor * QUANTIZED_GAIN for name, tensor in tensors.items() if is_linear(name, tensor)}
    stored, values = quantize(model.packed(tensors), encoding)
    _write_reference(model, folder, tensors | values, max(model.margin, QUANTIZED_MARGIN), QUANTIZED_REDRAWS)
    _write_tensors(folder, stored)
    for file, keys in settings_files(stored, encoding).items():
        path = folder / file
        write_json(path, (json.loads(path.read_bytes()) if path.exists() else {}) | keys)


def _save_random(model, folder, gains, norm_gain=1.0):
    """Returns the tensors in their published layout."""
    model_class = getattr(transformers, model.model_class)
    values = settings(model, model_class.config_class, special_ids(folder))
    network = model_class(model_class.config_class(**copy.deepcopy(values)))
    randomize(network, gains, norm_gain)
    network.to(torch.bfloat16).save_pretrained(folder)
    respell(folder, model)
    # Copies, as the file that they are mapped from is about to be replaced.
    return model.stored({name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()})


def _write_tensors(folder, tensors):
    contiguous = {name: tensor.contiguous() for name, tensor in tensors.items()}
    save_file(contiguous, folder / "model.safetensors", {"format": "pt"})


def _write_reference(model, folder, tensors, margin, redraws):
    """By way of the files, which also shows that transformers reads this layout."""
    _write_tensors(folder, tensors)
    network, loading = getattr(transformers, model.model_class).from_pretrained(
        folder,
        dtype=torch.float32,
        attn_implementation="eager",
        experts_implementation="eager",
        output_loading_info=True,
    )
    if loading["missing_keys"] or loading["unexpected_keys"]:
        raise ValueError(f"transformers does not load what it saved: {loading}")
    np.savez(folder / "reference.npz", **reference(network.eval(), model.length, margin, redraws))
