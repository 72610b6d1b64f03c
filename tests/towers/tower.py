"""What a row of the table says."""

from collections.abc import Callable
from dataclasses import dataclass, field

from tests.towers import arrangements
from tests.zoo.model import BOTH, Model


@dataclass(frozen=True)
class Tower:
    decoder: Model  # a row of the zoo
    config: dict  # keys at the top of config.json, in their published spelling
    token_ids: dict  # more such keys, each with the token whose id it holds
    processor: dict  # the image processor's settings
    image_size: tuple  # a height and a width that neither transformers nor libmtmd resamples
    right_on: tuple = BOTH  # the builds on which some projector gives the reference embeddings
    markers: tuple = ()  # further tokens that libmtmd looks up by their text
    around_image: tuple = ()  # the tokens before, of and after an image, where the decoder gives it positions in 2-D
    sound: dict | None = None  # the feature extractor's settings
    nested: bool = False  # both kinds of settings are inside processor_config.json
    gains: dict = field(default_factory=dict)  # a factor for the tower's tensors whose names match
    inputs: Callable | None = None  # of arrangements.py, where transformers' own processor needs torchvision
    rows: Callable = arrangements.in_order  # of arrangements.py
    last_module: str = ""  # whose result libmtmd gives, where it leaves the rest to the decoder
    stored: Callable = dict  # tensors -> tensors, where the published names are not the ones that are saved
    published: Callable | None = None  # (tensors, config) -> both, for a layout that transformers cannot load
