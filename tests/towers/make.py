"""Writes one multimodal checkpoint, with its references."""

import copy
import json
import zlib
from dataclasses import replace

import numpy as np
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file

from tests.towers.newer import CASES
from tests.towers.quantize import RECIPES, quantize
from tests.towers.reference import reference
from tests.towers.weights import randomize_with_towers
from tests.zoo import tokenizer_files
from tests.zoo.configs import respell, settings
from tests.zoo.make import QUANTIZED_GAIN
from tests.zoo.quantize import is_linear
from tests.zoo.table import GAINS
from tests.zoo.tokenizer_builders import TOKENIZERS


@torch.no_grad()
def make(case, folder, seed=0):
    """Into a new folder."""
    tower, recipe = CASES[case], RECIPES.get(case.partition("-")[2])
    torch.manual_seed(zlib.crc32(f"{case} {seed}".encode()))
    folder.mkdir(parents=True)
    tokenizer = _write_tokenizer(tower, folder)
    tensors = _save_random(tower, folder, tokenizer, quiet=recipe is not None)
    stored, values, files = quantize(tensors, recipe) if recipe else (tensors, {}, {})
    _write_reference(tower, folder, tensors | values, tokenizer)

    if tower.published:
        stored, config = tower.published(stored, _read_json(folder / "config.json"))
        tokenizer_files.write_json(folder / "config.json", config)
    _write_tensors(folder, stored)
    for file, keys in (files | _processor_file(tower)).items():
        _add_keys(folder / file, keys)


def _write_tokenizer(tower, folder):
    """The decoder's own, and the markers after its last token."""
    TOKENIZERS[tower.decoder.tokenizer](folder)
    tokenizer, markers = tokenizer_files.load(folder), [*tower.token_ids.values(), *tower.markers]
    tokenizer.add_special_tokens(markers)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    added = {str(token.pop("id")): token for token in _read_json(folder / "tokenizer.json")["added_tokens"]}
    _add_keys(folder / "tokenizer_config.json", {"added_tokens_decoder": added})
    if (folder / "tokenizer.model").exists():
        _add_keys(folder / "added_tokens.json", {marker: tokenizer.token_to_id(marker) for marker in markers})
    return tokenizer


def _save_random(tower, folder, tokenizer, quiet):
    """Returns the tensors by their published names. A decoder that is to be quantized is quiet, as in the zoo."""
    ids = {key: tokenizer.token_to_id(token) for key, token in tower.token_ids.items()}
    model = replace(tower.decoder, outer=tower.decoder.outer | tower.config | ids)
    model_class = getattr(transformers, model.model_class)
    values = settings(model, model_class.config_class, tokenizer_files.special_ids(folder))
    network = model_class(model_class.config_class(**copy.deepcopy(values)))
    gains, loudness = (model.gains.items(), QUANTIZED_GAIN) if quiet else ([*model.gains.items(), *GAINS.items()], 1)
    randomize_with_towers(network, tower.gains, gains, loudness)
    network.to(torch.bfloat16).save_pretrained(folder)
    respell(folder, model)
    # Copies, as the file that they are mapped from is about to be replaced.
    saved = load_file(folder / "model.safetensors").items()
    tensors = {name: tensor * loudness if is_linear(name, tensor) else tensor.clone() for name, tensor in saved}
    return tower.stored(model.stored(tensors))


def _write_reference(tower, folder, tensors, tokenizer):
    """By way of the files, which also shows that transformers reads this layout."""
    _write_tensors(folder, tensors)
    network, loading = getattr(transformers, tower.decoder.model_class).from_pretrained(
        folder,
        dtype=torch.float32,
        attn_implementation="eager",
        experts_implementation="eager",
        output_loading_info=True,
    )
    if any(loading.values()):
        raise ValueError(f"transformers does not load what it saved: {loading}")
    arrays = reference(tower, network.eval(), tokenizer)
    np.savez(folder / "reference.npz", **arrays)
    Image.fromarray(arrays["image"]).save(folder / "image.png", compress_level=1)


def _processor_file(tower):
    if not tower.nested:
        return {"preprocessor_config.json": tower.processor}
    sound = {"feature_extractor": tower.sound} if tower.sound else {}
    return {"processor_config.json": {"image_processor": tower.processor} | sound}


def _write_tensors(folder, tensors):
    contiguous = {name: tensor.contiguous() for name, tensor in tensors.items()}
    save_file(contiguous, folder / "model.safetensors", {"format": "pt"})


def _read_json(path):
    return json.loads(path.read_bytes())


def _add_keys(path, keys):
    tokenizer_files.write_json(path, (_read_json(path) if path.exists() else {}) | keys)
