"""A row's config: for transformers' class, and as it is published."""

import dataclasses
import json

import transformers

from tests.zoo.table import SHAPE, TOWER
from tests.zoo.tokenizer_files import write_json


def known(config_class, values):
    """Those of the values for which the class has a field."""
    fields = {field.name for field in dataclasses.fields(config_class)}
    return {key: value for key, value in values.items() if key in fields}


def settings(model, config_class, ids):
    """The arguments of the config class: the table's, over the common shape."""
    if not model.wrapped:
        return known(config_class, SHAPE) | ids | model.config
    default = config_class(**{key: {} for key in model.towers})
    text_class = transformers.CONFIG_MAPPING[model.config.get("model_type", default.text_config.model_type)]
    text = known(text_class, SHAPE) | ids | {"model_type": text_class.model_type} | model.config
    tied = text.get("tie_word_embeddings", getattr(text_class, "tie_word_embeddings", False))
    values = {"text_config": text, "tie_word_embeddings": tied}
    for key in ("vision_config", "audio_config"):
        if tower := getattr(default, key, None):
            values[key] = known(type(tower), TOWER) | {"model_type": tower.model_type} | model.towers.get(key, {})
    return values | model.outer


def respell(folder, model):
    """Puts back the published keys that transformers consumes on loading, or has no field for."""
    config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    text = config["text_config"] if model.wrapped else config
    text.update(model.config)
    if "rope_parameters" not in model.config and {"rope_theta", "rope_scaling"} & set(model.config):
        text.pop("rope_parameters", None)
    for key in model.unpublished:
        text.pop(key, None)
    if model.flat:
        config = config.pop("text_config") | config
    write_json(folder / "config.json", config | model.outer)
