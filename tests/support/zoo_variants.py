"""Models of the zoo with another config, or with further tensors."""

from dataclasses import replace
from math import prod

import numpy as np

import gguf_tools
from gguf_tools.architectures import find_family, outline_model
from gguf_tools.parsing import parse_options
from gguf_tools.planning import TypePolicy, make_plan
from gguf_tools.sources import local_folder
from gguf_tools.storage import Settings
from tests.support.corpus import writable_copy
from tests.support.files import edit_json
from tests.support.made import zoo_model
from tests.support.models import EXACT_NMSE
from tests.support.runtimes import error_against_fixture, need
from tests.zoo.make import make
from tests.zoo.table import MODELS


def varied(name, parent, **settings):
    """Other weights, and the logits that transformers gives for them with these settings."""
    make(name, parent / "varied", model=replace(MODELS[name], config=MODELS[name].config | settings))
    return parent / "varied"


def restated(name, parent, **settings):
    """A copy with the same reference. None removes a key."""
    folder = writable_copy(zoo_model(name), parent)
    restate(folder, **settings)
    return folder


def restate(folder, **settings):
    with edit_json(folder) as config:
        text = config.get("text_config", config)
        text |= settings
        for key in [key for key in settings if settings[key] is None]:
            del text[key]


def moved(tensors, old, new):
    """Those whose names begin with `old`, under names that begin with `new`."""
    return {new + name.removeprefix(old): values for name, values in tensors.items() if name.startswith(old)}


def random_weights(prefix, **shapes):
    random = np.random.default_rng(0)
    return {f"{prefix}{name}.weight": random.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}


def assert_gives_its_reference(folder, out, **options):
    report = gguf_tools.convert(folder, out, outtype="f32", sync=False, **options)
    assert error_against_fixture(need("0.3.38"), out, folder) <= EXACT_NMSE
    return report


def planned_at_full_size(config, folder):
    """The hyperparameters without the architecture's name, and the count of weights in billions."""
    settings, (reading, writing, _) = Settings(config, "config.json"), parse_options({})
    model = outline_model(find_family(settings), local_folder(folder), settings, reading)
    plan = make_plan(model, TypePolicy.read(writing))
    own = {key: value for key, value in plan.metadata.items() if key.startswith(f"{plan.architecture}.")}
    keys = {key.partition(".")[2]: np.asarray(value).tolist() for key, value in own.items()}
    return keys, sum(prod(tensor.entry.shape) for tensor in plan.tensors) / 1e9
