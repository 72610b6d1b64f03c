"""Steps that turn a picture into patches, and give them their positions."""

import json
from dataclasses import dataclass
from math import isqrt

import numpy as np

from gguf_tools import limits
from gguf_tools.architectures.encoder import Sense, Step
from gguf_tools.architectures.scope import Slots
from gguf_tools.storage import Array, Settings

CHANNELS = 3
LANCZOS, BILINEAR, BICUBIC = 1, 2, 3  # as a processor's `resample` numbers them
BYTE = 255  # libmtmd divides each colour by it, and then takes the mean off
CLIP_COLOURS = {"image_mean": [0.48145466, 0.4578275, 0.40821073], "image_std": [0.26862954, 0.26130258, 0.27577711]}


def picture(sense: Sense, *, normalizes: bool = True) -> None:
    """The keys that every vision tower has. Any other scaling of the colours goes into their mean and spread."""
    config, processor = sense.config, sense.processor
    config.expect("num_channels", CHANNELS)
    sense.keys |= {"image_size": config.integer("image_size", most=limits.PICTURE), "patch_size": sense.patch}
    gain = BYTE * (processor.number("rescale_factor", 1 / BYTE) if processor.flag("do_rescale", True) else 1)
    for key, neutral in ("image_mean", 0.0), ("image_std", 1.0):
        values = _colours(processor, key) if processor.flag("do_normalize", normalizes) else [neutral] * CHANNELS
        sense.keys[key] = [value / gain for value in values]


def _colours(processor: Settings, key: str) -> list[float]:
    values = processor.values.get(key)
    values = values if isinstance(values, list) else [values] * CHANNELS
    if len(values) != CHANNELS:
        raise processor.invalid(key, "a number for each of red, green and blue")
    return [processor.with_values(**{key: value}).number(key, positive=key == "image_std") for value in values]


def resized_with(**fixed: object) -> Step:
    """Settings of the processor that libmtmd has in its code. With others, the tower gets a slightly other picture."""

    def step(sense: Sense) -> None:
        processor = sense.processor
        for key, value in {"do_resize": True, **fixed}.items():
            if key in processor and processor.values[key] != value:
                sense.source.warn(
                    f"{processor.file}: llama.cpp ignores {processor.path}{key}, and resizes pictures as if it "
                    f"were {json.dumps(value)}."
                )

    return step


def most_tokens(sense: Sense, wanted: int, fixed: int) -> None:
    """Of one picture, where a projector file has no key for that."""
    if wanted != fixed:
        sense.source.warn(
            f"llama.cpp gives a picture at most {fixed:,} tokens, and this model's processor {wanted:,}. "
            f"Run it with --image-max-tokens {wanted}."
        )


def cut_as_the_tower_takes_it(sense: Sense) -> None:
    """For a processor that cuts the patches itself, in squares of 2 x 2."""
    sense.processor.expect("patch_size", sense.patch)
    sense.processor.expect("merge_size", 2)


def merged_in_pairs(sense: Sense) -> None:
    sense.config.expect("spatial_merge_size", 2)
    sense.keys["spatial_merge_size"] = 2


def grid_side(sense: Sense) -> int:
    """In patches, of a picture of the tower's own size."""
    return sense.config.integer("image_size", least=sense.patch, most=limits.PICTURE) // sense.patch


def square_side(config: Settings, key: str) -> int:
    side = isqrt(count := config.integer(key))
    if side**2 != count:
        raise config.invalid(key, "a square number")
    return side


def merging(sense: Sense, settings: Settings, key: str, side: int) -> int:
    """States that squares of so many patches become one row, and gives that row's width."""
    if not 0 < side <= limits.PATCH:
        raise settings.invalid(key, f"such that from 1 to {limits.PATCH} patches are merged on each side")
    sense.keys["projector.scale_factor"] = side
    return sense.width * side**2


def merging_by_ratio(sense: Sense, settings: Settings, key: str) -> int:
    side = 1 / settings.number(key, 0.5)
    return merging(sense, settings, key, int(side) if side.is_integer() else 0)


def channels_first(side: int) -> Array:
    """The order that takes a patch's values from (y, x, channel) to (channel, y, x)."""
    return np.arange(side * side * CHANNELS).reshape(-1, CHANNELS).T.ravel()


@dataclass(frozen=True)
class Patches:
    """A convolution whose stride is its size."""

    name: str
    bias: bool = True
    is_matrix: bool = False  # as it is stored, with columns that run by (y, x, channel)
    frames: int = 1  # of a video, in one kernel; libmtmd has a tensor for each

    def __call__(self, sense: Sense) -> Slots:
        stored, width, side = sense.body.scope(self.name), sense.width, sense.patch
        kernel, values = (width, CHANNELS, side, side), CHANNELS * side * side
        if self.is_matrix:
            yield (
                "v.patch_embd.weight",
                stored.take("weight", width, values).columns(channels_first(side)).reshape(*kernel),
            )
        elif self.frames == 1:
            yield "v.patch_embd.weight", stored.take("weight", *kernel)
        else:
            sense.config.expect("temporal_patch_size", self.frames)
            matrix = stored.take("weight", width, CHANNELS, self.frames, side, side).reshape(
                width, self.frames * values
            )
            columns = np.arange(self.frames * values).reshape(CHANNELS, self.frames, -1)
            for frame in range(self.frames):
                slot = f"v.patch_embd.weight.{frame}".removesuffix(".0")
                yield slot, matrix.columns(columns[:, frame]).reshape(*kernel)
        if self.bias:
            yield "v.patch_embd.bias", stored.take("bias", width)


@dataclass(frozen=True)
class Positions:
    """A learned row for each patch of a square picture."""

    name: str
    class_token: bool = False  # has a row too

    def __call__(self, sense: Sense) -> Slots:
        yield (
            "v.position_embd.weight",
            sense.body.take(self.name, grid_side(sense) ** 2 + self.class_token, sense.width),
        )
